"""Trains with DDP for so many steps. Rank 0 prints what Flight Recorder's dump takes a call."""

import os
import pickle
import sys
import tempfile

import torch
import torch._dynamo  # which each rank's optimizer would import
import torch.distributed as dist
from torch import nn

HAS_GPUS = "RANKTAPE_GPUS" in os.environ


def train(rank: int, store: str, steps: int) -> None:
    device = f"cuda:{rank}" if HAS_GPUS else "cpu"
    if HAS_GPUS:
        torch.cuda.set_device(rank)
    dist.init_process_group("nccl" if HAS_GPUS else "gloo", store, rank=rank, world_size=2)
    layers = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8))).to(device)
    model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.015)  # one a layer
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 64, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())
        loss.item()
    if rank == 0 and not HAS_GPUS:
        dump = torch._C._distributed_c10d._dump_fr_trace()
        print(len(dump) / len(pickle.loads(dump)["entries"]))
    dist.destroy_process_group()


with tempfile.TemporaryDirectory() as folder:
    arguments = (f"file://{folder}/store", int(sys.argv[1]))
    torch.multiprocessing.start_processes(train, arguments, 2, start_method="fork")
