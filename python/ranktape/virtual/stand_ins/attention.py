"""The fused attention ops.

They are implemented, and `scaled_dot_product_attention` is not rewritten, because DTensor has
sharding rules for exactly these. Tensors are (batch, heads, sequence, features).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .precision import widen

_EFFICIENT_ROW_ALIGNMENT = 32


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout_p: float
    is_causal: bool
    scale: float | None
    seed: int
    # Where sequences differ in length, flash attention aligns their ends, the others their starts.
    aligns_ends: bool = False

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and each row's log-sum-exp."""
        scores = self._scores()
        logsumexp = scores.logsumexp(-1).nan_to_num(nan=math.nan, neginf=0)  # rows all masked
        weights = torch.exp(scores - logsumexp[..., None]) * self._dropout(scores)
        return (weights @ self._per_query_head(self.value)).to(self.query.dtype), logsumexp

    def backward(self, grad: Tensor, output: Tensor, logsumexp: Tensor) -> list[Tensor]:
        """The gradients of query, key, value and scores."""
        grad, scores = widen(grad), self._scores()
        rows = logsumexp.flatten(2)[..., : scores.size(-2), None]
        weights, dropout = torch.exp(scores - rows), self._dropout(scores)
        grad_weights = grad @ self._per_query_head(self.value).mT * dropout
        grad_scores = weights * (grad_weights - (grad * output).sum(-1, keepdim=True))
        grad_query = grad_scores @ self._per_query_head(self.key) * self._factor()
        grad_key = grad_scores.mT @ widen(self.query) * self._factor()
        grad_value = (weights * dropout).mT @ grad
        return [
            _laid_out_like(self.query, grad_query),
            _laid_out_like(self.key, self._per_key_head(grad_key)),
            _laid_out_like(self.value, self._per_key_head(grad_value)),
            grad_scores.to(self.query.dtype),
        ]

    def _factor(self) -> float:
        return 1 / math.sqrt(self.query.size(-1)) if self.scale is None else self.scale

    def _per_query_head(self, x: Tensor) -> Tensor:
        return widen(x).repeat_interleave(self.query.size(1) // x.size(1), dim=1)

    def _per_key_head(self, x: Tensor) -> Tensor:
        return x.reshape(x.size(0), self.key.size(1), -1, *x.shape[2:]).sum(2)

    def _scores(self) -> Tensor:
        scores = widen(self.query) @ self._per_query_head(self.key).mT * self._factor()
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            rows, columns = scores.shape[-2:]
            first_hidden = 1 + (columns - rows if self.aligns_ends else 0)
            hidden = scores.new_ones(rows, columns, dtype=torch.bool).triu(first_hidden)
            scores.masked_fill_(hidden, -math.inf)
        return scores

    def _dropout(self, scores: Tensor) -> Tensor | float:
        if self.dropout_p == 0:
            return 1.0
        if self.dropout_p == 1:
            return 0.0
        generator = torch.Generator().manual_seed(self.seed)
        kept = scores.new_empty(scores.shape).bernoulli_(1 - self.dropout_p, generator=generator)
        return kept / (1 - self.dropout_p)


def _laid_out_like(model: Tensor, x: Tensor) -> Tensor:
    return torch.empty_like(model).copy_(x) if x.shape == model.shape else x


def _heads_inside(x: Tensor) -> Tensor:
    """The memory order of the efficient kernels, on which models rely when they call `view`."""
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def _draw_seed(generator: torch.Generator) -> int:
    return generator.initial_seed() % 2**63


def _saved(values: int | list[int], dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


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
    seed = _draw_seed(generator)
    attention = _Attention(query, key, value, None, dropout_p, is_causal, scale, seed, True)
    output, logsumexp = attention.forward()
    lengths = None, None, query.size(2), key.size(2)
    state = _saved([seed, 0], torch.uint64), _saved(0, torch.uint64)
    return _laid_out_like(query, output), logsumexp, *lengths, *state, query.new_empty(0)


def _flash_backward(*args: Any, scale: float | None = None, **_: Any) -> list[Tensor]:
    grad, query, key, value, output, logsumexp, *_lengths, dropout_p, is_causal, state, _unused = (
        args
    )
    seed = state.tolist()[0] if dropout_p else 0
    attention = _Attention(query, key, value, None, dropout_p, is_causal, scale, seed, True)
    return attention.backward(grad, output, logsumexp)[:3]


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
    seed = _draw_seed(generator)
    attention = _Attention(query, key, value, bias, dropout_p, is_causal, scale, seed)
    output, logsumexp = attention.forward()
    padding = -query.size(2) % _EFFICIENT_ROW_ALIGNMENT if wants_logsumexp else -query.size(2)
    logsumexp = torch.constant_pad_nd(logsumexp, (0, padding), math.inf)
    return _heads_inside(output), logsumexp, _saved(seed), _saved(0)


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
    attention = _Attention(query, key, value, bias, dropout_p, is_causal, scale, int(seed))
    *grads, grad_bias = attention.backward(grad, output, logsumexp)
    return [*map(_heads_inside, grads), grad_bias if wanted[3] else None]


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
    seed = _draw_seed(generator)
    attention = _Attention(query, key, value, bias, dropout_p, is_causal, scale, seed)
    output, logsumexp = attention.forward()
    lengths = None, None, query.size(2), key.size(2)
    state = _saved(seed), _saved(0)
    return _laid_out_like(query, output), logsumexp[..., None], *lengths, *state, None


def _cudnn_backward(*args: Any, scale: float | None = None, **_: Any) -> list[Tensor]:
    grad, query, key, value, output, logsumexp, seed, _offset, bias = args[:9]
    dropout_p, is_causal = args[-2:]
    attention = _Attention(query, key, value, bias, dropout_p, is_causal, scale, int(seed))
    return attention.backward(grad, output, logsumexp)[:3]


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::_scaled_dot_product_flash_attention": _flash,
    "aten::_scaled_dot_product_flash_attention_backward": _flash_backward,
    "aten::_scaled_dot_product_efficient_attention": _efficient,
    "aten::_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "aten::_scaled_dot_product_cudnn_attention": _cudnn,
    "aten::_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}
