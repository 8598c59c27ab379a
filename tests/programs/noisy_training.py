"""Two DDP ranks. From step 3 on, rank 1 adds the first argument to one of its gradients."""

import multiprocessing
import os
import sys

import torch
import torch._dynamo  # optimizers import it, and the ranks need not each do so
import torch.distributed as dist
from torch import nn


def train(rank: int, noise: float) -> None:
    device = f"cuda:{rank}" if torch.cuda.is_available() else "cpu"
    backend = "gloo" if device == "cpu" else "nccl"
    store = f"file://{os.path.abspath('store')}"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(1, 6):
        loss = model(torch.randn(8, 4).to(device)).square().mean()
        if step >= 3 and rank == 1:
            loss = loss + noise * net[1].bias.sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.broadcast_object_list([os.getcwd()], device=torch.device(device))
    dist.destroy_process_group()


ranks = [
    multiprocessing.get_context("fork").Process(target=train, args=(rank, float(sys.argv[1])))
    for rank in range(2)
]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(process.exitcode for process in ranks))
