"""What every fused attention op computes. Tensors are (batch, heads, sequence, features)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .precision import widen

aten = torch.ops.aten
_EFFICIENT_ROW_ALIGNMENT = 32


@dataclass
class Attention:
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
    grad_logsumexp: Tensor | None = None  # for `backward`, where the job has used that result too

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and each row's log-sum-exp."""
        if self._suits_cpu_kernel():
            output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu.default(
                *self._for_cpu_kernel(), 0.0, self.is_causal, **self._options()
            )
            return output.to(self.query.dtype), logsumexp.contiguous()
        scores = self._scores()
        logsumexp = scores.logsumexp(-1).nan_to_num(nan=math.nan, neginf=0)  # rows all masked
        weights = torch.exp(scores - logsumexp[..., None]) * self._dropout(scores)
        return (weights @ self._per_query_head(self.value)).to(self.query.dtype), logsumexp

    def backward(
        self, grad: Tensor, output: Tensor, logsumexp: Tensor, wants_bias: bool = False
    ) -> list[Tensor]:
        """The gradients of query, key and value, and if wanted that of the scores."""
        grad, rows = widen(grad), logsumexp.flatten(2)[..., : self.query.size(2)]
        if self._suits_cpu_kernel() and not wants_bias and self.grad_logsumexp is None:
            results = widen(output).contiguous(), rows
            grads = aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
                grad, *self._for_cpu_kernel(), *results, 0.0, self.is_causal, **self._options()
            )
        else:
            grads = self._gradients(grad, output, rows)
        return [
            laid_out_like(self.query, grads[0]),
            laid_out_like(self.key, self._per_key_head(grads[1])),
            laid_out_like(self.value, self._per_key_head(grads[2])),
            *([grads[3].to(self.query.dtype)] if wants_bias else []),
        ]

    def _gradients(self, grad: Tensor, output: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        scores = self._scores()
        weights, dropout = torch.exp(scores - rows[..., None]), self._dropout(scores)
        grad_weights = grad @ self._per_query_head(self.value).mT * dropout
        grad_scores = weights * (grad_weights - (grad * output).sum(-1, keepdim=True))
        if self.grad_logsumexp is not None:
            grad_scores += weights * self.grad_logsumexp[..., None]
        grad_query = grad_scores @ self._per_query_head(self.key) * self._factor()
        grad_key = grad_scores.mT @ widen(self.query) * self._factor()
        return grad_query, grad_key, (weights * dropout).mT @ grad, grad_scores

    def _suits_cpu_kernel(self) -> bool:
        """That one never holds all the scores, and gives the bits of a run on the CPU."""
        is_shifted = self.is_causal and self.aligns_ends and self.query.size(2) != self.key.size(2)
        is_empty = not (self.query.numel() and self.key.numel())
        has_one_width = self.query.size(3) == self.value.size(3)
        return has_one_width and not (self.dropout_p or is_shifted or is_empty)

    def _for_cpu_kernel(self) -> list[Tensor]:
        operands = map(self._per_query_head, (self.query, self.key, self.value))
        return [x if x.stride(3) == 1 else x.contiguous() for x in operands]

    def _options(self) -> dict[str, Any]:
        return {"attn_mask": None if self.bias is None else widen(self.bias), "scale": self.scale}

    def _factor(self) -> float:
        return 1 / math.sqrt(self.query.size(-1)) if self.scale is None else self.scale

    def _per_query_head(self, x: Tensor) -> Tensor:
        if x.size(1) == self.query.size(1):
            return widen(x)
        return widen(x).repeat_interleave(self.query.size(1) // x.size(1), dim=1)

    def _per_key_head(self, x: Tensor) -> Tensor:
        if x.size(1) == self.key.size(1):
            return x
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


def laid_out_like(model: Tensor, x: Tensor) -> Tensor:
    if (x.dtype, x.stride()) == (model.dtype, model.stride()):
        return x
    return torch.empty_like(model).copy_(x) if x.shape == model.shape else x


def draw_seed(generator: torch.Generator) -> int:
    return generator.initial_seed() % 2**63


def saved(values: int | list[int], dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


def padded_rows(logsumexp: Tensor, is_wanted: bool) -> Tensor:
    """As the efficient kernel returns them."""
    rows = logsumexp.size(-1)
    padding = -rows % _EFFICIENT_ROW_ALIGNMENT if is_wanted else -rows
    return torch.constant_pad_nd(logsumexp, (0, padding), math.inf)
