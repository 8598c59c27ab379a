"""Two ranks train a small transformer. For each batch size on its input, it times one step."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import torch._dynamo  # which each rank's optimizer would import
import torch.distributed as dist
from torch import nn

WIDTH = 256
TOKENS = 32
HAS_GPUS = "RANKTAPE_GPUS" in os.environ


class Seams:
    """A stopwatch that runs between the passes and the update, and rests during their arithmetic.

    Those four stretches are short and steady, and hold all of the adapter's hooks and samples.
    """

    def __init__(self) -> None:
        self.seconds = 0.0

    def start(self, *_: object) -> None:
        self.seconds -= time.perf_counter()

    def stop(self, *_: object) -> None:
        self.seconds += time.perf_counter()

    def stop_for_backward(self, _: object) -> None:
        self.stop()
        queue = torch.autograd.Variable._execution_engine.queue_callback
        queue(lambda: queue(self.start))  # after DDP's callback, which waits for the gradients


def make_step(rank: int) -> Callable[[int], dict[str, float]]:
    device = f"cuda:{rank}" if HAS_GPUS else "cpu"
    if HAS_GPUS:
        torch.cuda.set_device(rank)
    store = f"file://{os.getcwd()}/store"
    dist.init_process_group("nccl" if HAS_GPUS else "gloo", store, rank=rank, world_size=2)
    layers = (
        nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True) for _ in range(2)
    )
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    seams = Seams()
    model.module.register_forward_pre_hook(seams.stop)
    optimizer.register_step_pre_hook(seams.stop)  # an optimizer's own hooks are the innermost
    optimizer.register_step_post_hook(seams.start)

    def step(batch: int) -> dict[str, float]:
        inputs, targets = torch.randn(2, batch, TOKENS, WIDTH, device=device)
        seams.seconds = 0
        cpu, wall = time.process_time(), time.perf_counter()
        optimizer.zero_grad()
        seams.start()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.register_hook(seams.stop_for_backward)
        seams.start()
        loss.backward()
        optimizer.step()
        seams.stop()
        loss.item()
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        return {"cpu": cpu, "wall": wall, "seams": seams.seconds}

    return step


def follow(leader: Connection) -> None:
    step = make_step(1)
    while batch := leader.recv():
        leader.send(step(batch))
    dist.destroy_process_group()


def main() -> None:
    follower, leader = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=follow, args=(leader,), daemon=True
    )
    process.start()
    leader.close()
    step = make_step(0)
    for batch in map(int, sys.stdin):
        follower.send(batch)
        own, other = step(batch), follower.recv()
        print(json.dumps({clock: (own[clock] + other[clock]) / 2 for clock in own}), flush=True)
    follower.send(0)
    dist.destroy_process_group()
    process.join()


main()
