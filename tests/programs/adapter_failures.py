"""Child processes end with exceptions in every way. RANK tells them apart; the parent has none."""

import contextlib
import datetime
import multiprocessing
import os
import signal
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.elastic.multiprocessing.errors import record


def wrong_shape(_):
    os.environ["RANK"] = "10"
    net = nn.Sequential(nn.Identity(), nn.Sequential(nn.Conv2d(3, 8, 1)))
    model = nn.DataParallel(net)
    model(torch.ones(2, 5, 4, 4))


def plain_process():
    os.environ["RANK"] = "11"
    nn.LSTM(6, 2)(torch.ones(3, 1, 7))


def interrupted():
    os.environ["RANK"] = "12"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)


def exits():
    os.environ["RANK"] = "13"
    sys.exit(3)


def not_a_rank():
    raise ValueError("no tape")


def lost_peer(rank, path):
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=2)
    dist.barrier()
    if rank == 1:
        os._exit(0)
    dist.all_reduce(torch.ones(1))


def alone_at_rendezvous():
    address = "tcp://127.0.0.1:0?rank=0&world_size=5"
    dist.init_process_group("gloo", init_method=address, timeout=datetime.timedelta(seconds=1))


def survives_signals():
    def expire(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    values = torch.ones(1)
    for attempt in range(100):
        with contextlib.suppress(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 0.00001)
            for _ in range(1000):
                dist.all_reduce(values)
            signal.setitimer(signal.ITIMER_REAL, 0)
    dist.barrier()


class BadData(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise KeyError("sample")


def bad_loader():
    os.environ["RANK"] = "14"
    next(iter(torch.utils.data.DataLoader(BadData(), num_workers=1)))


@record
def own_hook():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    sys.excepthook = lambda *_: print("the job's hook ran")
    raise ValueError("bad\0\udc80 é")


def broken_adapter():
    sys.modules["ranktape.adapter.stacks"].current_stack = None
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    total = torch.ones(1)
    dist.all_reduce(total)
    print("the job went on with", total.item(), flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        entries = [plain_process, interrupted, exits, not_a_rank, alone_at_rendezvous, bad_loader]
        children = [fork.Process(target=entry) for entry in entries]
        children += [fork.Process(target=survives_signals)]
        children += [fork.Process(target=lost_peer, args=(r, f"{folder}/store")) for r in (0, 1)]
        for child in children:
            child.start()
        for child in children:
            child.join()
    with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
        torch.multiprocessing.spawn(wrong_shape)


if __name__ == "__main__":
    modes = {"own-hook": own_hook, "broken-adapter": broken_adapter}
    (modes[sys.argv[1]] if sys.argv[1:] else main)()
