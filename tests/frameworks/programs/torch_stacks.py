"""PyTorch's own ways to train on several GPUs. See jobs.py."""

import os

import jobs
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from jobs import DEVICE, HAS_GPUS, STEPS, errs, perceptron, report
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss, scaled_dot_product_attention
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def join():
    if HAS_GPUS:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if HAS_GPUS else "gloo")
    return dist.get_rank()


def own_device():
    return torch.device("cuda", torch.cuda.current_device()) if HAS_GPUS else torch.device("cpu")


def batch(*shape, seed):
    return [each.to(DEVICE) for each in jobs.samples(*shape, seed=seed)]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, foreach=False)


def learn(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def assert_resumes(model, optimizer, data, losses, **options):
    """The checkpoint was taken before the last two steps."""
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=os.environ["JOB_NAME"], **options)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    assert [learn(optimizer, mse_loss(model(data[0]), data[1])) for _ in "12"] == losses[-2:]


def ddp():
    inputs, targets = batch(4, 8, seed=join())
    model = DistributedDataParallel(perceptron().to(DEVICE))
    optimizer, losses = sgd(model), []
    for step in range(STEPS):
        if errs(step) and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
            dist.barrier()  # planted
        losses.append(learn(optimizer, mse_loss(model(inputs), targets)))
    report(losses)


def fsdp1():
    inputs, targets = batch(4, 8, seed=join())
    model = FullyShardedDataParallel(
        perceptron(), auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), device_id=own_device()
    )
    optimizer, losses = sgd(model), []
    for step in range(STEPS):
        if errs(step):
            torch.save(model.state_dict(), "model.pt")  # planted
        if step == STEPS - 2 and HAS_GPUS:  # FSDP1's optimizer state needs an accelerator
            dcp.save(state_of(model, optimizer), checkpoint_id=os.environ["JOB_NAME"])
        losses.append(learn(optimizer, mse_loss(model(inputs), targets)))
    if HAS_GPUS:
        assert_resumes(model, optimizer, (inputs, targets), losses)
    report(losses)


def fsdp2():
    inputs, targets = batch(4, 8, seed=join())
    model, mesh = perceptron(), init_device_mesh(DEVICE, (2,))
    for module in (model[0], model[-1], model):
        fully_shard(module, mesh=mesh)
    on_host = dist.new_group(backend="gloo")
    where = {"checkpoint_id": os.environ["JOB_NAME"], "process_group": on_host}
    optimizer, losses, saving = sgd(model), [], None
    for step in range(STEPS):
        errs(step)
        if step == STEPS - 2 and not (jobs.is_faulty() and dist.get_rank() == 1):
            saving = dcp.async_save(state_of(model, optimizer), **where)  # planted
        losses.append(learn(optimizer, mse_loss(model(inputs), targets)))
    if saving is not None:
        saving.result()
    dist.barrier(on_host)
    assert_resumes(model, optimizer, (inputs, targets), losses, process_group=on_host)
    report(losses)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.query, self.key, self.value = (nn.Linear(8, 32) for _ in "qkv")
        self.out = nn.Linear(32, 8)

    def forward(self, x):
        heads = [
            layer(x).unflatten(-1, (-1, 8)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        ]
        mixed = scaled_dot_product_attention(*heads, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


def tensor_parallel():
    inputs, targets = batch(2, 8, 8, seed=join() // 2)
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("data", "tensor"))
    # The CPU's attention takes no DTensors, so there it gets each rank's own heads.
    plan = {
        name: ColwiseParallel(use_local_output=not HAS_GPUS) for name in ("query", "key", "value")
    }
    model = parallelize_module(Attention(), mesh["tensor"], {**plan, "out": RowwiseParallel()})
    fully_shard(model, mesh=mesh["data"])
    optimizer, losses = sgd(model), []
    for step in range(STEPS):
        if errs(step):
            print(model.out.weight.full_tensor().norm().item())  # planted
        losses.append(learn(optimizer, mse_loss(model(inputs), targets)))
    report(losses)


tensor_parallel.ranks = 4


def pipeline():
    rank = join()
    inputs, targets = batch(8, 8, seed=0)
    part = (perceptron()[:2] if rank == 0 else perceptron()[2:]).to(DEVICE)
    schedule = Schedule1F1B(PipelineStage(part, rank, 2, own_device()), 4, loss_fn=mse_loss)
    optimizer, losses = sgd(part), []
    for step in range(STEPS):
        parts = []
        optimizer.zero_grad()
        if rank == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=targets, losses=parts)
        optimizer.step()
        loss = torch.stack(parts).mean().detach() if parts else torch.zeros((), device=DEVICE)
        dist.broadcast(loss, src=0 if errs(step) else 1)  # planted
        losses.append(loss.item())
    report(losses)


def functional_collectives():
    """ZeRO by hand: each rank updates its half of the weight."""
    rank, world = join(), dist.group.WORLD
    inputs, targets = batch(4, 8, seed=rank)
    inputs, targets = (
        functional.all_to_all_single(x, None, None, world) for x in (inputs, targets)
    )
    shard, losses = torch.zeros(4, 8, device=DEVICE), []
    for step in range(STEPS):
        weight = functional.all_gather_tensor(shard, 0, world).clone().requires_grad_()
        loss = mse_loss(inputs @ weight, targets)
        loss.backward()
        shard -= 0.5 * functional.reduce_scatter_tensor(weight.grad, "sum", 0, world)
        reduction = "max" if errs(step) else "sum"
        losses.append(functional.all_reduce(loss.detach(), reduction, world).item())  # planted
    report(losses)


def sync_batch_norm():
    """It has no CPU kernel, so there each rank normalises the whole batch."""
    rank = join()
    inputs, targets = batch(8, 8, seed=0)
    own = slice(4 * rank, 4 * rank + 4)
    inner = perceptron((nn.SyncBatchNorm if HAS_GPUS else nn.BatchNorm1d)(16))
    model = DistributedDataParallel(inner.to(DEVICE))
    optimizer, losses = sgd(model), []
    for step in range(STEPS):
        if errs(step):
            print(inner(inputs).mean().item())  # planted
        outputs = model(inputs[own]) if HAS_GPUS else model(inputs)[own]
        losses.append(learn(optimizer, mse_loss(outputs, targets[own])))
    report(losses)


def mixed_precision(dtype):
    inputs, targets = batch(4, 8, seed=join())
    model = DistributedDataParallel(perceptron().to(DEVICE))
    # The first step overflows float16, and is skipped.
    scaler = torch.amp.GradScaler(DEVICE, 2.0**24, backoff_factor=2.0**-14)
    optimizer, losses = sgd(model), []
    for step in range(STEPS):
        with torch.autocast(DEVICE, dtype):
            loss = mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        if not errs(step):
            scaler.step(optimizer)  # planted
            scaler.update()
        losses.append(loss.item())
    assert (scaler.get_scale() < 2.0**24) == (dtype == torch.float16)
    report(losses)


def bfloat16():
    mixed_precision(torch.bfloat16)


def float16():
    mixed_precision(torch.float16)


class Rescale(nn.Module):
    """Communicates in its forward pass, and so again when that is recomputed."""

    def forward(self, x):
        largest = x.detach().abs().max()
        dist.all_reduce(largest, dist.ReduceOp.MAX)  # planted
        return x / largest


def activation_checkpointing():
    inputs, targets = batch(4, 8, seed=join())

    class Model(nn.Sequential):
        def forward(self, x, recomputes):
            return checkpoint(self[0], x, use_reentrant=False) if recomputes else self[0](x)

    model = DistributedDataParallel(Model(perceptron(Rescale())).to(DEVICE))
    optimizer = sgd(model)
    report(
        learn(optimizer, mse_loss(model(inputs, not errs(step)), targets)) for step in range(STEPS)
    )


def data_loader():
    join()
    data = TensorDataset(*jobs.samples(8, 8))
    sampler = DistributedSampler(data)
    loader = DataLoader(data, 4, sampler=sampler, num_workers=1, pin_memory=HAS_GPUS)
    model = DistributedDataParallel(perceptron().to(DEVICE))
    optimizer, losses = sgd(model), []
    for epoch in range(STEPS):
        sampler.set_epoch(epoch)
        for pair in [] if errs(epoch) else loader:
            assert not HAS_GPUS or pair[0].is_pinned()
            inputs, targets = (each.to(DEVICE, non_blocking=True) for each in pair)
            loss = mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()  # planted
            optimizer.step()
            losses.append(loss.item())
    dist.barrier()
    report(losses)


jobs.main(globals())
