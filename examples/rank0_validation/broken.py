"""Rank 0 alone validates, through the DDP wrapper.

DDP's forward broadcasts the BatchNorm buffers, even under eval() and no_grad(). The other ranks are
waiting for the validation loss, so the two broadcasts are paired with each other.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def make_batch(size, device):
    features = torch.randn(size, 16, device=device)
    return features, features.sum(dim=1, keepdim=True)


def validate(model, device):
    features, target = make_batch(64, device)
    model.eval()
    with torch.no_grad():
        prediction = model(features)
    model.train()
    return nn.functional.mse_loss(prediction, target)


def train(device, rank):
    net = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
    model = DistributedDataParallel(net.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for epoch in range(3):
        for _ in range(4):
            features, target = make_batch(32, device)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(features), target).backward()
            optimizer.step()

        val_loss = torch.zeros((), device=device)
        if rank == 0:
            val_loss = validate(model, device)
            print(f"epoch {epoch}: validation loss {val_loss.item():.3f}")
        dist.broadcast(val_loss, src=0)
        if val_loss.item() < 0.01:
            break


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
