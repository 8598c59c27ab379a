"""Ranks that part ways, in manners that surface late or pass through the store.

A comment `# fault` marks a line that the report must cite.
"""

import contextlib
import datetime
import os
import signal
import sys
import threading
import time

import torch
import torch._dynamo  # DDP imports it, and once is enough
import torch.distributed as dist
from forked_jobs import DEVICE, TIMEOUT, main, only_if
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP


def reduce(size=4, group=None):
    tensor = torch.ones(size, device=DEVICE)
    dist.all_reduce(tensor, group=group)
    return tensor.sum().item()


def batch():
    return torch.randn(3, 4, device=DEVICE)


def store():
    return dist.distributed_c10d._get_default_store()


# ---- Calls that are skipped or extra ----


def two_ranks_skip_backward(rank):
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    for step in range(5):
        loss = model(batch()).sum()  # fault
        if (rank, step) not in ((1, 2), (2, 3)):
            loss.backward()


def constant_loss(rank):
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    for step in range(4):
        loss = model(batch()).sum()  # fault
        (torch.zeros((), requires_grad=True) if (rank, step) == (2, 2) else loss).backward()


def window_differs(rank):
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    for index in range(6):
        with only_if(index % 2 == 0 or (rank, index) == (0, 3), model.no_sync()):
            model(batch()).sum().backward()  # fault


def metric_on_one_rank(rank):
    for step in range(4):
        reduce(1)
        if (rank, step) == (0, 2):
            dist.all_reduce(torch.ones(1, device=DEVICE))  # fault
        reduce(1)


def metric_skipped_in_one_step(rank):
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    for step in range(6):
        model(batch()).sum().backward()  # fault
        if (rank, step) != (1, 4):
            reduce(1)


def extra_batch_beside_uneven_windows(rank):
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(4 if rank == 0 else 3):
        for left in reversed(range(2 if rank == 2 else 1)):
            with only_if(left, model.no_sync()):
                model(batch()).sum().backward()  # fault
        optimizer.step()


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 3), nn.Linear(4, 3)]).to(DEVICE)

    def forward(self, used):
        return sum(layer(batch()).sum() for layer in self.layers[:used])


def barrier_beside_an_unused_head(rank):
    loss = fully_shard(Experts())(1)
    if rank == 1:
        dist.barrier(async_op=True)  # fault
        os._exit(0)
    loss.backward()


def expert_idle_on_one_rank(rank):
    fully_shard(Experts())(1 if rank == 2 else 2).backward()  # fault


def buffer_grows(rank):
    model = DDP(nn.BatchNorm1d(4).to(DEVICE))
    model.module.register_buffer("cache", torch.ones(2, device=DEVICE))
    model(batch()).sum().backward()
    if rank == 1:
        model.module.cache = torch.ones(5, device=DEVICE)  # fault
    model(batch()).sum().backward()


def group_skipped(rank):
    if rank < 2:
        dist.new_group([2], timeout=TIMEOUT)
    reduce(group=dist.new_group([0, 1, 2], timeout=TIMEOUT))  # fault


def all_on_one_gpu(rank):
    dist.all_reduce(torch.ones(4, device="cuda:0"))


# ---- Ranks that are elsewhere ----


def exits_early(rank):
    reduce()
    if rank == 1:
        sys.exit(3)  # fault
    reduce()


def two_raise(rank):
    reduce()
    threading.Timer(1, int).start()  # each is slow to go, so neither takes the other down
    if rank == 0:
        raise KeyError("label")
    if rank == 1:
        raise ValueError("bad sample")  # fault
    reduce()


def raises_after_a_caught_timeout(rank):
    reduce()
    if rank == 0:
        with contextlib.suppress(RuntimeError):
            store().wait(["stop"], datetime.timedelta(seconds=0.6))
        raise ValueError("bad sample")  # fault
    reduce()


def crashes(rank):
    reduce()
    if rank == 2:
        os.kill(os.getpid(), signal.SIGSEGV)  # fault
    reduce()


def terminated_alone(rank):
    dist.barrier()  # fault
    if rank == 2:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
    reduce()


def wakes_up_too_late(rank):
    reduce()
    if rank == 1:
        time.sleep(TIMEOUT.total_seconds() + 1.5)  # fault
    reduce()


def two_are_stuck(rank):
    reduce()
    if rank == 1:
        sum(range(1 << 60))  # fault, with the GIL held
    if rank == 2:
        threading.Event().wait()  # fault
    reduce()


# ---- Cycles ----


def key_set_too_late(rank):
    reduce()
    if rank == 1:
        store().get("address")  # fault
    reduce()
    store().set("address", "here")


def gloo_against_nccl(rank):
    host = dist.new_group(backend="gloo")
    reduce()
    if rank == 2:
        dist.barrier(host)  # fault
    reduce()
    dist.barrier(host)


def groups_in_another_order(rank):
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        reduce(group=group)
    for group in groups[:: -1 if rank == 0 else 1]:
        reduce(group=group)  # sums before it reads, which only virtual GPUs wait for


def runs_ahead(rank):
    """Correct on GPUs, where the product is only queued."""
    host = dist.new_group(backend="gloo")
    reduce()
    if rank == 2:
        dist.barrier(host)
    index = torch.tensor([5 if rank == 0 else -2], device=DEVICE)
    dist.all_reduce(index)
    value = torch.ones(3, device=DEVICE)[index * 1]  # out of range, until the sum has come
    if rank != 2:
        dist.barrier(host)
    assert value.item() == 1


def backward_against_another_group(rank):
    other = dist.new_group()
    model = DDP(nn.Linear(4, 2).to(DEVICE))
    if rank == 0:
        dist.barrier(other)  # fault
    model(batch()).sum().backward()


def key_set_by_a_thread(rank):
    """Correct, though every main thread waits, twice."""
    reduce()
    if rank == 2:
        with contextlib.suppress(RuntimeError):
            store().wait(["stop"], datetime.timedelta(seconds=3))
    reduce()
    if rank == 0:
        threading.Timer(3, store().set, ("address", "here")).start()
    if rank == 1:
        store().get("address")
    reduce()


def barrier_joined_by_a_thread(rank):
    """Correct too."""
    other = dist.new_group()
    if rank == 1:
        threading.Timer(2.5, dist.barrier, (other,)).start()
    else:
        dist.barrier(other)
    dist.barrier()


main(globals())
