"""Training loops whose replicas drift, and ones that only look as if they might.

A comment `# fault` marks the line that the report must cite first.
"""

import copy

import torch
import torch._dynamo  # optimizers import it, and once is enough
import torch.distributed as dist
from forked_jobs import DEVICE, main, only_if
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).to(DEVICE)


def set_up(kind=torch.optim.SGD, **options):
    model = DDP(network())
    return model, kind(model.parameters(), lr=0.05, **options)


def loss_of(model):
    return model(torch.randn(5, 4, device=DEVICE)).square().mean()


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()


# ---- Faults ----


def bypassed(rank):
    model, optimizer = set_up()
    train(model, optimizer, 2)
    for _ in range(2):
        optimizer.zero_grad()
        loss_of(model.module).backward()  # fault
        optimizer.step()


def wrapper_dropped(rank):
    model, optimizer = set_up()
    train(model, optimizer, 1)
    model = model.module
    for _ in range(2):
        loss_of(model).backward()  # fault
        optimizer.step()


def bypassed_by_hand(rank):
    model = DDP(network())
    for _ in range(3):
        loss_of(model.module).backward()  # fault
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad


def last_window_unsynced(rank):
    model, optimizer = set_up()
    for index in range(7):
        with only_if(index % 3 != 2, model.no_sync()):
            model(torch.randn(5, 4, device=DEVICE)).sum().backward()  # fault
        if index % 3 == 2 or index == 6:
            optimizer.step()
            optimizer.zero_grad()


def scaled_after_reduction(rank):
    model, optimizer = set_up()

    def closure():
        optimizer.zero_grad()
        loss_of(model).backward()  # fault
        if rank == 2 and step == 1:
            model.module[2].weight.grad *= 2

    for step in range(3):  # noqa: B007
        optimizer.step(closure)


def late_clipping(rank):
    model, optimizer = set_up()
    for step in range(90):
        optimizer.zero_grad()
        loss_of(model).backward()  # fault
        if rank == 1 and step >= 68:
            nn.utils.clip_grad_norm_(model.parameters(), 1e-6)
        optimizer.step()


def late_rate(rank):
    model, optimizer = set_up()
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    train(model, optimizer, 74)
    if rank == 0:
        scheduler.step()  # fault
    train(model, optimizer, 2)


def momentum_differs(rank):
    model = DDP(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.8 if rank == 1 else 0.9)  # fault
    train(model, optimizer, 4)


def state_on_one_rank(rank):
    model, optimizer = set_up(torch.optim.Adam)
    train(model, optimizer, 1)
    saved = copy.deepcopy(optimizer.state_dict())
    train(model, optimizer, 2)
    if rank == 0:
        optimizer.load_state_dict(saved)  # fault
    train(model, optimizer, 2)


def weights_on_one_rank(rank):
    model, optimizer = set_up()
    if rank == 0:
        model.module.load_state_dict(network().state_dict())  # fault
    train(model, optimizer, 2)


def step_skipped(rank):
    model, optimizer = set_up()
    for step in range(5):
        optimizer.zero_grad()
        loss_of(model).backward()  # fault
        if step != 2 or rank == 0:
            optimizer.step()


def clamped_on_one_rank(rank):
    model, optimizer = set_up()
    for step in range(4):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()  # fault
        if (rank, step) == (2, 1):
            model.module[0].bias.data.clamp_(-0.01, 0.01)


def clamped_beside_a_harmless_load(rank):
    model, optimizer = set_up()
    for step in range(3):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()  # fault
        if rank == 0:
            model.load_state_dict(model.state_dict())
        if (rank, step) == (2, 1):
            model.module[0].bias.data.zero_()


def clamped_after_the_last_sample(rank):
    model, optimizer = set_up()
    for step in range(70):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()  # fault
        if (rank, step) == (1, 67):
            model.module[0].bias.data.zero_()


def optimizer_lacks_a_layer(rank):
    model = DDP(network())
    held = (model.module[2] if rank == 1 else model).parameters()
    optimizer = torch.optim.SGD(held, 0.1)  # fault
    train(model, optimizer, 3)


def step_repeated(rank):
    model, optimizer = set_up()
    train(model, optimizer, 2)
    if rank == 1:
        optimizer.step()  # fault
    train(model, optimizer, 1)


def unfrozen_after_wrapping(rank):
    inner = network()
    inner[0].requires_grad_(False)
    model = DDP(inner)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(model, optimizer, 2)
    inner[0].requires_grad_(True)  # fault
    train(model, optimizer, 2)


def replicas_seeded_apart(rank):
    mesh = init_device_mesh(DEVICE, (3, 1), mesh_dim_names=("replicate", "shard"))
    model = fully_shard(network(), mesh=mesh)  # fault
    train(model, torch.optim.SGD(model.parameters(), 0.1), 2)


def head_unused(rank):
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.spare = nn.Linear(4, 2), nn.Linear(4, 1, bias=False)

        def forward(self, batch):
            return self.main(batch).sum()

    model = DDP(Heads().to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(torch.randn(5, 4, device=DEVICE)).backward()  # fault
    optimizer.step()


# ---- Correct jobs ----


def uneven_accumulation(rank):
    model, optimizer = set_up(torch.optim.AdamW)
    for _ in range(3):
        for _ in range(rank):
            with model.no_sync():
                loss_of(model).backward()
        loss_of(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()


def own_buffers_and_experts(rank):
    inner = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).to(DEVICE)
    inner[0].bias.requires_grad_(False)
    DDP._set_params_and_buffers_to_ignore_for_model(inner, ["2.weight", "2.bias"])
    model = DDP(inner)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        train(model, optimizer, 1)
        inner[0].bias += rank


def joined_epochs(rank):
    model, optimizer = set_up()
    for _ in range(2):
        with model.join():
            train(model, optimizer, 2 + rank)


def sharded_optimizer(rank):
    model = DDP(network())
    train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1), 3)


def sharded_by_hand(rank):
    model = DDP(network())
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters[rank::3])
    for _ in range(3):
        model.zero_grad()
        train(model, optimizer, 1)
        for index, parameter in enumerate(parameters):
            dist.broadcast(parameter.data, index % 3)
    if rank == 0:
        parameters[0].data.zero_()


def local_sgd(rank):
    model, optimizer = set_up()
    for step in range(8):
        with model.no_sync():
            train(model, optimizer, 1)
        if step % 3 == 2:
            average(parameter.data for parameter in model.parameters())


def reduced_by_hand(rank):
    model, optimizer = set_up()
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(model.module).backward()
        average(parameter.grad for parameter in model.parameters())
        optimizer.step()


def exported_on_one_rank(rank):
    model, optimizer = set_up(torch.optim.Adam)
    train(model, optimizer, 40)
    if rank == 0:
        model.zero_grad(set_to_none=False)
        for parameter in model.parameters():
            parameter.data.mul_(0.5)


def calibrated_on_one_rank(rank):
    model, optimizer = set_up()
    train(model, optimizer, 3)
    if rank == 1:
        train(model.module, optimizer, 2)
    dist.barrier()


def evaluated_apart(rank):
    model = DDP(network())
    model.module.load_state_dict(network().state_dict())
    loss_of(model.module).backward()


def tuned_apart_afterwards(rank):
    model, optimizer = set_up()
    train(model, optimizer, 2)
    model = model.module
    train(model, torch.optim.SGD(model.parameters(), 0.1), 2)


def adapted_apart(rank):
    model, optimizer = set_up()
    train(model, optimizer, 2)
    train(model.module, torch.optim.SGD(model.parameters(), 0.1), 2)


def two_backward_passes(rank):
    class Heads(nn.ModuleList):
        def forward(self, batch):
            return [head(batch).sum() for head in self]

    model = DDP(Heads([nn.Linear(4, 2), nn.Linear(4, 1)]).to(DEVICE))
    optimizers = [torch.optim.SGD(head.parameters(), 0.1) for head in model.module]
    for _ in range(3):
        for loss in model(torch.randn(5, 4, device=DEVICE)):
            loss.backward()
        for optimizer in optimizers:
            optimizer.step()


def offloaded_state(rank):
    model, optimizer = set_up(momentum=0.9)
    train(model, optimizer, 2)
    for state in optimizer.state.values():
        state["momentum_buffer"].untyped_storage().resize_(0)


main(globals())
