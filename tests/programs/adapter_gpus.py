"""Two ranks on NCCL. Rank 0 then fails inside one of DataParallel's threads."""

import os

import torch
import torch.distributed as dist
from torch import nn


def main():
    rank = int(os.environ["RANK"])
    device = torch.device("cuda", rank)
    torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl", device_id=device)
    dist.all_reduce(torch.ones(3, device=device), op=dist.ReduceOp.AVG)
    dist.all_reduce(torch.ones(4))
    uneven = [torch.empty(size, device=device) for size in (1, 2)]
    dist.all_gather(uneven, torch.ones(rank + 1, device=device))
    exchange = dist.recv if rank else dist.send
    exchange(torch.ones(5, device=device), 1 - rank, tag=7)
    dist.split_group(split_ranks=[[0], [1]], group_desc="single")

    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 3).to(device))
    loss = model(torch.ones(2, 4, device=device)).sum()
    loss.backward()
    torch.cuda.synchronize()
    dist.destroy_process_group()

    if rank == 0:
        parallel = nn.DataParallel(nn.Sequential(nn.Linear(6, 2)).cuda())
        parallel(torch.ones(5, 6, device=device))
        parallel(torch.ones(6, device=device))


main()
