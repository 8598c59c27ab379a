"""Trains two ranks under DDP, and prints a hash of every loss, weight and random state."""

import hashlib
import os
import random
import sys

import torch
import torch._dynamo  # the optimizer needs it; importing it before the fork halves the cost
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 12


def train(rank, device):
    torch.manual_seed(rank)
    random.seed(rank)
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 1))
    model = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.AdamW(model.parameters())
    values = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = (model(torch.randn(16, 8).to(device)) - random.random()).square().mean()
        loss.backward()
        optimizer.step()
        values.append(loss.detach())
    values += [*model.state_dict().values(), torch.get_rng_state()]
    values += [each for state in optimizer.state.values() for each in state.values()]
    digest = hashlib.sha256(repr(random.getstate()).encode())
    for value in values:
        digest.update(value.cpu().numpy().tobytes())
    return digest.hexdigest()


def main(backend):
    child = os.fork()
    rank = 0 if child else 1
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    digest = train(rank, f"cuda:{rank}" if backend == "nccl" else "cpu")
    os.write(1, f"{rank} {digest}\n".encode())
    dist.destroy_process_group()
    if child:
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main(sys.argv[1])
