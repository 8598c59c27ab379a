"""What the user calls a module. Wrappers are often given only a part of the model."""

import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import torch
from torch.nn import Module

from .imports import tolerant

_Value = TypeVar("_Value")

# The attributes under which wrappers keep a module, and which state dicts leave out.
_WRAPPED = frozenset(("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod"))


class ByModule(Generic[_Value]):
    """A weak dictionary that goes by identity, since a module's class may define equality."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Module], _Value]] = {}

    def __setitem__(self, module: Module, value: _Value) -> None:
        key, items = id(module), self._items
        items[key] = (weakref.ref(module, lambda _: items.pop(key, None)), value)

    def get(self, module: Module) -> _Value | None:
        item = self._items.get(id(module))
        return None if item is None else item[1]

    def discard(self, module: Module) -> None:
        self._items.pop(id(module), None)

    def modules(self) -> list[Module]:
        found = (reference() for reference, _ in list(self._items.values()))
        return [module for module in found if module is not None]

    def clear(self) -> None:
        self._items.clear()


_holders: ByModule[list[tuple["weakref.ref[Module]", str]]] = ByModule()


@functools.cache
def install() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note_child)


@tolerant
def _note_child(parent: Module, key: str, child: Module | None) -> None:
    pending = [(parent, key, child)]
    while pending:
        parent, key, child = pending.pop()
        if not isinstance(child, Module):
            continue
        holders = _holders.get(child)
        if holders is None:  # a copied or unpickled module has registered none of its children
            pending += [(child, *item) for item in _children(child)]
        others = [each for each in holders or () if each[0]() is not None]
        holder = (weakref.ref(parent), key)
        is_known = any(each[0]() is parent and each[1] == key for each in others)
        _holders[child] = others if is_known else [*others, holder]


def _children(module: Module) -> list[tuple[str, Module]]:
    children = vars(module).get("_modules")
    items = children.items() if children is not None else ()
    return [(key, child) for key, child in items if child is not None]


def _step(key: str) -> str:
    return "" if key in _WRAPPED else f"{key}."


def _holder_of(module: Module) -> tuple[Module, str] | None:
    for reference, key in _holders.get(module) or ():
        parent = reference()
        if parent is not None and key in parent._modules and parent._modules[key] is module:
            return parent, key
    return None


def locate(module: Module) -> tuple[Module, str]:
    """The outermost module that is known to hold this one, and the prefix of its names there."""
    prefix, seen = "", {id(module)}
    while (holder := _holder_of(module)) and id(holder[0]) not in seen:
        module, key = holder
        prefix = _step(key) + prefix
        seen.add(id(module))
    return module, prefix


def walk(roots: Iterable[Module]) -> Iterator[tuple[str, Module]]:
    """Each module once, in the model's order. A prefix that is not empty ends in a dot."""
    pending = [(locate(root)[1], root) for root in roots][::-1]
    seen = set()
    while pending:
        prefix, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield prefix, module
            pending += [(prefix + _step(key), child) for key, child in _children(module)][::-1]
