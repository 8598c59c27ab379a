"""Uses the API from a script, as tests/test_python_api.py expects."""

import os

import torch
import torch.distributed as dist

import ranktape


def gather(rank, step):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    result = torch.empty(2, device="cuda")
    dist.all_gather_into_tensor(result, torch.tensor([rank * step], device="cuda"))
    return result + rank


if __name__ == "__main__" and "RANK" in os.environ:
    print("rank", os.environ["RANK"], "has", gather(int(os.environ["RANK"]), 1.0).tolist())
    dist.destroy_process_group()
elif __name__ == "__main__":
    run = ranktape.sim(gather, 5.0, gpus=2, backend=None).require_pass()
    print([value.tolist() for value in run.values], run.values[0].device)
