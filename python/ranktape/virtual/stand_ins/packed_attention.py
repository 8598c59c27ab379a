"""The attention ops below SDPA's, which `varlen_attn` and `causal_lower_right` call directly.

Tensors are (batch, sequence, heads, features). Packed sequences lie end to end, with no batch.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .attention_math import Attention, draw_seed, padded_rows, saved

_ALIGNS_ENDS = 2  # of the efficient kernel's mask types: none, starts aligned, ends aligned


@dataclass
class _Sequences:
    """Flash attention over a batch, or over each of the packed sequences."""

    operands: tuple[Tensor, ...]  # query, key and value
    starts: tuple[Tensor | None, Tensor | None]  # of the queries, and of the keys
    dropout_p: float
    is_causal: bool
    seed: int
    options: dict[str, Any]

    def forward(self) -> tuple[Tensor, Tensor]:
        query, _, value = map(self.heads_first, self.operands)
        output = self.operands[0].new_zeros(*self.operands[0].shape[:-1], value.size(3))
        logsumexp = query.new_zeros(query.shape[:3], dtype=torch.float32)
        for rows, _columns, attention in self._parts():
            self.heads_first(output)[:, :, rows], logsumexp[:, :, rows] = attention.forward()
        return output, logsumexp if output.dim() == 4 else logsumexp[0]

    def backward(self, grad: Tensor, output: Tensor, logsumexp: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(x) for x in self.operands]
        batch = slice(None) if output.dim() == 4 else None
        grad, output = self.heads_first(grad), self.heads_first(output)
        for rows, columns, attention in self._parts():
            if (grad_logsumexp := self.options.get("grad_logsumexp")) is not None:
                attention.grad_logsumexp = grad_logsumexp[batch][:, :, rows]
            given = grad[:, :, rows], output[:, :, rows], logsumexp[batch][:, :, rows]
            parts = attention.backward(*given)
            for whole, part, stretch in zip(grads, parts, (rows, columns, columns), strict=True):
                self.heads_first(whole)[:, :, stretch] = part
        return grads

    @staticmethod
    def heads_first(x: Tensor) -> Tensor:
        return (x if x.dim() == 4 else x[None]).transpose(1, 2)

    def _parts(self) -> Iterator[tuple[slice, slice, Attention]]:
        query, key, value = map(self.heads_first, self.operands)
        stretches = map(_stretches, self.starts)
        for number, (rows, columns) in enumerate(zip(*stretches, strict=True)):
            operands = query[:, :, rows], key[:, :, columns], value[:, :, columns]
            window = self._window(operands[0].size(2), operands[1].size(2))
            settings = self.dropout_p, self.is_causal, self.options.get("scale"), self.seed + number
            arguments = *operands, window, *settings
            yield rows, columns, Attention(*arguments, aligns_ends=True)

    def _window(self, rows: int, columns: int) -> Tensor | None:
        """A bias that hides what lies too far from the diagonal. A negative size is no limit."""
        sizes = (self.options.get(f"window_size_{side}") for side in ("left", "right"))
        left, right = (math.inf if size is None or size < 0 else size for size in sizes)
        if left == right == math.inf:
            return None
        ahead = torch.arange(columns) - torch.arange(columns - rows, columns)[:, None]
        return torch.where((ahead < -left) | (ahead > right), -math.inf, 0.0).float()


def _stretches(starts: Tensor | None) -> list[slice]:
    if starts is None:
        return [slice(None)]
    return [slice(*ends) for ends in itertools.pairwise(starts.tolist())]


def _refuse(op: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    for name, value in options.items():
        if value is not None and name not in known:
            raise NotImplementedError(
                f"ranktape's virtual GPUs cannot run aten::{op} with {name}. "
                "Use scaled_dot_product_attention with a mask"
            )


_FLASH_OPTIONS = ("scale", "window_size_left", "window_size_right", "num_splits", "grad_logsumexp")
_EFFICIENT_OPTIONS = ("scale", "num_splits_key", "shared_storage_dqdkdv")


def _flash(*args: Any, generator: torch.Generator, **options: Any) -> tuple[Tensor, ...]:
    _refuse("_flash_attention_forward", options, _FLASH_OPTIONS)
    dropout_p, is_causal, seed = args[7], args[8], draw_seed(generator)
    results = _Sequences(args[:3], args[3:5], dropout_p, is_causal, seed, options).forward()
    return *results, saved([seed, 0], torch.uint64), saved(0, torch.uint64), args[0].new_empty(0)


def _flash_backward(*args: Any, **options: Any) -> list[Tensor]:
    _refuse("_flash_attention_backward", options, _FLASH_OPTIONS)
    dropout_p, is_causal, state = args[10:13]
    seed = state.tolist()[0] if dropout_p else 0
    sequences = _Sequences(args[1:4], args[6:8], dropout_p, is_causal, seed, options)
    return sequences.backward(args[0], *args[4:6])


def _efficient_attention(
    operands: tuple[Any, ...], dropout_p: float, mask_type: int, scale: float | None, seed: int
) -> Attention:
    query, key, value = (x.transpose(1, 2) for x in operands[:3])
    settings = dropout_p, mask_type != 0, scale, seed, mask_type == _ALIGNS_ENDS
    return Attention(query, key, value, operands[3], *settings)


def _efficient(*args: Any, generator: torch.Generator, **options: Any) -> tuple[Any, ...]:
    _refuse(
        "_efficient_attention_forward", {"cu_seqlens_q": args[4], **options}, _EFFICIENT_OPTIONS
    )
    seed, wants_logsumexp = draw_seed(generator), any(args[10:])
    attention = _efficient_attention(args[:4], args[8], args[9], options.get("scale"), seed)
    output, logsumexp = attention.forward()
    results = output.transpose(1, 2).contiguous(), padded_rows(logsumexp, wants_logsumexp)
    return *results, saved(seed), saved(0), args[0].size(1), args[1].size(1)


def _efficient_backward(*args: Any, **options: Any) -> list[Tensor | None]:
    _refuse(
        "_efficient_attention_backward", {"cu_seqlens_q": args[6], **options}, _EFFICIENT_OPTIONS
    )
    logsumexp, dropout_p, seed, _offset, mask_type, wants_bias = args[10:]
    attention = _efficient_attention(
        args[1:5], dropout_p, mask_type, options.get("scale"), int(seed)
    )
    grads = attention.backward(
        args[0].transpose(1, 2), args[5].transpose(1, 2), logsumexp, wants_bias
    )
    return [*(x.transpose(1, 2) for x in grads[:3]), grads[3] if wants_bias else None]


ON_HOST: dict[str, Callable[..., Any]] = {
    "aten::_flash_attention_forward": _flash,
    "aten::_flash_attention_backward": _flash_backward,
    "aten::_efficient_attention_forward": _efficient,
    "aten::_efficient_attention_backward": _efficient_backward,
}
