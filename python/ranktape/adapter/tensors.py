"""Describes tensors without touching their contents or keeping them alive."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import library
from .hooks import CACHE_SIZE
from .library import Ref

# Type, device, shape and strides.
Form = tuple[torch.dtype, torch.device, tuple[int, ...], tuple[int, ...]]

_TYPE_NAMES = {"float8_e4m3fn": "float8_e4m3"}
_NESTING_LIMIT = 8  # also ends a walk through containers that hold themselves
_NAME_LISTS_KEPT = 64  # each may name every parameter of a model


def form_of(tensor: torch.Tensor) -> Form:
    # Tensors that are ragged or being traced have no plain sizes. A lazy parameter refuses `shape`.
    if tensor.is_nested or tensor._has_symbolic_sizes_strides:
        return (tensor.dtype, tensor.device, (), ())
    strides = tensor.stride() if tensor.layout is torch.strided else ()
    return (tensor.dtype, tensor.device, tensor.size(), strides)


def type_name(dtype: torch.dtype) -> bytes:
    name = str(dtype).removeprefix("torch.")
    return _TYPE_NAMES.get(name, name).encode()


@functools.lru_cache(CACHE_SIZE)
def define_form(form: Form) -> Ref:
    dtype, device, shape, strides = form
    ref: Ref = library.define_tensor(
        type_name(dtype), str(device).encode(), *library.sizes(shape), *library.sizes(strides)
    )
    return ref


def define_tensor(tensor: torch.Tensor) -> Ref:
    return define_form(form_of(tensor))


@functools.lru_cache(CACHE_SIZE)
def define_name(name: str) -> Ref:
    ref: Ref = library.define_text(library.utf8(name))
    return ref


@functools.lru_cache(_NAME_LISTS_KEPT)
def define_names(names: tuple[str, ...]) -> Ref:
    ref: Ref = library.define_names(*library.refs([define_name(name) for name in names]))
    return ref


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    """The tensors in nested arguments, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < _NESTING_LIMIT:
        for item in _items_of(value):
            yield from tensors_in(item, depth + 1)


def list_tensors(value: Any) -> list[torch.Tensor]:
    return list(tensors_in(value))


def _items_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return dict.values(value)
    # A custom mapping's methods may load data, so only its attributes are read.
    if isinstance(value, Mapping) or dataclasses.is_dataclass(type(value)):
        return getattr(value, "__dict__", {}).values()
    return ()
