"""DDP with data-loading workers, which hold semaphores and shared memory, until interrupted."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2).cuda())
loader = DataLoader(torch.ones(64, 4), batch_size=8, num_workers=1, persistent_workers=True)
while True:
    for batch in loader:
        model(batch.cuda()).sum().backward()
    print("training", flush=True)
