"""The samples do not divide evenly among three ranks, so rank 0 has one batch more.

It waits for the others' gradients, while they wait for it at the end of the epoch.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(device, rank, world_size):
    torch.manual_seed(0)
    samples = torch.randn(100, 8)
    model = DistributedDataParallel(nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    shard = samples[rank::world_size]
    for epoch in range(2):
        for batch in shard.to(device).split(11):
            optimizer.zero_grad()
            loss = (model(batch) - batch[:, :1]).square().mean()
            loss.backward()
            optimizer.step()
        dist.barrier()
        if rank == 0:
            print(f"epoch {epoch} is done")


def main():
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(device, dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
