"""Which ops make the host wait for the stream on a GPU, because it needs a value from there."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Predicate = Callable[[Sequence[Any], dict[str, Any]], bool]


def _has_mask(args: Sequence[Any], _: dict[str, Any]) -> bool:
    masks = (torch.bool, torch.uint8)
    return any(index is not None and index.is_cuda and index.dtype in masks for index in args[1])


_SOMETIMES: dict[str, Predicate] = {
    "aten::index": _has_mask,
    "aten::_index_put_impl_": _has_mask,
    "aten::repeat_interleave": lambda _, kwargs: kwargs.get("output_size") is None,
}


def predicate(op: Any) -> Predicate | None:
    """None for an op that never waits."""
    if op._schema.name in _SOMETIMES:
        return _SOMETIMES[op._schema.name]
    if torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags:
        return lambda _args, _kwargs: True
    return None
