"""Chooses the ops to redirect, and registers their kernels with PyTorch's dispatcher."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from . import stand_ins
from .kernel import CopyKernel, HostKernel

# The other namespaces hold collectives, which reach the virtual NCCL by themselves.
_COMPUTE_OPS = ("aten::", "fsdp::", "quantization::", "c10d::check_for_nan")

# These launch no kernel, so PyTorch's own CUDA code and its allocator stay in charge.
_NATIVE_OPS = frozenset(
    f"aten::{name}"
    for name in (
        "_efficientzerotensor",
        "_fused_sdp_choice",
        "_nested_view_from_buffer",
        "_reshape_alias",
        "_use_miopen_ctc_loss",
        "as_strided",
        "empty",
        "empty_strided",
        "is_set_to",
        "record_stream",
        "resize_",
        "set_",
        "unfold",
        "view",
        "view_as_complex",
        "view_as_real",
    )
)

# A registration ends with its library.
_libraries: list[Any] = []


def redirect_cuda_ops() -> None:
    """Registers everything now: C++ can use a GPU before Python starts CUDA, as `barrier` does."""
    _remove_generated_kernels()
    kernels: dict[tuple[str, str], dict[str, Callable[..., Any]]] = defaultdict(dict)

    def add(name: str, key: str, kernel: Callable[..., Any]) -> None:
        kernels[name.partition("::")[0], key][name] = kernel

    known = set(torch._C._dispatch_get_all_op_names())
    for name in _cuda_ops() | (stand_ins.ON_HOST.keys() & known):
        add(name, "CUDA", HostKernel(name, stand_ins.ON_HOST.get(name)))
    add("aten::copy_", "CUDA", CopyKernel("aten::copy_", None))
    for name, rewrite in stand_ins.ABOVE_AUTOGRAD.items():
        add(name, "AutogradCUDA", rewrite)
        add(name, "CUDA", rewrite)
    add("aten::_use_cudnn_rnn_flatten_weight", "CompositeImplicitAutograd", lambda: False)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are being overridden
        for (namespace, key), by_name in kernels.items():
            # torch.library.Library would add bookkeeping for each op, and undo it all at exit.
            library: Any = torch._C._dispatch_library("IMPL", namespace, key)
            for name, kernel in by_name.items():
                library.impl(name, key, kernel, False)
            _libraries.append(library)
    _hide_from_dynamo(HostKernel.__call__, CopyKernel.__call__)


def _cuda_ops() -> set[str]:
    return {
        name
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
        if name.startswith(_COMPUTE_OPS) and name.partition(".")[0] not in _NATIVE_OPS
    }


def _remove_generated_kernels() -> None:
    """Newer PyTorch puts kernels in Triton and CuteDSL in front of some of its own."""
    registry = sys.modules.get("torch._native.registry")
    if registry is not None:
        registry.deregister_op_overrides(disable_dispatch_keys="CUDA")


def _hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Around a graph break, torch.compile would otherwise try to compile the kernels themselves."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, skip)
