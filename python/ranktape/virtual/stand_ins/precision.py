"""Ops whose half-precision form the CPU refuses, or computes tens of times more slowly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)


def widen(x: Tensor) -> Tensor:
    """To the type that a GPU accumulates in."""
    return x.float() if x.dtype in _HALVES else x


def _in_float(name: str) -> Callable[..., Any]:
    """Computes in float32 and rounds once. Mixed types go through as they are, to be refused."""

    def run(*args: Any, **kwargs: Any) -> Any:
        op = getattr(aten, name).default
        dtype = args[0].dtype
        if dtype not in _HALVES or any(isinstance(x, Tensor) and x.dtype != dtype for x in args):
            return op(*args, **kwargs)
        result = op(*(x.float() if isinstance(x, Tensor) else x for x in args), **kwargs)
        if isinstance(result, Tensor):
            return result.to(dtype)
        return [None if x is None else x.to(dtype) for x in result]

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
# The first two are composites, which on a GPU would go on to choose cuDNN.
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")
_SOFTMAXES = ("_softmax", "_log_softmax")

ON_HOST: dict[str, Callable[..., Any]] = {
    **{f"aten::{name}": _in_float(name) for name in _PRODUCTS + _CONVOLUTIONS},
    **{f"aten::{name}.dtype": _with_out_dtype(name) for name in _PRODUCTS},
    **{f"aten::{name}": _softmax(name) for name in _SOFTMAXES},
    **{
        f"aten::{name}_backward_data": _softmax_backward(f"{name}_backward_data")
        for name in _SOFTMAXES
    },
}
