"""cuDNN's batch norm, the five steps of SyncBatchNorm, and fused RMSNorm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .outputs import with_outputs
from .precision import widen

aten = torch.ops.aten


def _cudnn_batch_norm(*args: Any) -> tuple[Tensor, ...]:
    reserve = torch.empty(0, dtype=torch.uint8, device="cpu")
    return (*aten.native_batch_norm.default(*args), reserve)


def _cudnn_batch_norm_backward(
    x: Tensor,
    grad: Tensor,
    weight: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    _reserve: Tensor,
) -> Any:
    return aten.native_batch_norm_backward.default(
        grad, x, weight, running_mean, running_var, mean, invstd, True, eps, [True] * 3
    )


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def _scale(x: Tensor, invstd: Tensor, weight: Tensor | None) -> Tensor:
    return x * _along_channels(invstd if weight is None else invstd * weight, x)


def _local_statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(widen(x), _all_but_channels(x), correction=0)
    return mean, torch.rsqrt(variance + eps)


def _combine_statistics(
    _x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """One row a rank. The variance is that within ranks plus that between them."""
    counts = counts.to(means.dtype)
    total = counts.sum()
    mean = counts @ means / total
    within = torch.where(counts[:, None] > 0, invstds**-2 - eps, 0)
    squares = counts @ (within + (means - mean) ** 2)
    for running, latest in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * latest)
    return mean, torch.rsqrt(squares / total + eps)


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, _eps: float
) -> Tensor:
    result = _scale(x - _along_channels(mean, x), invstd, weight)
    if bias is not None:
        result += _along_channels(bias, x)
    return result.to(x.dtype)


def _local_gradient_sums(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *_wanted: bool
) -> tuple[Tensor, ...]:
    dims = _all_but_channels(x)
    grad_sum = widen(grad).sum(dims)
    centred_sum = (grad * (x - _along_channels(mean, x))).sum(dims)
    dtype = grad_sum.dtype if weight is None else weight.dtype
    return grad_sum, centred_sum, (centred_sum * invstd).to(dtype), grad_sum.to(dtype)


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    grad_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    through_mean = _along_channels(grad_sum / total, x)
    slope = _along_channels(centred_sum / total * invstd**2, x)
    through_variance = (x - _along_channels(mean, x)) * slope
    return _scale(grad - through_mean - through_variance, invstd, weight).to(x.dtype)


def _rms_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: list[int],
    rstd: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    dims = list(range(-len(shape), 0))
    grad, normalized = widen(grad), x * rstd
    grad_x = grad_weight = None
    if wanted[0]:
        scaled = grad if weight is None else grad * weight
        along = (scaled * normalized).mean(dims, keepdim=True)
        grad_x = ((scaled - normalized * along) * rstd).to(x.dtype)
    if wanted[1] and weight is not None:
        grad_weight = (grad * normalized).sum_to_size(shape).to(weight.dtype)
    return grad_x, grad_weight


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::cudnn_batch_norm": _cudnn_batch_norm,
    "aten::cudnn_batch_norm_backward": _cudnn_batch_norm_backward,
    "aten::batch_norm_stats": _local_statistics,
    "aten::batch_norm_gather_stats_with_counts": _combine_statistics,
    "aten::batch_norm_elemt": _normalize,
    "aten::batch_norm_elemt.out": with_outputs(_normalize, "out"),
    "aten::batch_norm_backward_reduce": _local_gradient_sums,
    "aten::batch_norm_backward_elemt": _input_gradient,
    "aten::_fused_rms_norm_backward": _rms_norm_backward,
}
