"""Two ranks on gloo and virtual GPUs do all that the adapter has both in Python and in C++.

Lines run again with one thing changed, which the C++ must not take for what it saw before.
"""

import collections
import contextlib
import datetime
import functools
import gc
import os
import sys
import threading

import adapter_operations
import forked_jobs
import torch
import torch.distributed as dist
from torch import nn


def changing_arguments(rank):
    grid = torch.ones(2, 3)
    for tensor in (grid, grid, grid.view(3, 2), grid.t(), grid.double(), grid.cuda()):
        for op in (dist.ReduceOp.SUM, dist.ReduceOp.MAX):
            dist.all_reduce(tensor, op)
        for root in (0, 1):
            dist.broadcast(tensor, root)
    for rows in ([1, 3], [3, 1]):
        dist.all_to_all_single(
            torch.empty(4), torch.ones(4), rows[:: 1 - 2 * rank], rows[:: 1 - 2 * rank]
        )
    for _ in range(3):
        group = dist.new_group(backend="gloo")
        dist.all_reduce(grid, group=group)
        dist.destroy_process_group(group)
        del group
        gc.collect()


def changing_stacks():
    for number in range(5):  # each code object is likely to get the address of the one before
        exec(compile("dist.all_reduce(torch.ones(1))", f"/made{number}.py", "exec"))
    thread = threading.Thread(target=dist.all_reduce, args=[torch.ones(1)])
    thread.start()
    thread.join()
    with contextlib.suppress(KeyError):
        try:
            raise KeyError("under way")
        finally:
            dist.all_reduce(torch.ones(1))


def waits():
    work = dist.all_reduce(torch.ones(1), async_op=True)
    work.get_future().wait()
    dist.all_reduce(torch.ones(2))  # finds the first complete
    work.wait()
    work.wait()
    dist.all_reduce(torch.ones(3), async_op=True).wait(timeout=datetime.timedelta(minutes=1))


def accesses():
    grid = torch.ones(20, 6, device="cuda")
    picks = torch.tensor([0, 2], device="cuda")
    for view in (grid, grid.t(), grid[:, 1:3], grid[::7, ::2], grid[:1].expand(4, 6), grid[:0]):
        view.neg()
    grid[:, 1:4].index_select(0, picks)
    grid[:, 1:4].index_fill_(0, picks, 2)
    grid.copy_(grid.cpu())
    dist.all_reduce(torch.empty(7, device="cuda"))


def training():
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).cuda()
    model = nn.parallel.DistributedDataParallel(net)
    for step in range(3):
        if step == 2:  # no hook sees this
            net[1]._buffers["extra"] = torch.ones(2, device="cuda")
        model(torch.ones(5, 4, device="cuda")).sum().backward()
    net[0].bias.requires_grad = False
    dist.all_reduce(torch.ones(1))


class Picky(nn.Linear):
    def forward(self, first, *others, **named):
        return super().forward(first)


def steps():
    """With inputs and optimizer state that are plain, and some that are not."""
    net = Picky(4, 3)
    net.weight = nn.Parameter(torch.ones(4, 3).t())
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    grid, freed = torch.ones(5, 4), torch.ones(3)
    freed.untyped_storage().resize_(0)
    pair = collections.namedtuple("pair", "left right")(grid[0], None)
    for others in ((), ([grid.t(), 1, "a"],), ([[[[grid[1:]]]]], pair), ({"a": grid.double()},)):
        model(grid, *others, named=grid[:2]).sum().backward()
        optimizer.step()
        state = {"gaps": grid[:, ::2], "tail": grid[2:], "none": grid[:0], "freed": freed}
        optimizer.state[net.bias].update(state, sparse=grid.to_sparse(), number=1)
    with model.no_sync(), torch.no_grad():
        model.eval()(grid)
        net.bias.add_(1)  # the final sample says that it may have been written


def run_rank(rank):
    torch.cuda.set_device(rank)
    torch.manual_seed(0)
    store = f"file://{os.getcwd()}/store"
    dist.init_process_group("cpu:gloo,cuda:nccl", store, rank=rank, world_size=2)
    # Older releases refuse this call on a group with two backends.
    only_gloo = dist.new_group(backend="gloo")
    dist.monitored_barrier = functools.partial(dist.monitored_barrier, only_gloo)
    accesses()
    adapter_operations.collectives(rank)
    adapter_operations.messages(rank)
    changing_arguments(rank)
    changing_stacks()
    waits()
    training()
    steps()
    torch.cuda.synchronize()
    dist.destroy_process_group()


print("in C++:", sys.modules["ranktape.adapter.hot"].piece is not None, flush=True)
sys.exit(forked_jobs.run_forked([functools.partial(run_rank, rank) for rank in (0, 1)]))
