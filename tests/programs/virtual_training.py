"""Trains the same models under DDP on gloo's CPUs and on NCCL's GPUs, and prints their losses."""

import copy
import json
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 6
BATCH = 8


def train(model, device, ranks_served):
    """The loss of each step, on the batches of the given ranks."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    generator = torch.Generator().manual_seed(1)
    images = torch.randn(dist.get_world_size(), BATCH, 1, 6, 6, generator=generator)
    images = images[ranks_served].flatten(0, 1)
    labels = (images.mean((1, 2, 3)) > 0).long()
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    gloo, rank, ranks = dist.new_group(backend="gloo"), dist.get_rank(), dist.get_world_size()

    torch.manual_seed(rank)  # DDP has to spread rank 0's weights
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 2)),
    )
    on_gloo = DistributedDataParallel(copy.deepcopy(model), process_group=gloo)
    on_nccl = DistributedDataParallel(copy.deepcopy(model).to(device))
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)).to(device)
    losses = {
        "gloo": train(on_gloo, "cpu", [rank]),
        "nccl": train(on_nccl, device, [rank]),
        "synced": train(DistributedDataParallel(synced), device, [rank]),
    }
    if rank == 0:
        losses["whole_batch"] = train(model, "cpu", list(range(ranks)))
    with open(f"losses-{rank}.json", "w") as file:
        json.dump(losses, file)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
