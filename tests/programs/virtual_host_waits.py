"""Runs each argument as a statement, with a device synchronisation before and after it."""

import sys

import torch

names = {"torch": torch, "x": torch.ones(4, device="cuda"), "host": torch.ones(4).pin_memory()}
torch.cuda.synchronize()
for statement in sys.argv[1:]:
    exec(statement, names)
    torch.cuda.synchronize()
