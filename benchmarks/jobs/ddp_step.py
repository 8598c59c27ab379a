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

    def step(batch: int) -> dict[str, float]:
        inputs, targets = torch.randn(2, batch, TOKENS, WIDTH, device=device)
        cpu, wall = time.process_time(), time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        loss.item()
        return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}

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
