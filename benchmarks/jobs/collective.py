"""One rank. For each count on its input, it times so many all_reduces of one element."""

import json
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist

DEPTH = 40  # frames, as under a training framework
HAS_GPUS = "RANKTAPE_GPUS" in os.environ


def time_calls(value: torch.Tensor, calls: int, depth: int) -> dict[str, float]:
    if depth:
        return time_calls(value, calls, depth - 1)
    thread, process = time.thread_time(), time.process_time()
    for _ in range(calls):
        dist.all_reduce(value)
    thread, process = time.thread_time() - thread, time.process_time() - process
    if HAS_GPUS:
        torch.cuda.synchronize()
    return {"thread": thread / calls, "process": process / calls}


def has_flight_stacks() -> bool:
    c10d = torch._C._distributed_c10d
    if not HAS_GPUS:
        dumps = [c10d._dump_fr_trace()]
    else:  # which of the two holds NCCL's calls depends on the backend's generation
        dumps = [c10d._dump_nccl_trace(), c10d._dump_fr_trace(backend="nccl2")]
    entries = [entry for dump in dumps for entry in pickle.loads(dump).get("entries", ())]
    return any(len(entry["frames"]) > DEPTH for entry in entries)


def main() -> None:
    backend = "nccl" if HAS_GPUS else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    value = torch.ones(1, device="cuda" if HAS_GPUS else "cpu")
    time_calls(value, 1, DEPTH)
    assert has_flight_stacks() == (os.environ["TORCH_FR_BUFFER_SIZE"] != "0")
    for line in sys.stdin:
        print(json.dumps(time_calls(value, int(line), DEPTH)), flush=True)
    dist.destroy_process_group()


main()
