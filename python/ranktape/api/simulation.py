"""Runs a function, a script or a command on virtual GPUs."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import command, parcels
from .command import StrPath, options, path_word
from .function_job import FunctionJob
from .runs import Run
from .traces import check

Job = Callable[..., object] | StrPath | Sequence[StrPath | float]

# Importing torch makes the launcher's own copy of this package the one that the ranks use.
_RANKS_PROGRAM = "import torch; from ranktape.api.ranks import main; main()"
_TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
_DEFAULTS = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def sim(
    job: Job,
    *arguments: object,
    gpus: int,
    seed: int | None = None,
    schedule: str | None = None,
    inject: str | None = None,
    output: StrPath | None = None,
    timeout: float | None = None,
    hang_after: float | None = None,
    races: bool = True,
    fingerprints: bool = True,
    hostile: bool = False,
    backend: str | None = "nccl",
    group_timeout: float | None = None,
    restarts: int = 0,
    cwd: StrPath | None = None,
    env: Mapping[str, object] | None = None,
) -> Run:
    """Runs the job once. A fault is in the result; CommandError means that the job never started.

    A function is called as `job(rank, *arguments)` in one process for each GPU, in a process
    group of `backend` and `group_timeout`. A path is a script for torchrun, which may make
    `restarts`. A list is a command.
    """
    if restarts and not isinstance(job, str | os.PathLike):
        raise ValueError("restarts are torchrun's, so the job must be a script")
    if not callable(job) and (backend != "nccl" or group_timeout is not None):
        raise ValueError("backend and group_timeout are for a function; a script sets its own")
    flags = options(
        gpus=gpus,
        seed=seed,
        schedule=schedule,
        inject=inject,
        hang_after=hang_after,
        no_races=not races,
        no_fingerprints=not fingerprints,
        hostile=hostile,
    )
    with tempfile.TemporaryDirectory(prefix="ranktape-job-") as folder:
        function = None
        if callable(job):
            call = parcels.pack((job, arguments), "the function or one of its arguments")
            function = FunctionJob(Path(folder), call, gpus, backend, group_timeout)
            function.save()
            words = [sys.executable, "-c", _RANKS_PROGRAM, folder]
        else:
            words = [*_command_of(job, gpus, restarts, cwd), *map(str, arguments)]

        trace = new_folder("ranktape-traces", "sim") if output is None else Path(output).absolute()
        tapes_before = set(trace.glob("*.tape"))
        ended = command.run(
            ["sim", *flags, f"--output={trace}", "--", *words],
            timeout=timeout or None,
            cwd=cwd,
            env={
                **_DEFAULTS,
                **os.environ,
                **{name: str(each) for name, each in (env or {}).items()},
            },
        )
        if set(trace.glob("*.tape")) <= tapes_before:
            if output is None:
                trace.rmdir()
            raise ended.as_error()
        ranks = [function.load_end(rank) for rank in range(gpus)] if function else []

    text = command.answer("check", str(trace))
    closing = re.search(r"^trace: .*\ndigest: +(\w+) \(seed (\d+).*\n\Z", ended.stderr, re.M)
    stderr = ended.stderr[: closing.start()] if closing else ended.stderr
    return Run(
        seed=int(closing[2]) if closing else seed or 0,
        status=ended.status,
        timed_out=ended.timed_out,
        trace=trace,
        report=check(trace),
        digest=closing[1] if closing else None,
        ranks=ranks,
        text=text,
        stdout=ended.stdout,
        stderr=stderr.removesuffix(f"\n{text}"),
    )


def new_folder(parent: StrPath, name: str) -> Path:
    """One that no other run has, even of a caller that runs side by side with this one."""
    os.makedirs(parent, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent)).absolute()


def _command_of(
    job: StrPath | Sequence[StrPath | float], gpus: int, restarts: int, cwd: StrPath | None
) -> list[str]:
    if not isinstance(job, str | os.PathLike):
        return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in job]
    if not Path(cwd or "", job).is_file():
        raise FileNotFoundError(f"there is no script {job}; give a command as a list of words")
    sizes = options(nproc_per_node=gpus, max_restarts=restarts)
    return [sys.executable, *_TORCHRUN, *sizes, path_word(job)]
