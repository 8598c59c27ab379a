"""How fast `check` and `replay` go through generated jobs, beside reading the same files.

usage: check_speed.py RANKTAPE [RANKSxCALLS...]
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# Seeds of `ranktape generate`. The second has experts if 32 divides the ranks, from 96 on.
JOBS = {"DDP": 4, "experts": 0}
SIZES = ["96x5000", "960x5000", "96x50000"]
SCHEDULES = 8


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_mib: float


def cost_of(*command: object) -> Cost:
    begin = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return Cost(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - begin, usage.ru_maxrss / 1024
    )


def show(what: str, calls: int, cost: Cost) -> None:
    print(
        f"{what:46} {calls / cost.cpu / 1e6:7.2f} M calls/CPU-s {cost.cpu:7.2f} CPU-s "
        f"{cost.wall:7.2f} s {cost.peak_mib:6.0f} MiB",
        flush=True,
    )


def generate(ranktape: str, trace: Path, ranks: int, calls: int, *flags: object) -> None:
    cost_of(ranktape, "generate", "--ranks", ranks, "--calls", calls, "-o", trace, *flags)


def measure_check(ranktape: str, name: str, ranks: int, calls: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        generate(ranktape, trace, ranks, calls, "--seed", JOBS[name])
        title = f"{name}, {ranks} x {calls}"
        reading = cost_of("find", trace, "-type", "f", "-exec", "cat", "{}", "+")
        show(f"{title}: reading the files", ranks * calls, reading)
        show(f"{title}: check", ranks * calls, cost_of(ranktape, "check", trace))
        if ranks * calls <= 500_000:
            show(f"{title}: --whole", ranks * calls, cost_of(ranktape, "check", trace, "--whole"))


def measure_replay(ranktape: str, client: str, ranks: int, calls: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        generate(ranktape, trace, ranks, calls, "--seed", JOBS["DDP"], "--client", client)
        for scheduler in "random", "pct", "stragglers":
            replay = [ranktape, "replay", trace, "--scheduler", scheduler, "--schedules"]
            one, more = cost_of(*replay, 1), cost_of(*replay, 1 + SCHEDULES)
            added = Cost(more.cpu - one.cpu, more.wall - one.wall, more.peak_mib)
            title = f"replay, {client}, {ranks} x {calls}, {scheduler}"
            show(title, SCHEDULES * ranks * calls, added)


def main() -> None:
    ranktape, *sizes = sys.argv[1:]
    for name in JOBS:
        for size in sizes or SIZES:
            measure_check(ranktape, name, *map(int, size.split("x")))
    if not sizes:
        for client in "native", "pytorch":
            for ranks, calls in (8, 10_000), (80, 1000), (800, 100):
                measure_replay(ranktape, client, ranks, calls)


if __name__ == "__main__":
    main()
