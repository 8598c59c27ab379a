"""Chooses the ops to redirect, and registers their kernels with PyTorch's dispatcher."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from . import kernel, runtime, stand_ins
from .kernel import CopyKernel, HostKernel, find_op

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

# Composites that launch a kernel themselves.
_LAUNCHING_COMPOSITES = frozenset(
    f"aten::{name}"
    for name in ("conj_physical_", "ldexp.Tensor", "ldexp.out", "ldexp_", "mode.values")
)

# No tensor has this key, so the piece in C++ can find the stand-ins there.
_STAND_IN_KEY = "PrivateUse3"

# A registration ends with its library.
_libraries: dict[tuple[str, str], Any] = {}
_kernels: dict[str, HostKernel] = {}


def redirect_cuda_ops() -> None:
    """Registers everything now: C++ can use a GPU before Python starts CUDA, as `barrier` does."""
    _remove_generated_kernels()
    on_host = stand_ins.ON_HOST | stand_ins.FOR_HALVES
    names = _cuda_ops() | (on_host.keys() & set(torch._C._dispatch_get_all_op_names()))
    # Before any registration, since each keeps the kernel that it replaces.
    for name in names - stand_ins.ABOVE_AUTOGRAD.keys():
        _kernels[name] = HostKernel(name, on_host.get(name))
    _kernels["aten::copy_"] = CopyKernel("aten::copy_", None)

    piece = kernel.piece = native.load("virtual")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are being overridden
        for name, in_python in _kernels.items():
            _register(name, "CUDA", in_python)
        for name, rewrite in stand_ins.ABOVE_AUTOGRAD.items():
            _register(name, "AutogradCUDA", rewrite)
            _register(name, "CUDA", rewrite)
        _register("aten::_use_cudnn_rnn_flatten_weight", "CompositeImplicitAutograd", lambda: False)
    if piece is not None:
        piece.start(runtime, _route_of, _STAND_IN_KEY)
        for name, in_python in _kernels.items():
            if name in on_host:
                _register(name, _STAND_IN_KEY, in_python.run_lowered)
            piece.add_kernel(*name.partition(".")[::2])
    _hide_from_dynamo(HostKernel.__call__, CopyKernel.__call__, HostKernel.run_lowered, _route_of)
    _hide_from_dynamo(runtime.note_wait, runtime.halt_if_looking_ahead)


def redirect_op(name: str, stand_in: Callable[..., Any] | None) -> None:
    """One of the job's choice. It stays in Python."""
    try:
        find_op(name)
    except AttributeError:
        raise ValueError(
            f"ranktape: PyTorch knows no op {name!r}; write it as 'namespace::name' or "
            "'namespace::name.overload', after importing the library that defines it"
        ) from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _register(name, "CUDA", HostKernel(name, stand_in))


def _register(name: str, key: str, function: Callable[..., Any]) -> None:
    namespace = name.partition("::")[0]
    if (namespace, key) not in _libraries:
        # torch.library.Library would add bookkeeping for each op, and undo it all at exit.
        _libraries[namespace, key] = torch._C._dispatch_library("IMPL", namespace, key)
    _libraries[namespace, key].impl(name, key, function, False)


def _route_of(name: str) -> int:
    return int(_kernels[name].route())


def _cuda_ops() -> set[str]:
    registered_at = torch._C._dispatch_get_registrations_for_dispatch_key
    # In some releases they are made of other ops, and have no derivative of their own.
    composites = _LAUNCHING_COMPOSITES.intersection(registered_at("CompositeExplicitAutograd"))
    return {
        name
        for name in (*registered_at("CUDA"), *composites)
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
