"""Rank 0 starts rank 1 and exits without waiting for it. usage: lingering_rank.py SECONDS"""

import os
import sys
import time

import torch
import torch.distributed as dist

parent = os.getpid()
rank = int(os.fork() == 0)
torch.cuda.set_device(rank)
dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
dist.all_reduce(torch.ones(1, device="cuda"))
torch.cuda.synchronize()
dist.destroy_process_group()
if rank == 1:
    while os.getppid() == parent:
        time.sleep(0.02)
    time.sleep(float(sys.argv[1]))
    print("done", flush=True)
    os._exit(0)
