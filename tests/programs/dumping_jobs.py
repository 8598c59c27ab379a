"""Jobs that leave Flight Recorder dumps in ./dumps/NAME, as pickles and as JSON."""

import json
import os
import threading
import time
from pathlib import Path

import forked_jobs
import torch
import torch._inductor.codecache  # or each rank imports it, to name the frames of its dump
import torch.distributed as dist

RANKS = 4
JOBS = {}


def ones(*shape, dtype=torch.float32):
    return torch.ones(*shape, dtype=dtype, device=forked_jobs.DEVICE)


def dump(form):
    c10d, suffix = torch._C._distributed_c10d, "_json" if form == "json" else ""
    if not forked_jobs.HAS_GPUS:
        return getattr(c10d, f"_dump_fr_trace{suffix}")()
    if hasattr(c10d, "ProcessGroupNCCL2"):
        return getattr(c10d, f"_dump_fr_trace{suffix}")(backend="nccl2")
    return getattr(c10d, f"_dump_nccl_trace{suffix}")()


def entries():
    return json.loads(dump("json")).get("entries", [])


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def meet(folder, rank):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / str(rank)).touch()
    wait_until(lambda: len(os.listdir(folder)) == RANKS)


def job(function):
    """Runs `function` up to its `yield`, whose value says if another call follows, and that hangs.

    A thread then dumps, as a watchdog does, and ends the process once all ranks have dumped.
    """
    name = function.__name__

    def watch(rank, count):
        wait_until(lambda: len(entries()) >= count)
        meet(Path("standing", name), rank)
        time.sleep(0.6)  # a dump that is written as its call begins shows no hang
        for form in "pickle", "json":
            folder = Path("dumps", name, form)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"rank_{rank}").write_bytes(dump(form))
        meet(Path("dumped", name), rank)
        os._exit(0)

    def run(rank):
        steps = function(rank)
        has_last_call = next(steps)
        wait_until(lambda: all(entry["retired"] for entry in entries()))
        watcher = threading.Thread(target=watch, args=(rank, len(entries()) + has_last_call))
        watcher.start()
        try:
            next(steps, None)
        finally:
            watcher.join()

    JOBS[name] = run


@job
def healthy(rank):
    last = RANKS - 1
    dist.barrier()
    dist.all_reduce(ones(3, 2))
    dist.all_reduce(ones(0))
    dist.broadcast(ones(5, dtype=torch.int64), 1)
    dist.reduce(ones(6), 2)
    dist.all_gather([ones(7) for _ in range(RANKS)], ones(7))
    dist.all_gather_into_tensor(ones(8 * RANKS), ones(8))
    dist.reduce_scatter(ones(9), [ones(9) for _ in range(RANKS)])
    dist.reduce_scatter_tensor(ones(10), ones(10 * RANKS))
    dist.gather(ones(11), [ones(11) for _ in range(RANKS)] if rank == 1 else None, 1)
    dist.scatter(ones(12), [ones(12) for _ in range(RANKS)] if rank == last else None, last)
    shares = list(range(1, RANKS + 1))
    dist.all_to_all_single(ones(sum(shares)), ones(RANKS * (rank + 1)), shares, [rank + 1] * RANKS)
    if forked_jobs.HAS_GPUS:
        dist.all_gather([ones(share) for share in shares], ones(rank + 1))
        dist.reduce_scatter(ones(rank + 1), [ones(share) for share in shares])
        with dist._coalescing_manager():
            dist.all_reduce(ones(13))
            dist.all_reduce(ones(14))
    ring = [
        dist.P2POp(dist.isend, ones(20 + rank), (rank + 1) % RANKS),
        dist.P2POp(dist.irecv, ones(20 + (rank - 1) % RANKS), (rank - 1) % RANKS),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    pair = dist.new_group([1, last])
    if rank == 1:
        dist.send(ones(15), last, pair)
    elif rank == last:
        dist.recv(ones(15), 1, pair)
    if rank in (1, last):
        dist.all_reduce(ones(16), group=pair)
    dist.barrier()
    yield False


@job
def skipped_call(rank):
    dist.all_reduce(ones(3))
    yield rank != 2
    if rank != 2:
        dist.all_reduce(ones(4))


@job
def extra_call(rank):
    dist.all_reduce(ones(3))
    yield rank == 0
    if rank == 0:
        dist.barrier()


@job
def wrong_call(rank):
    """NCCL is content with this pair. A fault that it minds ends the job before all have dumped."""
    dist.all_reduce(ones(3))
    if rank == 1:
        dist.barrier()
    else:
        dist.all_reduce(ones(1))
    yield False


if __name__ == "__main__":
    forked_jobs.main(JOBS, RANKS)
