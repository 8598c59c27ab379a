"""Performs a generated scenario with real PyTorch: LISTING.json [--ddp].

With --ddp, DistributedDataParallel makes the calls that the listing gives as the framework's.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import forked_jobs
import torch
import torch.distributed as dist
from torch import nn

WIDTH = 8


class Model(nn.Module):
    def __init__(self, layers, twist):
        super().__init__()
        self.order = [f"layer{number}" for number in range(layers + 1)]
        for name in reversed(self.order) if twist == "swapped_parameters" else self.order:
            self.add_module(name, nn.Linear(WIDTH, WIDTH))
        if twist == "resized_parameter":
            self.layer0.bias = nn.Parameter(torch.zeros(1))
        if twist == "transposed_parameter":
            self.layer0.weight = nn.Parameter(self.layer0.weight.data.t())

    def forward(self, batch, skips_a_layer):
        for name in self.order[skips_a_layer:]:
            batch = getattr(self, name)(batch)
        return batch.sum()


class Performer:
    """Each `do_` method performs the act of its name. Acts with no method need nothing done."""

    def __init__(self, listing, rank, has_ddp):
        self.listing, self.rank, self.has_ddp = listing, rank, has_ddp
        self.groups, self.pending, self.batch, self.losses = {}, {}, [], []
        self.ahead = list(listing["actions"][rank])
        self.side = None

    def run(self):
        while self.ahead:
            action = self.ahead.pop(0)
            method = getattr(self, "do_" + action["act"], None)
            if self.has_ddp:
                method = getattr(self, "ddp_" + action["act"], method)
            if method and not (self.has_ddp and action["is_frameworks"]):
                source = "\n" * (action["line"] - 1) + "method(action)"
                exec(compile(source, "train.py", "exec"), {"method": method, "action": action})

    def do_join(self, action):
        if action["axis"] == 0:
            return self.join_job(action)
        for members in self.listing["axes"][action["axis"]]:
            is_own = self.rank in members
            if is_own and action["twist"] == "other_members":
                forgotten = next(rank for rank in members if rank != self.rank)
                members = [rank for rank in members if rank != forgotten]
            group = dist.new_group(members)
            if is_own:
                self.groups[action["axis"]] = group

    def join_job(self, action):
        shares = action["twist"] == "shared_gpu"
        device = torch.device("cuda", self.listing["faulty_ranks"][0] if shares else self.rank)
        torch.cuda.set_device(device)
        # Generated ranks meet when they join, and that is where a shared GPU shows.
        is_eager = self.listing["splits_communicators"] or any(
            actions[0]["twist"] for actions in self.listing["actions"]
        )
        dist.init_process_group(
            "nccl",
            f"file://{Path.cwd()}/store",
            rank=self.rank,
            world_size=len(self.listing["actions"]),
            device_id=device if is_eager else None,
        )
        self.groups[0] = dist.group.WORLD
        self.side = torch.cuda.Stream()

    def do_call(self, action):
        group, function, peer = self.groups[action["axis"]], action["function"], action["peer"]
        options = {"group": group, "async_op": action["is_async"]}
        if function == "barrier":
            self.pending[action["buffer"]] = (dist.barrier(**options), torch.ones(1, device="cuda"))
            return
        if function in ("all_reduce", "reduce", "reduce_scatter"):
            options["op"] = getattr(dist.ReduceOp, action["reduction"].upper())
        count = action["count"] + (action["twist"] == "miscounted")
        data = torch.ones(count, dtype=getattr(torch, action["dtype"]), device="cuda")
        if function in ("send", "recv"):
            work = self.message(action, getattr(dist, "i" + function), data, group)
        elif function == "all_reduce":
            work = dist.all_reduce(data, **options)
        elif function in ("broadcast", "reduce"):
            work = getattr(dist, function)(data, peer, **options)
        elif function == "reduce_scatter":
            work = dist.reduce_scatter_tensor(data, data.repeat(group.size()), **options)
        elif function == "all_gather":
            own, data = data, data.repeat(group.size())
            work = dist.all_gather_into_tensor(data, own, **options)
        else:
            data = data.repeat(group.size())
            work = dist.all_to_all_single(data, data.clone(), **options)
        if action["is_async"]:
            self.pending[action["buffer"]] = (work, data)

    def message(self, action, function, data, group):
        self.batch.append(dist.P2POp(function, data, action["peer"], group))
        if action["is_batched"] and not action["ends_batch"]:
            return None
        if action["is_batched"]:
            (work,) = dist.batch_isend_irecv(self.batch)
        else:
            work = function(data, action["peer"], group)
        self.batch = []
        if not action["is_async"]:
            work.wait()
        return work

    def do_compute(self, action):
        data = torch.ones(4, device="cuda")
        self.side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.side):
            data.mul_(2)
        self.pending[action["buffer"]] = (self.side.record_event(), data)

    def do_wait(self, action):
        work, data = self.pending.pop(action["buffer"], (None, None))
        if work is None:
            return
        if action["twist"] != "unawaited":
            work.wait()
        data.div_(2)

    def do_synchronize(self, _):
        torch.cuda.synchronize()

    def do_finish(self, _):
        torch.cuda.synchronize()
        dist.destroy_process_group()

    def do_raise(self, action):
        if not self.has_ddp:  # which raises by itself
            raise RuntimeError("the step failed")

    def do_exit(self, action):
        sys.exit(3 if action["twist"] == "failing_status" else 0)

    def do_die(self, action):
        os.kill(os.getpid(), signal.SIGSEGV if action["twist"] == "segfault" else signal.SIGKILL)

    def do_stall(self, _):
        time.sleep(3600)

    def ddp_wrap(self, action):
        model = Model(self.listing["layers"], action["twist"]).cuda()
        self.model = nn.parallel.DistributedDataParallel(
            model, process_group=self.groups[action["axis"]]
        )
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def ddp_backward_end(self, _):
        self.losses.pop().backward()

    # A pipeline runs several forward passes before a backward pass, which DDP does not allow, so
    # the model's passes come in pairs, at the end of each step.
    def ddp_backward_begin(self, _):
        acts = [action["act"] for action in self.ahead]
        skips = "miss_gradients" in acts[: acts.index("update")]
        self.losses.append(self.model(torch.rand(4, WIDTH, device="cuda"), skips))

    def ddp_update(self, _):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def ddp_change_rate(self, _):
        self.optimizer.param_groups[0]["lr"] = 0.5

    def ddp_change_model(self, _):
        self.model.cpu()


def main():
    listing = json.loads(Path(sys.argv[1]).read_text())
    ranks = range(len(listing["actions"]))
    performers = [Performer(listing, rank, "--ddp" in sys.argv) for rank in ranks]
    sys.exit(forked_jobs.run_forked([performer.run for performer in performers]))


main()
