"""Dropout, and small ops that the CPU lacks or for which PyTorch would choose cuDNN."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_BILINEAR_ZEROS_ALIGNED = (0, 0, True)  # the only sampling that cuDNN is given


def _dropout(
    x: Tensor, p: float, train: bool | None, *, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The CPU kernel would draw from the CPU's generator, which other threads use."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _grid_sampler(x: Tensor, grid: Tensor) -> Any:
    return aten.grid_sampler_2d(x, grid, *_BILINEAR_ZEROS_ALIGNED)


def _grid_sampler_backward(x: Tensor, grid: Tensor, grad: Tensor) -> Any:
    return aten.grid_sampler_2d_backward(grad, x, grid, *_BILINEAR_ZEROS_ALIGNED, [True, True])


def _histogram(x: Tensor, *args: Any) -> Any:
    """Mixtures of experts count integers with it, which the CPU refuses."""
    return aten.histc(x if x.is_floating_point() else x.double(), *args).to(x.dtype)


def _decline(*_: Any) -> bool:
    return False


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::native_dropout": _dropout,
    "aten::histc": _histogram,
    "aten::cudnn_grid_sampler": _grid_sampler,
    "aten::cudnn_grid_sampler_backward": _grid_sampler_backward,
}

ABOVE_AUTOGRAD: dict[str, Callable[..., Any]] = {
    "aten::_use_cudnn_ctc_loss": _decline,
    "aten::_use_cudnn_ctc_loss.Tensor": _decline,
}
