"""Trains for six steps under torchrun, and after a restart goes on from its checkpoint."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
checkpoint = Path("checkpoint")
first = int(checkpoint.read_text()) if checkpoint.exists() else 0
print(f"rank {rank} begins at step {first}\n", end="", flush=True)
for step in range(first, 6):
    total = torch.ones(4, device="cuda")
    dist.all_reduce(total)
    assert total.sum().item() == 4 * dist.get_world_size()
    if rank == 1:
        checkpoint.write_text(str(step + 1))
dist.destroy_process_group()
