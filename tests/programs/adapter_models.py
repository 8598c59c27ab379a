"""One rank changes wrapped models in every way, and compiles code that passes through the hooks."""

import dataclasses
import gc
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 3, bias=False)
        self.head = nn.Linear(3, 2)
        self.head.bias.requires_grad = False
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, features, *_, **__):
        self.steps = self.steps + 1
        return self.head(self.body(features))


@dataclasses.dataclass
class Extra:
    mask: torch.Tensor


def changes():
    net = Net()
    model = DistributedDataParallel(net)
    with torch.no_grad():
        model(torch.ones(5, 4), [{"ids": torch.ones(6).long()}], extra=Extra(torch.ones(7)))
    model.double()
    net.head.half()
    nn.ModuleList([model]).float()
    model.to("cpu")
    net.body.weight.data = net.body.weight.data * 2
    net.body.weight.data = torch.ones(4, 3).t()
    net.body.weight.requires_grad_(False)
    net.requires_grad_(True)
    for parameter in net.parameters():
        parameter.requires_grad = False
    net.head.weight = nn.Parameter(torch.ones(2, 3, dtype=torch.bfloat16))
    net.head = nn.Linear(3, 9)
    net.register_buffer("scale", torch.ones(2))
    del net.scale
    net.load_state_dict({"steps": torch.zeros(1).long()}, strict=False, assign=True)
    nn.Linear(2, 2).half()
    net.steps.data = torch.zeros(8).long()
    model.eval()
    with torch.no_grad():
        model(torch.ones(1, 4))

    reference = weakref.ref(net)
    del model, net
    gc.collect()
    assert reference() is None


def replication():
    partial = Net()
    partial._ddp_params_and_buffers_to_ignore = ["body.weight"]
    DistributedDataParallel(partial, broadcast_buffers=False)
    DistributedDataParallel(Net(), init_sync=False)


def compiled():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    # Net.forward assigns to a buffer, and so Dynamo has to trace through the hooks.
    assert torch.compile(Net(), backend=backend, fullgraph=True)(torch.ones(2, 4)).shape == (2, 2)
    scale = nn.Parameter(torch.ones(4))
    read = torch.compile(lambda: scale.data * scale.requires_grad, backend=backend, fullgraph=True)
    assert read().tolist() == [1.0] * 4

    @torch.compile(backend=backend)
    def with_graph_break(values):
        values = values + 1
        dist.barrier()
        return values * 2

    assert with_graph_break(torch.ones(2)).tolist() == [4.0, 4.0]
    model = torch.compile(DistributedDataParallel(Net()), backend=backend)
    model(torch.ones(16, 4)).sum().backward()
    assert len(graphs) == 5, graphs

    @torch.compile(backend=backend, fullgraph=True)
    def with_collectives(values):
        values = values + 1
        dist.all_reduce(values)
        gathered = torch.empty(17)
        dist.all_gather_into_tensor(gathered, values)
        return gathered * 2

    for _ in range(2):
        assert with_collectives(torch.ones(17)).tolist() == [4.0] * 17
    assert len(graphs) == 6, graphs


def main():
    dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=8)
    DistributedDataParallel(Net(), init_sync=False)
    dist.all_reduce(torch.ones(99))
    dist.destroy_process_group()
    for part in (changes, replication, compiled):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        part()
        gc.collect()
        dist.destroy_process_group()


main()
