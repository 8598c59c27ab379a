"""An all_reduce of 64 MiB between virtual GPUs, beside gloo's and a plain copy.

usage: all_reduce.py RANKTAPE

The same ranks take turns at all three, so all meet the same load.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = """
import os, statistics, sys, time, torch, torch.distributed as dist
size, rank = int(sys.argv[1]), 0
while rank + 1 < size and os.fork() == 0:
    rank += 1
torch.cuda.set_device(rank)
dist.init_process_group("cpu:gloo,cuda:nccl", f"file://{os.getcwd()}/store", None, size, rank)
on_host = torch.empty(16 << 20)
on_gpu, spare = torch.empty_like(on_host, device="cuda"), torch.zeros_like(on_host)
ways = [
    lambda: (dist.all_reduce(on_gpu), torch.cuda.synchronize()),
    lambda: dist.all_reduce(on_host),
    lambda: spare.copy_(on_host),
]
def timed(work):
    dist.all_reduce(torch.zeros(1))
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu
rounds = []
for _ in range(9):
    on_host.fill_(1), on_gpu.fill_(1)
    rounds.append([timed(work) for work in ways])
    assert on_gpu[-1].item() == on_host[-1].item() == size
wall, cpu = torch.tensor(rounds[2:]).permute(2, 1, 0).contiguous()
dist.all_reduce(wall, dist.ReduceOp.MAX), dist.all_reduce(cpu)
for clock, times in [("wall time", wall), ("CPU time of all ranks", cpu)] if rank == 0 else ():
    ours, gloo, copy = (1000 * statistics.median(row) for row in times.tolist())
    print(f"{size} ranks, median {clock}: virtual GPUs {ours:.1f} ms, gloo {gloo:.1f} ms "
          f"({gloo / ours:.1f} times as long), a copy in each rank {copy:.1f} ms", flush=True)
dist.destroy_process_group()
if rank + 1 < size:
    sys.exit(os.wait()[1] != 0)
"""


def main() -> None:
    ranktape = Path(sys.argv[1]).resolve()
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    for ranks in ("2", "4"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "job.py").write_text(JOB)
            command = [str(ranktape), "sim", "--gpus", ranks, "--", sys.executable, "job.py", ranks]
            run = subprocess.run(
                command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, check=False
            )
        if run.returncode != 0:
            sys.exit(f"all_reduce: the job failed\n{run.stderr}")


if __name__ == "__main__":
    main()
