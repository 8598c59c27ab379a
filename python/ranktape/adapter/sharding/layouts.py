"""Writes what a model holds on each of its groups. docs/sharding.md says when, and why."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .. import groups, library, process
from ..groups import Group
from ..library import Ref
from ..replicas import Replica
from ..tensors import type_name

# The wrapper of tensors that are communicated one by one, so that their order is free.
DTENSOR = "DTensor"


class Entry(NamedTuple):
    """One tensor on one group."""

    wrapper: str
    group: Group
    name: str
    shape: tuple[int, ...]  # of the whole
    dtype: torch.dtype
    device_type: str  # where it is communicated, which a meta tensor does not tell
    requires_grad: bool
    placement: str
    is_buffer: bool = False


class _State(threading.local):
    depth = 0  # of wrappers under way


_this_thread = _State()


class Wrapping:
    """Within it, PyTorch makes and registers DTensors, and not the user."""

    def __enter__(self) -> None:
        _this_thread.depth += 1

    def __exit__(self, *_: object) -> None:
        _this_thread.depth -= 1


def is_wrapping() -> bool:
    return _this_thread.depth > 0


def shared_group(process_group: Any) -> Group | None:
    """None unless other ranks are in it, and it is on the tape."""
    if not isinstance(process_group, torch.distributed.ProcessGroup):
        return None
    group = groups.group_of(process_group)
    return group if group.number and len(group.members) > 1 else None


def groups_of_mesh(mesh: Any) -> Iterator[tuple[int, Group]]:
    """By dimension."""
    if mesh.get_coordinate() is not None:
        for dimension in range(mesh.ndim):
            if group := shared_group(mesh.get_group(dimension)):
                yield dimension, group


def entry_of(
    tensor: torch.Tensor, name: str, wrapper: str, group: Group, device_type: str, placement: str
) -> Entry:
    shape, is_trained = tuple(tensor.size()), tensor.requires_grad
    return Entry(wrapper, group, name, shape, tensor.dtype, device_type, is_trained, placement)


def entries_of_dtensor(tensor: Any, name: str, wrapper: str = DTENSOR) -> Iterator[Entry]:
    mesh = tensor.device_mesh
    for dimension, group in groups_of_mesh(mesh):
        placement = _spell(tensor.placements[dimension], tensor.dim())
        yield entry_of(tensor, name, wrapper, group, mesh.device_type, placement)


def replicas_of_dtensor(tensor: Any, name: str) -> Iterator[Replica]:
    if tensor.requires_grad:
        for dimension, group in groups_of_mesh(tensor.device_mesh):
            if tensor.placements[dimension].is_replicate():
                yield Replica(name, tensor, group)


def _spell(placement: Any, dimensions: int) -> str:
    kind = type(placement).__name__.lstrip("_")
    if hasattr(placement, "dim"):
        return f"{kind}({placement.dim + dimensions * (placement.dim < 0)})"
    return f"{kind}({placement.reduce_op})" if placement.is_partial() else kind


def write(model: int, entries: Iterable[Entry], stack: Ref, *, must_agree: bool) -> int:
    """Returns the model's number, which is new if `model` is 0, and 0 if nothing was written.

    Ranks `must_agree` on a model that is in use. One that is only built may never communicate.
    """
    parts: dict[tuple[str, Group], list[Entry]] = {}
    for entry in entries:
        parts.setdefault((entry.wrapper, entry.group), []).append(entry)
    for (wrapper, group), part in parts.items():
        process.introduce()
        layout = _define_layout(part, must_agree)
        model = library.model_sharded(model, wrapper.encode(), group.number, layout, stack)
    return model


def _define_layout(entries: list[Entry], must_agree: bool) -> Ref:
    words: list[int] = []
    for entry in entries:
        # Without ordinals and strides, ranks that agree have the very same layout.
        form = (type_name(entry.dtype), entry.device_type.encode(), *library.sizes(entry.shape))
        flags = (
            library.ENTRY_IS_BUFFER * entry.is_buffer
            | library.ENTRY_REQUIRES_GRAD * entry.requires_grad
            | library.ENTRY_IS_REPLICATED * must_agree
        )
        words += (define_text(entry.name), library.define_tensor(*form, *library.sizes(())), flags)
    placements, count = library.refs([define_text(entry.placement) for entry in entries])
    ref: Ref = library.define_sharded_layout(library.refs(words)[0], count, placements)
    return ref


def define_text(text: str) -> Ref:
    ref: Ref = library.define_text(library.utf8(text))
    return ref
