"""Two ranks on gloo call every kind of operation, and check that each still gives its result."""

import contextlib
import gc
import threading
import weakref

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.elastic.multiprocessing.errors import record


def collectives(rank):
    grid = torch.full((2, 3), rank + 1.0)
    dist.all_reduce(grid, op=dist.ReduceOp.MAX)
    assert grid.tolist() == [[2.0] * 3] * 2
    dist.broadcast(torch.zeros(5, dtype=torch.int64), src=1)
    dist.reduce(torch.ones(4, dtype=torch.bfloat16), dst=1)
    dist.all_gather([torch.empty(3), torch.empty(3)], torch.ones(3))
    dist.all_gather_into_tensor(torch.empty(14), torch.ones(7))
    dist.reduce_scatter_tensor(torch.empty(4), torch.ones(8))
    dist.reduce_scatter(torch.empty(6), [torch.ones(6), torch.ones(6)])
    pieces = [torch.ones(9), torch.ones(9)] if rank == 0 else None
    dist.gather(torch.ones(9), pieces, dst=0)
    dist.scatter(torch.empty(9), pieces, src=0)
    dist.all_to_all_single(torch.empty(4, 3), torch.ones(4, 3))
    rows = [2 * rank + 1] * 2
    dist.all_to_all_single(torch.empty(sum(rows), 5), torch.ones(4, 5), rows, [1, 3])
    dist.group.WORLD.allreduce_coalesced([torch.ones(2), torch.ones(3)]).wait()
    dist.all_reduce(torch.eye(3)[rank].to_sparse())
    dist.barrier()
    dist.monitored_barrier()
    try:
        dist.all_gather([torch.empty(1), torch.empty(2)], torch.ones(rank + 1))
    except RuntimeError as error:
        assert "invalid tensor size" in str(error)


def messages(rank):
    if rank == 0:
        dist.send(torch.ones(2), dst=1, tag=7)
        assert dist.recv(torch.empty(3)) == 1
    else:
        late = dist.irecv(torch.empty(2), src=0, tag=7)
        early = dist.isend(torch.ones(3), dst=0)
        late.wait()
        early.wait()


def behaviour(rank):
    with torch.inference_mode():
        dist.all_reduce(torch.ones(11))
    with contextlib.suppress(NotImplementedError):  # older releases have no meta kernels
        dist.all_reduce(torch.ones(12, device="meta"))
    assert functional.all_reduce(torch.ones(13), "sum", dist.group.WORLD).sum() == 26

    # A finished call that nobody waits for must not keep its tensor.
    forgotten = torch.ones(14)
    dist.all_reduce(forgotten, async_op=True).get_future().wait()
    reference = weakref.ref(forgotten)
    del forgotten
    dist.barrier()
    dist.barrier()
    gc.collect()
    assert reference() is None

    # Rank 0 blocks inside an operator, and is freed only if its other thread gets the GIL.
    side = dist.new_group(group_desc="side")
    if rank == 0:
        helper = threading.Timer(0.2, lambda: dist.barrier(side))
        helper.start()
        dist.monitored_barrier()
        helper.join()
    else:
        dist.barrier(side)
        dist.monitored_barrier()
    dist.destroy_process_group(side)


def subgroups(rank):
    alone = dist.new_group([1], group_desc="alone")
    if rank == 1:
        dist.broadcast(torch.ones(15), src=1, group=alone)
    init_device_mesh("cpu", (2, 1), mesh_dim_names=("rows", "columns"))


def training():
    net = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    model = torch.nn.parallel.DistributedDataParallel(net)
    loss = model(torch.randn(5, 4)).sum()
    loss.backward()


@record
def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    collectives(rank)
    messages(rank)
    behaviour(rank)
    subgroups(rank)
    training()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
