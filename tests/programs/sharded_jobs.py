"""Sharded models. Each NAME runs as a job of four forked ranks: sharded_jobs.py DEVICE NAME...

In the faulty ones, rank 3 is the odd one. Healthy ones print what rank 0 lists as replicas.
"""

import copy
import datetime
import gc
import json
import multiprocessing
import os
import sys
import tempfile
import warnings
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

DEVICE = sys.argv[1]
RANKS = 4
ODD = 3


class Block(nn.Module):
    def __init__(self, hidden=8):
        super().__init__()
        self.up, self.down = nn.Linear(4, hidden), nn.Linear(hidden, 4)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Net(nn.Module):
    def __init__(self, keys="ab", hidden=8):
        super().__init__()
        self.blocks = nn.ModuleDict({key: Block(hidden) for key in keys})
        self.head = nn.Linear(4, 3)

    def forward(self, x, keys=None):
        for key in keys or self.blocks:
            x = self.blocks[key](x)
        return self.head(x)


def mesh_of(*shape):
    return init_device_mesh(DEVICE, shape, mesh_dim_names=("outer", "inner")[: len(shape)])


def shard(model, mesh, **options):
    for block in model.blocks.values():
        fully_shard(block, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def wrap(model, **options):
    options.setdefault("auto_wrap_policy", ModuleWrapPolicy({Block}))
    device = torch.cuda.current_device() if DEVICE == "cuda" else torch.device("cpu")
    return FullyShardedDataParallel(model, device_id=device, **options)


def split(model, mesh, keys="*"):
    styles = {"up": ColwiseParallel, "down": RowwiseParallel}
    plan = {f"blocks.{key}.{name}": style() for key in keys for name, style in styles.items()}
    return parallelize_module(model.to(DEVICE), mesh, plan)


def train(model, *args, steps=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(2, 4, device=DEVICE), *args).sum().backward()
        optimizer.step()
    return optimizer


def replicas_in(optimizer):
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    listed = [each for model in replicas.watched() for each in model.replicas()]
    assert all(id(each.parameter) in held for each in listed)
    return sorted((each.name, each.group.members) for each in listed)


# ---- Healthy ----


def differs_on_purpose(rank):
    """Uneven and empty shards, meta, wrappers, numbering, ignored parameters and spare models."""
    mesh = mesh_of(RANKS)
    with torch.device("meta" if rank else DEVICE):
        model = Net([f"{2 * rank + 7}", f"{2 * rank + 8}"], hidden=5)
    if rank == 1:
        model.blocks["9"] = checkpoint_wrapper(model.blocks["9"])
    model.own = nn.Parameter(torch.ones(rank + 1, device=DEVICE))
    model.register_buffer("cache", torch.ones(rank + 1, device=DEVICE))
    shard(model, mesh, ignored_params={model.own}).to_empty(device=DEVICE)
    spare = shard(Net("xyz", hidden=rank + 1), mesh)
    if rank == 0:
        spare = shard(Net("x"), mesh)
    dist.barrier()
    parameter = weakref.ref(spare.head.weight)
    del spare
    gc.collect()
    assert parameter() is None
    return replicas_in(train(model, steps=2))


def stages(rank):
    """Each stage has its own model, whose units its ranks register in different orders."""
    keys = "ab" if rank < 2 else "cde"
    model = Net(keys[::-1] if rank % 2 else keys, hidden=4 + len(keys))
    return replicas_in(train(shard(model, mesh_of(2, 2)["inner"]), keys))


def hybrid(rank):
    model = Net("a")
    model.blocks.requires_grad_(False)
    return replicas_in(train(shard(model, mesh_of(2, 2))))


def sharded_and_split(rank):
    mesh = mesh_of(2, 2)
    return replicas_in(train(shard(split(Net("a"), mesh["inner"]), mesh["outer"])))


def by_hand(rank):
    mesh = mesh_of(RANKS)
    model = nn.Sequential(nn.Linear(4, 4), nn.Module()).to(DEVICE)
    distribute_module(model[0], mesh)
    whole, local = torch.ones(5, device=DEVICE), torch.ones([2, 2, 1, 0][rank], device=DEVICE)
    uneven = DTensor.from_local(local, mesh, [Shard(0)], shape=whole.shape, stride=(1,))
    model[1].uneven = nn.Parameter(uneven)
    model[1].partial = nn.Parameter(DTensor.from_local(whole, mesh, [Partial()]))
    model[1].scale = nn.Parameter(distribute_tensor(whole, mesh, [Replicate()]))
    if rank == 0:
        model.append(copy.deepcopy(model[0]))
    optimizer = torch.optim.SGD(model[:2].parameters(), lr=0.1)
    model[1].uneven.full_tensor()
    return replicas_in(optimizer)


def flat_from_meta(rank):
    with torch.device("meta" if rank else "cpu"):
        model = Net()
    model.register_buffer("counts", torch.ones(2))
    options = {"param_init_fn": lambda module: module.to_empty(device=DEVICE, recurse=False)}
    strategy = ShardingStrategy.HYBRID_SHARD
    options |= {"sharding_strategy": strategy, "device_mesh": mesh_of(2, 2)}
    return replicas_in(train(wrap(model, sync_module_states=DEVICE == "cuda", **options)))


def flat_unsharded(rank):
    model = Net("a")
    model.blocks["a"].up.requires_grad_(False)
    strategy = ShardingStrategy.NO_SHARD
    return replicas_in(train(wrap(model, sharding_strategy=strategy, use_orig_params=True)))


def compiled(rank):
    model = Net("a")
    if rank == 0:
        block = model.blocks["a"]
        block.up = torch.compile(block.up, backend="eager", fullgraph=True)
    shard(model, mesh_of(RANKS))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return replicas_in(train(model))


def private_name_is_gone(rank):
    """As in a later PyTorch. A training pass would call it."""
    del torch.distributed.fsdp._fully_shard._fsdp_param_group.foreach_reduce
    shard(Net("a"), mesh_of(RANKS))(torch.ones(2, 4, device=DEVICE))
    return []


def left_out(rank):
    """Alike on all ranks: one parameter of the root, and the whole of unit b."""
    model = Net()
    model.idle = nn.Parameter(torch.ones(4))
    model.frozen = nn.Parameter(torch.ones(4), requires_grad=False)
    train(shard(model, mesh_of(RANKS)), "aa")
    return []


# ---- Faulty ----


def wider(rank):
    train(shard(Net(hidden=12 if rank == ODD else 8), mesh_of(2, 2)))


def wider_when_saved(rank):
    model = shard(Net(hidden=12 if rank == ODD else 8), mesh_of(RANKS))
    return [each.full_tensor().tolist() for each in model.parameters()]


def frozen_later(rank):
    model = shard(Net(), mesh_of(RANKS))
    model.head.bias.requires_grad_(rank != ODD)
    train(model)


def reordered(rank):
    train(fully_shard(Net("ba" if rank == ODD else "ab"), mesh=mesh_of(RANKS)), "ab")


def units_in_turn(rank):
    train(shard(Net("ba" if rank == ODD else "ab"), mesh_of(RANKS)))


def flat_in_one_unit(rank):
    train(wrap(Net(), auto_wrap_policy=None if rank == ODD else ModuleWrapPolicy({Block})))


def plan_reordered(rank):
    train(split(Net(), mesh_of(RANKS), "ba" if rank == ODD else "ab"))


def misplaced(rank):
    layer = nn.Linear(4, 4, bias=False)
    whole = torch.ones(4, 4, device=DEVICE)
    placement = Shard(1 if rank == ODD else 0)
    parameter = distribute_tensor(whole, mesh_of(RANKS), [placement], src_data_rank=None)
    layer.weight = nn.Parameter(parameter)
    torch.optim.SGD(layer.parameters(), lr=0.1)
    layer.weight.full_tensor().tolist()


def run_rank(name, rank, store):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group(backend, f"file://{store}", timeout, RANKS, rank)
    torch.manual_seed(0)
    result = globals()[name](rank)
    if rank == 0:
        print(json.dumps({name: result}), flush=True)
    dist.barrier()
    dist.destroy_process_group()


replicas = sys.modules["ranktape.adapter.replicas"]
import torch._dynamo  # noqa: E402  (once, and not in every rank)

status = 0
for job in sys.argv[2:]:
    path = os.path.abspath(f"{tempfile.mkdtemp(dir='.')}/store")
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(job, rank, path)) for rank in range(RANKS)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
        status |= each.exitcode != 0
sys.exit(status)
