"""PyTorch's collectives in a CUDA graph, and on a non-blocking communicator."""

import os

import torch
import torch.distributed as dist
from forked_jobs import main


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def replays(rank):
    value = torch.ones(2, device="cuda")
    dist.all_reduce(value)
    graph = captured(lambda: (dist.all_reduce(value), dist.all_reduce(value, async_op=True).wait()))
    assert value.tolist() == [3, 3]
    for _ in range(2):
        graph.replay()
    dist.all_reduce(value)
    assert value.tolist() == [3**6, 3**6]


def other_graph(rank):
    value = torch.ones(2, device="cuda")
    dist.all_reduce(value)
    usual = captured(lambda: dist.all_reduce(value))
    odd = captured(lambda: dist.broadcast(value, 0))  # the odd one
    (odd if rank == 1 else usual).replay()
    torch.cuda.synchronize()


def tensor_op(rank):
    value = torch.ones(2, device="cuda")
    dist.all_reduce(value)
    try:
        captured(lambda: value.add_(1))
    except RuntimeError as error:
        assert "do not support tensor ops in a CUDA graph" in str(error), error
    else:
        raise AssertionError("the op ran at the capture")


def non_blocking(rank):
    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"
    value = torch.ones(2, device="cuda")
    dist.all_reduce(value)
    dist.all_reduce(value, group=dist.new_group([0, 1, 2]))
    assert value.tolist() == [9, 9]


main({job.__name__: job for job in (replays, tensor_op, non_blocking, other_graph)})
