"""Runs c10d's operations on NCCL and checks their values, then trains with DDP.

Usage: virtual_collectives.py [LEARNING_RATE]
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
EVERY_RANK = range(RANKS)
TOTAL = sum(rank + 1 for rank in EVERY_RANK)
ROOT = RANKS - 1


def full(value, count=2, dtype=torch.float32):
    return torch.full((count,), value, dtype=dtype, device="cuda")


def expect(tensor, values):
    assert tensor.tolist() == list(values), (tensor, values)


def reductions():
    for dtype in (torch.int8, torch.int64, torch.half, torch.bfloat16, torch.double):
        dist.all_reduce(tensor := full(RANK + 1, dtype=dtype))
        expect(tensor, [TOTAL] * 2)
    for op, value in [
        (dist.ReduceOp.MAX, RANKS),
        (dist.ReduceOp.MIN, 1),
        (dist.ReduceOp.AVG, TOTAL / RANKS),
        (dist._make_nccl_premul_sum(0.5), TOTAL / 2),
    ]:
        dist.all_reduce(tensor := full(RANK + 1), op)
        expect(tensor, [value] * 2)

    dist.reduce(tensor := full(RANK + 1), ROOT)
    expect(tensor, [TOTAL if RANK == ROOT else RANK + 1] * 2)
    pieces = [full((RANK + 1) * rank) for rank in EVERY_RANK]
    dist.reduce_scatter(tensor := full(-1), pieces)
    expect(tensor, [TOTAL * RANK] * 2)
    dist.reduce_scatter_tensor(tensor := full(-1), torch.cat(pieces))
    expect(tensor, [TOTAL * RANK] * 2)


def movements():
    dist.broadcast(tensor := full(RANK), ROOT)
    expect(tensor, [ROOT] * 2)
    dist.all_gather_into_tensor(tensor := full(-1, RANKS), full(RANK, 1))
    expect(tensor, EVERY_RANK)
    dist.all_gather(uneven := [full(-1, rank + 1) for rank in EVERY_RANK], full(RANK, RANK + 1))
    expect(torch.cat(uneven), [rank for rank in EVERY_RANK for _ in range(rank + 1)])

    pieces = [full(-1, 1) for _ in EVERY_RANK] if RANK == ROOT else None
    dist.gather(full(10 * RANK, 1), pieces, ROOT)
    dist.scatter(tensor := full(-1, 1), pieces and pieces[::-1], ROOT)
    expect(tensor, [10 * (ROOT - RANK)])

    outgoing = 10.0 * RANK + torch.arange(RANKS, device="cuda")
    dist.all_to_all_single(tensor := full(-1, RANKS), outgoing)
    expect(tensor, [10 * rank + RANK for rank in EVERY_RANK])
    dist.all_to_all(pieces := [full(-1, 1) for _ in EVERY_RANK], list(outgoing.split(1)))
    expect(torch.cat(pieces), tensor.tolist())

    dist.all_gather_object(objects := [None] * RANKS, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in EVERY_RANK]
    dist.barrier()


def messages():
    if RANK % 2 == 0:
        dist.send(full(RANK + 5), RANK + 1)
    else:
        dist.recv(tensor := full(-1), RANK - 1)
        expect(tensor, [RANK + 4] * 2)

    tensor, left, right = full(-1), (RANK - 1) % RANKS, (RANK + 1) % RANKS
    ring = [dist.P2POp(dist.isend, full(RANK), right), dist.P2POp(dist.irecv, tensor, left)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    expect(tensor, [left] * 2)


def asynchronous():
    first, second = full(1), full(2)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (first, second)]
    while not works[0].is_completed():
        pass
    works[1].wait()
    expect(first + second, [3 * RANKS] * 2)


def subgroups():
    halves = [dist.new_group(list(EVERY_RANK[parity::2])) for parity in (0, 1)]
    dist.all_reduce(tensor := full(RANK), group=halves[RANK % 2])
    expect(tensor, [sum(EVERY_RANK[RANK % 2 :: 2])] * 2)
    if RANK in (pair := [0, RANKS // 2]):  # the others make no call
        members = dist.new_group(pair, use_local_synchronization=True)
        dist.all_reduce(tensor := full(RANK), group=members)
        expect(tensor, [RANKS // 2] * 2)


def training():
    torch.manual_seed(RANK)
    layers = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 1))
    model = DistributedDataParallel(layers.cuda(), bucket_cap_mb=0.0005)
    optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]) if sys.argv[1:] else 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        model(torch.randn(4, 8, device="cuda")).square().mean().backward()
        optimizer.step()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.broadcast(at_root := weights.clone(), ROOT)
    expect(weights, at_root.tolist())


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    for part in (reductions, movements, messages, asynchronous, subgroups, training):
        part()
        if RANK == 0:
            print("passed:", part.__name__, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
