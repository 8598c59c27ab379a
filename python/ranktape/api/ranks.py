"""Runs inside `ranktape sim`: calls a function in one process for each virtual GPU.

The ranks are forked, so they share one import of torch. The caller's modules are imported after
the fork, since they may start CUDA or read RANK.
"""

import datetime
import io
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import parcels
from .function_job import FunctionJob
from .runs import RankEnd

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 2  # for the other ranks to fail alike
_TICK_SECONDS = 0.1


def main() -> None:
    job = FunctionJob.load(Path(sys.argv.pop()))
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    os.environ.update(
        MASTER_ADDR=_LOOPBACK,
        MASTER_PORT=str(port),
        WORLD_SIZE=str(job.ranks),
        LOCAL_WORLD_SIZE=str(job.ranks),
        # As under torchrun, the store is here, and so outlives any rank.
        TORCHELASTIC_USE_AGENT_STORE="True",
        TORCHELASTIC_RESTART_COUNT="0",
    )
    context = multiprocessing.get_context("fork")
    ranks: list[BaseProcess] = [
        context.Process(target=_run_rank, args=(job, rank, listener), name=f"rank {rank}")
        for rank in range(job.ranks)
    ]
    for process in ranks:
        process.start()
    store = dist.TCPStore(  # type: ignore[attr-defined]
        _LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    has_succeeded = _supervise(job, ranks)
    del store
    os._exit(0 if has_succeeded else 1)  # tearing torch down takes a second, and gains nothing


def _supervise(job: FunctionJob, ranks: list[BaseProcess]) -> bool:
    deadline = float("inf")
    while True:
        victim = _lost_to_injection()
        others = [process for rank, process in enumerate(ranks) if rank != victim]
        has_failed = any(
            process.exitcode or (process.exitcode == 0 and job.load_end(rank).how == "lost")
            for rank, process in enumerate(ranks)
            if rank != victim
        )
        if has_failed:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        running = [process.sentinel for process in others if process.exitcode is None]
        if victim != _lost_to_injection():
            deadline = float("inf")  # it fired just now
        elif not running or time.monotonic() > deadline:
            break
        multiprocessing.connection.wait(running, _TICK_SECONDS)
    for rank, process in enumerate(ranks):
        if rank != victim and process.exitcode is not None and job.load_end(rank).how == "lost":
            job.save_end(RankEnd(rank, "lost", f"{_describe(process.exitcode)} before it returned"))
    for process in ranks:
        process.terminate()
    for process in ranks:
        process.join(_GRACE_SECONDS)
        process.kill()
    return not has_failed and not any(process.exitcode for process in others)


def _lost_to_injection() -> int | None:
    """The rank that `--inject` has killed, or stalled for good."""
    kind, _, settings = os.environ.get("RANKTAPE_INJECT", "").partition(":")
    if kind not in ("kill", "stall") or "seconds=" in settings:
        return None
    if not os.path.exists(os.environ["RANKTAPE_INJECTED"]):
        return None
    return int(dict(each.split("=") for each in settings.split(","))["rank"])


def _describe(status: int) -> str:
    return f"got {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def _run_rank(job: FunctionJob, rank: int, listener: socket.socket) -> None:
    listener.close()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)  # a failed job's ranks are killed
    try:
        function, arguments = parcels.unpack(job.call)
        _join_group(job, rank)
        end = RankEnd(rank, "returned", pickled=_pickled(function(rank, *arguments)))
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException as error:
        if not _is_skip(error):
            job.save_end(_raised(rank, error))
            sys.stderr = io.StringIO()  # the caller shows the traceback, without our frames
            raise  # for the recorder to see
        end = RankEnd(rank, "skipped", str(error))
    job.save_end(end)


def _join_group(job: FunctionJob, rank: int) -> None:
    torch.cuda.set_device(rank)
    if job.backend is None:
        return
    seconds = job.group_timeout
    dist.init_process_group(
        job.backend,
        timeout=None if seconds is None else datetime.timedelta(seconds=seconds),
        device_id=torch.device("cuda", rank) if "nccl" in job.backend else None,
    )


def _is_skip(error: BaseException) -> bool:
    pytest, unittest = sys.modules.get("pytest"), sys.modules.get("unittest")
    return (pytest is not None and isinstance(error, pytest.skip.Exception)) or (
        unittest is not None and isinstance(error, unittest.SkipTest)
    )


def _raised(rank: int, error: BaseException) -> RankEnd:
    when = time.monotonic()
    own_folder = os.path.dirname(os.path.dirname(__file__)) + os.sep
    described = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in described.stack if not frame.filename.startswith(own_folder)]
    described.stack[:] = frames
    summary = f"{type(error).__name__}: {described}".removesuffix(": ")
    try:
        pickled = _pickled(error)
        pickle.loads(pickled)
    except Exception:
        pickled = None
    return RankEnd(rank, "raised", summary, "".join(described.format()), when, pickled)


class _HostPickler(pickle.Pickler):
    """The caller has no GPU, so tensors come back on the host."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            on_host: object = value.detach().cpu()
            return on_host.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return NotImplemented


def _pickled(value: object) -> bytes:
    file = io.BytesIO()
    _HostPickler(file).dump(value)
    return file.getvalue()
