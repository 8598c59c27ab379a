"""The heads are sorted by name, so every rank registers them in the same order."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def load_shard(rank, device):
    """Returns features, and labels by task. The last shard has its columns the other way round."""
    features = torch.randn(64, 8, device=device)
    labels = {"price": features[:, :1], "rating": -features[:, :1]}
    if rank == dist.get_world_size() - 1:
        labels = dict(reversed(labels.items()))
    return features, labels


class MultiTask(nn.Module):
    def __init__(self, tasks):
        super().__init__()
        self.heads = nn.ModuleDict()
        for task in tasks:
            self.heads[task] = nn.Linear(8, 1)

    def forward(self, features):
        return {task: head(features) for task, head in self.heads.items()}


def train(device, rank):
    features, labels = load_shard(rank, device)
    model = DistributedDataParallel(MultiTask(sorted(labels)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(10):
        outputs = model(features)
        loss = sum(nn.functional.mse_loss(outputs[task], labels[task]) for task in labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if rank == 0:
        print(f"final loss {loss.item():.3f}")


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
