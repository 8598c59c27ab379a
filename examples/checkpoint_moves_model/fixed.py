"""The checkpoint is a copy on the CPU, and the live model stays where it is."""

import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def save_checkpoint(model, file):
    torch.save({name: value.cpu() for name, value in model.module.state_dict().items()}, file)


def train(device, rank):
    net = nn.Sequential(nn.Conv2d(1, 4, kernel_size=3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    model = DistributedDataParallel(net.to(device), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _epoch in range(2):
        for _ in range(3):
            images = torch.randn(16, 1, 8, 8, device=device)
            digits = torch.randint(10, (16,), device=device)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), digits).backward()
            optimizer.step()
        if rank == 0:
            with tempfile.TemporaryFile() as file:
                save_checkpoint(model, file)


def main():
    if torch.cuda.device_count() < 2:
        raise SystemExit("this example needs two GPUs, real or virtual")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(dist.get_rank())
    train(device, dist.get_rank())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
