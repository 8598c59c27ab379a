"""A PyTorch without CUDA cannot see virtual GPUs. The job gets that advice, and no traceback."""

import os
import re
import sys
from pathlib import Path
from types import TracebackType

import torch

_TOLD = "RANKTAPE_TOLD_CPU_ONLY"
# How such a build refuses a device, a CUDA function and the NCCL backend.
_REFUSAL = re.compile(
    r"not compiled with CUDA|not linked with support for cuda|has no attribute '_cuda_"
    r"|doesn't have NCCL built in|with arguments from the 'CUDA' backend|dummy base class"
)


def install() -> None:
    """The job goes on, since one on gloo needs no GPU. Its child processes stay silent."""
    advice = (
        f"PyTorch {torch.__version__} was built without CUDA and cannot see the virtual GPUs; "
        "install its ordinary CUDA wheel, which needs no GPU: pip install --force-reinstall torch"
    )
    if _TOLD not in os.environ:
        os.environ[_TOLD] = "1"
        sys.stderr.write(f"ranktape: {advice}\n")
    if "RANKTAPE_OBSTACLE" not in os.environ:
        return
    obstacle = Path(os.environ["RANKTAPE_OBSTACLE"])  # the launcher prints it in place of a report
    earlier_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        if _REFUSAL.search(str(error)):
            with obstacle.open("a") as file:
                file.write(f"{advice}\n")
        elif not (kind.__name__ == "ChildFailedError" and obstacle.exists()):  # torchrun's echo
            earlier_hook(kind, error, at)

    sys.excepthook = hook
