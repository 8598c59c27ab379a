"""The time of a DDP training step on two virtual GPUs, beside the same step on gloo and the CPU.

usage: virtual_step.py RANKTAPE [ROUNDS [WORKLOAD...]]

All jobs stay up and take turns in a random order, so that a busy machine slows them alike. The
figures are medians over the rounds. A launcher is stopped between its job's turns, so that it
coordinates, seals and checks at that job's cost alone; half of its CPU time counts to each rank.
"""

import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

from _turns import build_pieces, median_difference

RANKS = 2
# The steps in a turn.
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
        self._signal_launcher(signal.SIGSTOP)
        cleanup.callback(self._signal_launcher, signal.SIGCONT)

    def _signal_launcher(self, number):
        if self._launcher is not None:
            os.kill(self._launcher, number)

    def launcher_seconds(self):
        if self._launcher is None:
            return 0
        return time.clock_gettime(~self._launcher << 3 | 2)  # as clock_getcpuclockid would give it

    def measure(self, workload):
        """A step's elapsed seconds, and a rank's CPU seconds without and with the launcher's."""
        launcher, began = self.launcher_seconds(), time.perf_counter()
        self._signal_launcher(signal.SIGCONT)
        for rank in self.ranks:
            rank.send(workload)
        cpu = statistics.mean(rank.recv() for rank in self.ranks)
        elapsed = time.perf_counter() - began
        self._signal_launcher(signal.SIGSTOP)
        share = (self.launcher_seconds() - launcher) / RANKS
        return [seconds / WORKLOADS[workload] for seconds in (elapsed, cpu, cpu + share)]


def report(workload, jobs, rounds):
    for job in jobs.values():
        job.measure(workload)
    turns = {name: [] for name in jobs}
    chance = random.Random(rounds)
    for _ in range(rounds):
        for name in chance.sample(list(jobs), len(jobs)):
            turns[name].append(jobs[name].measure(workload))
    print(f"{workload + ', ms':<24}{'elapsed':>24}{'CPU of a rank':>24}{'with the launcher':>24}")
    peers = next(iter(turns.values()))
    for name, own in turns.items():
        line = f"  {name:<22}"
        for clock in range(3):
            seconds = statistics.median(turn[clock] for turn in own)
            ratios = [turn[clock] / peer[clock] for turn, peer in zip(own, peers, strict=True)]
            excess, doubt = median_difference(ratios, [1] * rounds)
            line += f"{1e3 * seconds:>10.2f} ({1 + excess:4.2f}x ±{doubt:4.2f})"
        print(line, flush=True)


def main():
    if sys.argv[1] == "--serve":
        return serve(sys.argv[2])
    ranktape = Path(sys.argv[1]).resolve()
    build_pieces()
    with contextlib.ExitStack() as cleanup:
        jobs = {name: Job(cleanup, ranktape, *settings) for name, settings in JOBS.items()}
        for workload in sys.argv[3:] or WORKLOADS:
            report(workload, jobs, int(sys.argv[2]) if len(sys.argv) > 2 else 31)


if __name__ == "__main__":
    main()
