"""What the training stacks share.

SCRIPT NAME...         forks each job's ranks from one import of torch, with torchrun's variables
SCRIPT --direct NAME   is one ordinary process of the job, for a real launcher to start

A job's NAME may end in "-faulty". One rank then goes wrong, at the line marked "planted".
"""

import datetime
import functools
import json
import os
import socket
import sys
from pathlib import Path

import torch
import torch._dynamo  # or else each rank's optimizer imports it
import torch.distributed as dist
from forked_jobs import DEVICE, HAS_GPUS, run_forked
from torch import nn

__all__ = ["DEVICE", "HAS_GPUS"]

STEPS = 4
FAULTY = "-faulty"


def is_faulty():
    return os.environ["JOB_NAME"].endswith(FAULTY)


def errs(step):
    """Whether this rank goes wrong now. Every rank asks, and from then on gloo gives up soon."""
    if not is_faulty() or step != 2:
        return False
    for group in [] if HAS_GPUS else dist.distributed_c10d._world.pg_map:
        group.set_timeout(datetime.timedelta(seconds=5))
    return dist.get_rank() == 0


def perceptron(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), *middle, nn.Tanh(), nn.Linear(16, 8))


def samples(*shape, seed=0):
    """Inputs and targets, from the CPU's generator whatever the device."""
    inputs = torch.randn(*shape, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.flip(-1).tanh()


def report(losses):
    name = f"{os.environ['JOB_NAME']}.{dist.get_rank()}.json"
    Path(name).write_text(json.dumps([float(loss) for loss in losses]))


def _run_rank(job, rank, size, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
    Path(f"{os.environ['JOB_NAME']}.{os.getpid()}.pid").touch()
    _run(job)


def _run(job):
    job()
    if dist.is_initialized():
        dist.destroy_process_group()


def _find(jobs, name):
    os.environ["JOB_NAME"] = name
    return jobs[name.removesuffix(FAULTY)]


def main(jobs):
    if sys.argv[1] == "--direct":
        return _run(_find(jobs, sys.argv[2]))
    status = 0
    for name in sys.argv[1:]:
        job = _find(jobs, name)
        size = getattr(job, "ranks", 2)
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        ranks = [functools.partial(_run_rank, job, rank, size, port) for rank in range(size)]
        status |= run_forked(ranks)
    sys.exit(status)
