"""The time of a DDP training step on two virtual GPUs, beside the same step on gloo and the CPU.

usage: virtual_step.py RANKTAPE [ROUNDS]

All jobs stay up and take turns, so that a busy machine slows them alike. A rank's figures are
medians over the rounds. The launcher coordinates, seals and checks, also between turns, so its CPU
time is a mean over all that time; half of it is counted to each rank.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

RANKS = 2
# The steps in a round.
WORKLOADS = {"large MLP": 1, "large transformer": 1, "tiny MLP": 40, "tiny transformer": 20}
# The options of `sim`, and the environment.
JOBS = {
    "gloo, unrecorded": (None, {}),
    "sim": ([], {}),
    "sim --no-races": (["--no-races"], {}),
    "sim, without C++": ([], {"RANKTAPE_NO_NATIVE": "1"}),
}


def make_step(workload, device):
    import torch
    from torch import nn

    is_tiny = workload.startswith("tiny")
    if workload.endswith("MLP"):
        width, shape = (64, (32,)) if is_tiny else (1024, (512,))
        layers = [each for _ in range(3) for each in (nn.Linear(width, width), nn.ReLU())]
    else:
        width, shape = (32, (2, 16)) if is_tiny else (512, (4, 128))
        options = {"dropout": 0, "batch_first": True}
        layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(2)]
    model = nn.Sequential(*layers, nn.Linear(width, 10), nn.Flatten(0, -2)).to(device)
    model = nn.parallel.DistributedDataParallel(model)
    # The CPU's default is a loop in Python, which would flatter the virtual GPUs.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, foreach=True)
    inputs = torch.randn(*shape, width, device=device)
    labels = torch.randint(10, shape, device=device).flatten()

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    step()  # DDP rebuilds its buckets in the next one
    return step


def serve(folder):
    """The ranks of one job, which train when they are told to."""
    import torch
    import torch._dynamo  # optimizers import it, and once is enough
    import torch.distributed as dist

    child = os.fork()
    rank = int(child == 0)
    is_virtual = "RANKTAPE_GPUS" in os.environ
    device = f"cuda:{rank}" if is_virtual else "cpu"
    if is_virtual:
        torch.cuda.set_device(device)
    backend = "nccl" if is_virtual else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    steps = {workload: make_step(workload, device) for workload in WORKLOADS}
    with Client(f"{folder}/socket") as driver, contextlib.suppress(EOFError):
        while workload := driver.recv():
            began = time.process_time()
            for _ in range(WORKLOADS[workload]):
                steps[workload]()
            driver.send(time.process_time() - began)
    dist.destroy_process_group()
    if child:
        os.waitpid(child, 0)


class Job:
    def __init__(self, cleanup, ranktape, options, environment):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        listener = cleanup.enter_context(Listener(f"{folder}/socket", backlog=RANKS))
        listener._listener._socket.settimeout(600)
        command = [sys.executable, str(Path(__file__).resolve()), "--serve", folder]
        if options is not None:
            command = [ranktape, "sim", "--gpus", str(RANKS), *options, "--", *command]
        settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **environment}
        process = subprocess.Popen(command, cwd=folder, env=os.environ | settings)
        cleanup.enter_context(process)
        self.ranks = [cleanup.enter_context(listener.accept()) for _ in range(RANKS)]
        self._launcher = None if options is None else process.pid

    def launcher_seconds(self):
        if self._launcher is None:
            return 0
        return time.clock_gettime(~self._launcher << 3 | 2)  # as clock_getcpuclockid would give it

    def measure(self, workload):
        """A step's elapsed seconds, and a rank's CPU seconds."""
        began = time.perf_counter()
        for rank in self.ranks:
            rank.send(workload)
        cpu = statistics.mean(rank.recv() for rank in self.ranks)
        return [seconds / WORKLOADS[workload] for seconds in (time.perf_counter() - began, cpu)]


def report(workload, jobs, rounds):
    for job in jobs.values():
        job.measure(workload)
    before = [job.launcher_seconds() for job in jobs.values()]
    turns = [[job.measure(workload) for job in jobs.values()] for _ in range(rounds)]
    for place, job in enumerate(jobs.values()):
        share = (job.launcher_seconds() - before[place]) / (rounds * WORKLOADS[workload] * RANKS)
        for turn in turns:
            turn[place].append(turn[place][1] + share)
    print(f"{workload + ', ms':<24}{'elapsed':>18}{'CPU of a rank':>18}{'with the launcher':>18}")
    for place, name in enumerate(jobs):
        line = f"  {name:<22}"
        for clock in range(3):
            seconds = statistics.median(turn[place][clock] for turn in turns)
            ratio = statistics.median(turn[place][clock] / turn[0][clock] for turn in turns)
            line += f"{1e3 * seconds:>10.2f} ({ratio:4.2f}x)"
        print(line, flush=True)


def main():
    if sys.argv[1] == "--serve":
        return serve(sys.argv[2])
    ranktape = Path(sys.argv[1]).resolve()
    package = {"PYTHONPATH": str(Path(__file__).resolve().parent.parent / "python")}
    subprocess.run([sys.executable, "-m", "ranktape.native"], env=os.environ | package, check=True)
    with contextlib.ExitStack() as cleanup:
        jobs = {name: Job(cleanup, ranktape, *settings) for name, settings in JOBS.items()}
        for workload in WORKLOADS:
            report(workload, jobs, int(sys.argv[2]) if len(sys.argv) > 2 else 5)


if __name__ == "__main__":
    main()
