"""Jobs that are easy to misjudge. Each runs as two forked ranks: unusual_jobs.py NAME"""

import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist

FOLDER = tempfile.mkdtemp(dir=".")


def join(backend, store, rank):
    path = os.path.abspath(f"{FOLDER}/{store}")
    dist.init_process_group(backend, init_method=f"file://{path}", rank=rank, world_size=2)


def start(entry, *args):
    process = multiprocessing.get_context("fork").Process(target=entry, args=args)
    process.start()
    return process


def two_backends(rank):
    """gloo and NCCL keep their own orders, even within one group."""
    torch.cuda.set_device(rank)
    join("cpu:gloo,cuda:nccl", "store", rank)
    dist.all_reduce(torch.ones(1, device="cuda"))
    tensors = [torch.ones(3), torch.ones(5, device="cuda")]
    order = tensors if rank == 0 else tensors[::-1]
    for work in [dist.all_reduce(tensor, async_op=True) for tensor in order]:
        work.wait()
    assert [tensor.sum().item() for tensor in tensors] == [6, 10]
    dist.destroy_process_group()


def renumbered(rank):
    """The default group is made again, with its ranks swapped."""
    for store, own in (("first", rank), ("second", 1 - rank)):
        join("gloo", store, own)
        dist.all_to_all_single(torch.empty(2 * (own + 1)), torch.ones(3), [own + 1] * 2, [1, 2])
        dist.destroy_process_group()


def side_by_side(rank):
    """Two independent jobs run at once, so start order cannot tell which ranks belong together."""

    def reduce(job):
        join("gloo", f"job{job}", rank)
        dist.all_reduce(torch.ones(4 + job))
        dist.destroy_process_group()

    other = start(reduce, 1 - rank)
    reduce(rank)
    other.join()


def batched_messages(rank):
    torch.cuda.set_device(rank)
    join("nccl", "store", rank)
    outgoing, incoming = torch.ones(4, device="cuda"), torch.ones(4 + rank, device="cuda")
    batch = [dist.P2POp(dist.isend, outgoing, 1 - rank), dist.P2POp(dist.irecv, incoming, 1 - rank)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    torch.cuda.synchronize()


def barrier_in_finally(rank):
    torch.cuda.set_device(rank)
    join("nccl", "store", rank)
    try:
        if rank == 1:
            raise ValueError("bad sample")
        dist.all_reduce(torch.ones(4, device="cuda"))
    finally:
        dist.barrier()


ranks = [start(globals()[sys.argv[1]], rank) for rank in range(2)]
for each in ranks:
    each.join()
sys.exit(max(abs(each.exitcode) for each in ranks))
