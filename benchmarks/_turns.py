"""Runs variants of one job side by side, and gives them turns, so that all meet the same noise."""

import contextlib
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@dataclass
class Variant:
    is_recorded: bool
    environment: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # ranktape's


class Job:
    """Answers each line of its input with a line of JSON."""

    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self.name, self._process = name, process

    def ask(self, *request: object) -> dict[str, float]:
        assert self._process.stdin and self._process.stdout
        print(*request, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            sys.exit(f"the job {self.name!r} has ended early")
        return json.loads(line)


def build_pieces() -> None:
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-m", "ranktape.native"]
    if (
        result := subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False
        )
    ).returncode:
        sys.exit(result.stdout + result.stderr)


@contextlib.contextmanager
def running(
    ranktape: Path, script: str, gpus: int, variants: dict[str, Variant]
) -> Iterator[list[Job]]:
    with contextlib.ExitStack() as stack:
        jobs = []
        for name, variant in variants.items():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            command = [sys.executable, str(ROOT / "benchmarks" / "jobs" / script)]
            if gpus and not variant.is_recorded:
                command = ["env", "-u", "RANKTAPE_TRACE", *command]
            if gpus or variant.is_recorded:
                verb = ["sim", "--gpus", str(gpus)] if gpus else ["record"]
                command = [str(ranktape), *verb, "--no-check", *variant.flags, "--", *command]
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **_ENVIRONMENT, **variant.environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            jobs.append(Job(name, stack.enter_context(process)))
        yield jobs


def take_turns(jobs: list[Job], rounds: int, *request: object) -> dict[str, list[dict[str, float]]]:
    answers: dict[str, list[dict[str, float]]] = {job.name: [] for job in jobs}
    chance = random.Random(rounds)
    for _ in range(rounds):
        for job in chance.sample(jobs, len(jobs)):
            answers[job.name].append(job.ask(*request))
    return answers


def median_difference(values: list[float], peers: list[float]) -> tuple[float, float]:
    """Of the pairs, with half the width of its 95% confidence interval."""
    differences = sorted(value - peer for value, peer in zip(values, peers, strict=True))
    outside = max(int(len(differences) / 2 - 0.98 * math.sqrt(len(differences))), 0)
    return statistics.median(differences), (differences[-1 - outside] - differences[outside]) / 2
