"""Trains a small model with DDP for as many steps as the argument says, and prints exact losses."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.manual_seed(rank)

net = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
model = DistributedDataParallel(net.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
for step in range(int(sys.argv[1])):
    features = torch.randn(32, 16).to(device)
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(features), features.sum(dim=1, keepdim=True))
    loss.backward()
    optimizer.step()
    os.write(1, f"rank {rank} step {step} loss {loss.item().hex()}\n".encode())
dist.barrier()
dist.destroy_process_group()
