"""Ops whose half-precision form the CPU refuses, or computes tens of times more slowly."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .outputs import store, with_outputs

aten = torch.ops.aten
_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
_REFUSALS = tuple(f"not implemented for '{name}'" for name in ("Half", "BFloat16", "ComplexHalf"))


def widen(x: Tensor) -> Tensor:
    """To the type that a GPU accumulates in."""
    return x.to(_WIDER[x.dtype]) if x.dtype in _WIDER else x


def is_refusal(error: Exception) -> bool:
    """Whether a CPU kernel says that it has no half-precision form."""
    return any(refusal in str(error) for refusal in _REFUSALS)


def run_in_float(
    op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], written: Sequence[Tensor]
) -> Any:
    """Computes in float32 and rounds once, also into the operands that the op writes."""
    wide: dict[int, Tensor] = {}
    halves: list[torch.dtype] = []

    def up(value: Any) -> Any:
        if isinstance(value, list):
            return [up(item) for item in value]
        if isinstance(value, torch.dtype) and value in _WIDER:
            halves.insert(0, value)
            return _WIDER[value]
        if isinstance(value, Tensor) and value.dtype in _WIDER:
            halves.append(value.dtype)
            return wide.setdefault(id(value), widen(value))
        return value

    def down(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [down(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        for tensor in written:
            if value is wide.get(id(tensor), tensor):
                return tensor
        if value.dtype == torch.float32:
            return value.to(halves[0].to_real())
        # There is no complex bfloat16.
        is_narrowed = value.dtype == torch.complex64 and halves[0] != torch.bfloat16
        return value.to(torch.complex32) if is_narrowed else value

    result = op(*map(up, args), **{name: up(value) for name, value in kwargs.items()})
    for tensor in written:
        if (computed := wide.get(id(tensor))) is not None:
            store(tensor, computed)
    return down(result)


def _in_float(name: str) -> Callable[..., Any]:
    """Mixed types go through as they are, to be refused."""
    packet, _, overload = name.partition(".")

    def run(*args: Any, **kwargs: Any) -> Any:
        op = getattr(getattr(aten, packet), overload or "default")
        dtype, operands = args[0].dtype, (*args, *kwargs.values())
        if dtype not in _WIDER or any(isinstance(x, Tensor) and x.dtype != dtype for x in operands):
            return op(*args, **kwargs)
        written = [kwargs["out"]] if "out" in kwargs else args[:1] if packet.endswith("_") else ()
        return run_in_float(op, args, kwargs, written)

    return run


def _with_out_dtype(name: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        *operands, dtype = args
        return getattr(aten, name).default(*map(widen, operands), **kwargs).to(dtype)

    return run


def _softmax(name: str) -> Callable[..., Any]:
    def run(x: Tensor, dim: int, half_to_float: bool) -> Any:
        return getattr(aten, name).default(x.float() if half_to_float else x, dim, False)

    return run


def _softmax_backward(name: str) -> Callable[..., Any]:
    def run(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
        return getattr(aten, name).default(grad, output, dim, grad.dtype).to(input_dtype)

    return run


_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_OTHER_PRODUCTS = ("addbmm", "addmv", "_addmm_activation", "dot", "vdot")
_IN_PLACE_PRODUCTS = ("addmm_", "baddbmm_", "addbmm_", "addmv_")
_OUT_PRODUCTS = tuple(f"{name}.out" for name in (*_PRODUCTS, "addbmm", "addmv"))
# The first two are composites, which on a GPU would go on to choose cuDNN.
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")
_TRANSFORMS = ("_fft_r2c", "_fft_c2r", "_fft_c2c")
_SOFTMAXES = ("_softmax", "_log_softmax")

ON_HOST: dict[str, Callable[..., Any]] = {
    **{f"aten::{name}.dtype": _with_out_dtype(name) for name in _PRODUCTS},
    **{f"aten::{name}.dtype_out": with_outputs(_with_out_dtype(name), "out") for name in _PRODUCTS},
    **{
        f"aten::{name}_backward_data": _softmax_backward(f"{name}_backward_data")
        for name in _SOFTMAXES
    },
}

FOR_HALVES: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": _in_float(name)
        for names in (_PRODUCTS, _OTHER_PRODUCTS, _IN_PLACE_PRODUCTS, _OUT_PRODUCTS)
        for name in names
    },
    **{f"aten::{name}": _in_float(name) for name in _CONVOLUTIONS + _TRANSFORMS},
    **{f"aten::{name}": _softmax(name) for name in _SOFTMAXES},
}
