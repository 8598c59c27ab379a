"""Faulty jobs whose names, messages and source lines look like markup."""

import torch
import torch._dynamo  # optimizers import it, and once is enough
import torch.distributed as dist
from forked_jobs import main
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

MARKUP = "</script><img src=x onerror=alert(1)><!--]]>{{data}}\"'&amp;"


class Model(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.register_parameter(MARKUP, nn.Parameter(torch.ones(size)))

    def forward(self):
        return sum(each.sum() for each in self.parameters())


def other_shape(rank):
    DDP(Model(3 if rank == 1 else 2))  # </script><img src=x onerror=alert(1)>


def drift(rank):
    model = DDP(Model(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        model().backward()
        if (rank, step) == (2, 2):
            optimizer.param_groups[0]["lr"] = 0.2
        optimizer.step()


def exception(rank):
    group = dist.new_group([0, 1, 2], group_desc=MARKUP)
    dist.barrier(group)
    if rank == 0:
        raise ValueError(f"{MARKUP}\x1b[2J\uffff")
    dist.barrier(group)


main({job.__name__: job for job in (other_shape, drift, exception)})
