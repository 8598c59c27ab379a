"""PyTorch settings that suit virtual GPUs."""

import os
import re

import torch

_DUMP_REQUESTS = (
    "TORCH_NCCL_DUMP_ON_TIMEOUT",
    "TORCH_FR_DUMP_TEMP_FILE",
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
)


def quieten_watchdog() -> None:
    """After an error, NCCL's watchdog would dump into ~/.cache and wait a minute for its peers."""
    if not any(name in os.environ for name in _DUMP_REQUESTS):
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = "0"
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100")


def avoid_expandable_segments() -> None:
    """They need the driver's virtual memory calls, and change nothing but fragmentation."""

    def apply() -> None:
        given = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
        settings, count = re.subn(r"(expandable_segments\s*:\s*)True", r"\1False", given or "")
        if count:
            torch._C._accelerator_setAllocatorSettings(settings)

    # Scripts often set the variable after their imports, so look when CUDA starts.
    torch.cuda._lazy_call(apply)  # type: ignore[no-untyped-call]
