"""LU factoring without pivots, which only PyTorch's CUDA kernels offer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .outputs import with_outputs

aten = torch.ops.aten


def _eliminate(matrix: Tensor) -> Tensor:
    """L below the diagonal, and U on and above it."""
    packed = matrix.mT.clone(memory_format=torch.contiguous_format).mT
    for step in range(min(matrix.shape[-2:])):
        pivot = packed[..., step, step, None]
        column = packed[..., step + 1 :, step].div_(torch.where(pivot == 0, 1, pivot))
        row = packed[..., step, step + 1 :]
        packed[..., step + 1 :, step + 1 :] -= column[..., :, None] * row[..., None, :]
    return packed


def _factor(matrix: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if pivot or matrix.dim() < 2:
        return aten.linalg_lu_factor_ex.default(matrix, check_errors=check_errors)
    packed = _eliminate(matrix)
    is_zero = packed.diagonal(0, -2, -1) == 0
    places = torch.arange(1, is_zero.size(-1) + 1, dtype=torch.int32).expand(is_zero.shape)
    first_zero = (places * (is_zero & (is_zero.cumsum(-1) == 1))).sum(-1, dtype=torch.int32)
    if check_errors and first_zero.any():
        raise RuntimeError("torch.linalg.lu_factor_ex: U has a zero on its diagonal")
    return packed, places.contiguous(), first_zero


def _decompose(matrix: Tensor, *, pivot: bool = True) -> Any:
    if pivot or matrix.dim() < 2:
        return aten.linalg_lu.default(matrix)
    packed, pivots, _ = _factor(matrix, pivot=False)
    return torch.lu_unpack(packed, pivots, unpack_pivots=False)


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::linalg_lu_factor_ex": _factor,
    "aten::linalg_lu_factor_ex.out": with_outputs(_factor, "LU", "pivots", "info"),
    "aten::linalg_lu": _decompose,
    "aten::linalg_lu.out": with_outputs(_decompose, "P", "L", "U"),
}
