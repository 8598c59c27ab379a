"""Rank 0 previews a copy of the model, so every rank wraps the same layout."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def preview(net, device):
    photo = torch.rand(1, 24, 24, 4, device=device).permute(0, 3, 1, 2)
    net = copy.deepcopy(net).to(memory_format=torch.channels_last)
    with torch.no_grad():
        print("output shape:", tuple(net(photo).shape))


def train(device, rank):
    net = nn.Sequential()
    net.blur = nn.Conv2d(4, 4, kernel_size=5, padding=2, groups=4)
    net.clip = nn.Sigmoid()
    net.to(device)
    if rank == 0:
        preview(net, device)

    model = DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        clean = torch.rand(8, 4, 24, 24, device=device)
        noisy = clean + 0.1 * torch.randn_like(clean)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(noisy), clean).backward()
        optimizer.step()


def main():
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(dist.get_rank())
    train(device, dist.get_rank())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
