"""The fused attention ops.

They are implemented, and `scaled_dot_product_attention` is not rewritten, because DTensor has
sharding rules for exactly these. Tensors are (batch, heads, sequence, features).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .attention_math import Attention, draw_seed, laid_out_like, padded_rows, saved


def _heads_inside(x: Tensor) -> Tensor:
    """The memory order of the efficient kernels, on which models rely when they call `view`."""
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    _return_debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: torch.Generator,
) -> tuple[Any, ...]:
    seed = draw_seed(generator)
    attention = Attention(query, key, value, None, dropout_p, is_causal, scale, seed, True)
    output, logsumexp = attention.forward()
    lengths = None, None, query.size(2), key.size(2)
    state = saved([seed, 0], torch.uint64), saved(0, torch.uint64)
    return laid_out_like(query, output), logsumexp, *lengths, *state, query.new_empty(0)


def _flash_backward(*args: Any, scale: float | None = None, **_: Any) -> list[Tensor]:
    grad, query, key, value, output, logsumexp, *_lengths, dropout_p, is_causal, state, _unused = (
        args
    )
    seed = state.tolist()[0] if dropout_p else 0
    attention = Attention(query, key, value, None, dropout_p, is_causal, scale, seed, True)
    return attention.backward(grad, output, logsumexp)


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    generator: torch.Generator,
) -> tuple[Tensor, ...]:
    seed = draw_seed(generator)
    attention = Attention(query, key, value, bias, dropout_p, is_causal, scale, seed)
    output, logsumexp = attention.forward()
    return _heads_inside(output), padded_rows(logsumexp, wants_logsumexp), saved(seed), saved(0)


def _efficient_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    _offset: Tensor,
    dropout_p: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **_: Any,
) -> list[Tensor | None]:
    attention = Attention(query, key, value, bias, dropout_p, is_causal, scale, int(seed))
    grads = attention.backward(grad, output, logsumexp, wants_bias=wanted[3])
    return [*map(_heads_inside, grads[:3]), grads[3] if wanted[3] else None]


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _wants_logsumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    _return_debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: torch.Generator,
) -> tuple[Any, ...]:
    seed = draw_seed(generator)
    attention = Attention(query, key, value, bias, dropout_p, is_causal, scale, seed)
    output, logsumexp = attention.forward()
    lengths = None, None, query.size(2), key.size(2)
    state = saved(seed), saved(0)
    return laid_out_like(query, output), logsumexp[..., None], *lengths, *state, None


def _cudnn_backward(*args: Any, scale: float | None = None, **_: Any) -> list[Tensor]:
    grad, query, key, value, output, logsumexp, seed, _offset, bias = args[:9]
    dropout_p, is_causal = args[-2:]
    attention = Attention(query, key, value, bias, dropout_p, is_causal, scale, int(seed))
    return attention.backward(grad, output, logsumexp)


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::_scaled_dot_product_flash_attention": _flash,
    "aten::_scaled_dot_product_flash_attention_backward": _flash_backward,
    "aten::_scaled_dot_product_efficient_attention": _efficient,
    "aten::_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "aten::_scaled_dot_product_cudnn_attention": _cudnn,
    "aten::_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}
