"""How long `record` takes to report a fault, by the length of the job before it.

usage: live_latency.py RANKTAPE

Two gloo ranks make a number of correct calls, and then disagree. The peer is PyTorch itself, which
says nothing until its timeout.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
JOB = """
import datetime, os, sys, time, torch, torch.distributed as dist
rank = int(os.fork() == 0)
patience = datetime.timedelta(minutes=1)
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", patience, 2, rank)
for _ in range(int(sys.argv[1])):
    dist.all_reduce(torch.ones(1))
os.write(2, f"diverging at {time.time()}\\n".encode())
dist.barrier() if rank else dist.recv(torch.ones(1), 1)
"""


def delay_after(ranktape: Path, calls: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        command = [str(ranktape), "record", "--stop-on-error", "--", sys.executable, "job.py"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        diverged = told = 0.0
        with subprocess.Popen(
            [*command, str(calls)], cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
        ) as job:
            for line in job.stderr or ():
                if line.startswith("diverging at"):
                    diverged = max(diverged, float(line.split()[-1]))
                elif line.startswith("error[") and not told:
                    told = time.time()
    if not told:
        sys.exit("live_latency: the fault was not reported")
    return told - diverged


def main() -> None:
    ranktape = Path(sys.argv[1]).resolve()
    for calls in (10, 10_000):
        delays = [delay_after(ranktape, calls) for _ in range(REPEATS)]
        print(
            f"a deadlock after {calls:>7,} calls a rank: reported in "
            f"{statistics.median(delays):.2f} s (median; the worst took {max(delays):.2f} s)"
        )


if __name__ == "__main__":
    main()
