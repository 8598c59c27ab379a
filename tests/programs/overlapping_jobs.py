"""Correct jobs on four virtual GPUs, whose libraries overlap work across streams and groups."""

import forked_jobs
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import parallel
from torch.nn.parallel import DistributedDataParallel

SIZE = 4
WIDTH = 8


def layers(count=3):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(count))).cuda()


def batch():
    return torch.ones(4, WIDTH, device="cuda")


def train(model, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), foreach=False)
    for _ in range(3):
        model(batch()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def ddp_with_views_and_a_hook(rank):
    model = DistributedDataParallel(layers(), bucket_cap_mb=1e-4, gradient_as_bucket_view=True)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    train(model)


def ddp_with_unused_parameters_and_zero(rank):
    model = DistributedDataParallel(layers(4), bucket_cap_mb=1e-4, find_unused_parameters=True)
    train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


def fsdp1_with_prefetch(rank):
    policy = ModuleWrapPolicy({nn.Linear})
    train(FullyShardedDataParallel(layers(), auto_wrap_policy=policy, forward_prefetch=True))


def shard(model, mesh, **options):
    for part in (*model, model):
        fully_shard(part, mesh=mesh, **options)
    return model


def hybrid_fsdp2(rank):
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))
    train(shard(layers(), mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)))


def fsdp2_over_tensor_parallel(rank):
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    train(shard(parallel.parallelize_module(layers(), mesh["tensor"], plan), mesh["data"]))


def pipeline_over_fsdp2(rank):
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("pipe", "data"))
    place = mesh["pipe"].get_local_rank()
    model = shard(layers(2), mesh["data"])
    device = torch.device("cuda", rank)
    stage = pipelining.PipelineStage(model, place, 2, device, group=mesh["pipe"].get_group())
    schedule = pipelining.Schedule1F1B(stage, 4, loss_fn=nn.MSELoss())
    for _ in range(2):
        schedule.step(*([] if place else [batch()]), target=batch())


def interleaved_pipeline(rank):
    device = torch.device("cuda", rank)
    stages = [pipelining.PipelineStage(layers(1), at, 2 * SIZE, device) for at in (rank, rank + 4)]
    schedule = pipelining.ScheduleInterleaved1F1B(stages, 4, loss_fn=nn.MSELoss())
    for _ in range(2):
        schedule.step(*([] if rank else [batch()]), target=batch())


def lists_and_objects(rank):
    for _ in range(3):
        pieces = [batch() for _ in range(SIZE)]
        dist.all_gather(pieces, batch(), async_op=True).wait()
        total = batch()
        dist.reduce_scatter(total, pieces, async_op=True).wait()
        others = [torch.empty_like(total) for _ in range(SIZE)]
        dist.all_to_all(others, pieces, async_op=True).wait()
        dist.gather(total, others if rank == 0 else None, async_op=True).wait()
        dist.scatter(total, others if rank == 0 else None, async_op=True).wait()
        dist.all_gather_object([None] * SIZE, rank)
        (functional.all_reduce(total, "sum", dist.group.WORLD) + 1).sum().item()


def ring_with_prefetch(rank):
    side = torch.cuda.Stream()
    for _ in range(4):
        with torch.cuda.stream(side):
            mine = torch.ones(4, WIDTH).pin_memory().cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        mine.record_stream(torch.cuda.current_stream())
        theirs = torch.empty_like(mine)
        send = dist.P2POp(dist.isend, mine, (rank + 1) % SIZE)
        works = dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, theirs, (rank - 1) % SIZE)])
        square = mine @ mine.T
        for work in works:
            work.wait()
        dist.all_reduce(square @ theirs)


def fsdp2_robbed_of_its_waits(rank):
    """The one faulty job: it stands for a library with races of its own."""
    torch.cuda.Stream.wait_event = lambda stream, event: None
    train(shard(layers(), init_device_mesh("cuda", (SIZE,))))


JOBS = (
    fsdp2_robbed_of_its_waits,
    ddp_with_views_and_a_hook,
    ddp_with_unused_parameters_and_zero,
    fsdp1_with_prefetch,
    hybrid_fsdp2,
    fsdp2_over_tensor_parallel,
    pipeline_over_fsdp2,
    interleaved_pipeline,
    lists_and_objects,
    ring_with_prefetch,
)

if __name__ == "__main__":
    forked_jobs.main({job.__name__: job for job in JOBS}, size=SIZE)
