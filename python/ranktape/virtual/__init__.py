"""Makes PyTorch compute on virtual GPUs, by running its CPU kernels over their memory."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from . import cpu_only, defaults


def install() -> None:
    """Call once, right after `import torch`. It does not start CUDA."""
    if torch.version.cuda is None:
        cpu_only.install()
        return
    if not hasattr(torch._C, "_dispatch_get_computed_kernel_for_dispatch_key"):
        raise RuntimeError(
            f"ranktape: PyTorch {torch.__version__} is too old for virtual GPUs; use 2.10 or later"
        )
    if "RANKTAPE_HOSTILE" in os.environ:
        # Not at once: torchrun may be starting a native program, and a job on gloo needs no GPU.
        torch.cuda._lazy_call(_refuse_hostile_gpus)  # type: ignore[no-untyped-call]
        return
    from . import registration

    defaults.quieten_watchdog()
    defaults.avoid_expandable_segments()
    defaults.avoid_nested_tensors()
    defaults.avoid_inductor()
    defaults.avoid_splits_among_members_alone()
    registration.redirect_cuda_ops()


def run_on_host(op: str, function: Callable[..., Any] | None = None) -> None:
    """Makes an op such as "torchvision::nms" run on virtual GPUs, and does nothing elsewhere.

    `function` gets the op's arguments, with CPU tensors over the GPU's memory. Without one, the
    op's own CPU kernel does.
    """
    if registration := sys.modules.get(f"{__name__}.registration"):
        registration.redirect_op(op, function)


def _refuse_hostile_gpus() -> None:
    raise RuntimeError(
        "ranktape: PyTorch cannot use the GPUs of `sim --hostile`: its ops run on the host, where "
        "their pointers would fault. Leave out --hostile, which is for native programs."
    )
