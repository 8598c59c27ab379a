"""CPU time and memory to check the Flight Recorder dumps of a large job, beside torchfrtrace.

usage: PYTHONPATH=tests dump_speed.py RANKTAPE [DUMPS]

DUMPS is a folder of files rank_0, rank_1, ... By default, 512 ranks x 2,000 entries are made up, in
whose last call rank 5 has another size.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dump_files import Ring, torch_pickle

RANKS = 512
ENTRIES = 2000
CULPRIT = 5
REPEATS = 5


def dump_with_last_size(size: int) -> bytes:
    ring = Ring(0, {"0": list(range(RANKS))})
    for index in range(ENTRIES - 1):
        ring.call(("broadcast", "all_reduce")[index % 2], (8, 1 + index % 10), line=index % 10)
    ring.call("all_reduce", (size,), state="scheduled", line=30)
    return torch_pickle(ring.dump())


def measure(command: list[str | Path], sign: str) -> tuple[float, float]:
    """CPU seconds and peak MiB of a command, whose output must hold the sign."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        if sign not in (text := output.read()):
            sys.exit(f"dump_speed: {command[0]} did not find the fault:\n{text[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(ranktape: Path, folder: Path) -> None:
    runs = sorted(measure([ranktape, "check", folder], "error[") for _ in range(REPEATS))
    ours = runs[REPEATS // 2]
    torchfrtrace = Path(sys.executable).with_name("torchfrtrace")
    theirs = measure([torchfrtrace, folder, "--prefix", "rank_"], "Culprit rank")
    for name, (seconds, mebibytes) in {"ranktape check": ours, "torchfrtrace": theirs}.items():
        print(f"{name:<15} {seconds:6.2f} s of CPU, {mebibytes:5.0f} MiB")
    print(f"{'ratio':<15} {theirs[0] / ours[0]:6.0f} times,    {theirs[1] / ours[1]:5.0f} times")


def main() -> None:
    ranktape = Path(sys.argv[1])
    if len(sys.argv) > 2:
        compare(ranktape, Path(sys.argv[2]))
        return
    print(f"Flight Recorder dumps of {RANKS} ranks x {ENTRIES:,} entries:")
    usual, odd = dump_with_last_size(1024), dump_with_last_size(2048)
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(RANKS):
            Path(folder, f"rank_{rank}").write_bytes(odd if rank == CULPRIT else usual)
        compare(ranktape, Path(folder))


if __name__ == "__main__":
    main()
