"""Runs a module's functions as jobs of forked ranks, which share one import of torch.

SCRIPT NAME...: each name is a job, and the jobs run one after the other.
"""

import contextlib
import datetime
import functools
import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist

# is_available() would start CUDA, which does not survive a fork.
HAS_GPUS = "RANKTAPE_GPUS" in os.environ
DEVICE = "cuda" if HAS_GPUS else "cpu"
TIMEOUT = datetime.timedelta(seconds=float(os.environ.get("JOB_TIMEOUT", "60")))


def _run_rank(job, store, rank, size):
    if HAS_GPUS:
        torch.cuda.set_device(rank)
    backend = "nccl" if HAS_GPUS else "gloo"
    dist.init_process_group(backend, f"file://{store}", TIMEOUT, size, rank)
    torch.manual_seed(rank)
    job(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def run_forked(ranks):
    """Runs each function in a process of its own. Returns whether any failed."""
    processes = [multiprocessing.get_context("fork").Process(target=rank) for rank in ranks]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return any(process.exitcode for process in processes)


def main(jobs, size=3):
    folder = tempfile.mkdtemp(dir=os.getcwd())
    status = 0
    for name in sys.argv[1:]:
        run_rank = functools.partial(_run_rank, jobs[name], f"{folder}/{name}")
        status |= run_forked([functools.partial(run_rank, rank, size) for rank in range(size)])
    sys.exit(status)


def only_if(condition, context):
    return context if condition else contextlib.nullcontext()
