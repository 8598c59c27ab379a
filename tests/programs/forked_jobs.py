"""Runs a module's functions as jobs of forked ranks, which share one import of torch.

SCRIPT NAME...: each name is a job, and the jobs run one after the other.
"""

import contextlib
import datetime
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


def main(jobs, size=3):
    folder = tempfile.mkdtemp(dir=os.getcwd())
    status = 0
    for name in sys.argv[1:]:
        context = multiprocessing.get_context("fork")
        ranks = [
            context.Process(target=_run_rank, args=(jobs[name], f"{folder}/{name}", rank, size))
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            status |= bool(process.exitcode)
    sys.exit(status)


def only_if(condition, context):
    return context if condition else contextlib.nullcontext()
