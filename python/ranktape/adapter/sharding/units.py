"""What both FSDPs share: a model made of units, each of which is gathered as one buffer."""

import abc
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from torch.nn import Module

from .. import replicas, stacks
from ..replicas import Replica
from . import layouts, names
from .imports import tolerant
from .layouts import Entry

_units: "weakref.WeakKeyDictionary[Any, Unit]" = weakref.WeakKeyDictionary()
_managed: names.ByModule[bool] = names.ByModule()
os.register_at_fork(after_in_child=_units.clear)


class Unit(abc.ABC):
    def __init__(self, owner: Any, module: Module) -> None:
        self.owner = weakref.ref(owner)  # PyTorch's object, which holds the tensors
        self.module = weakref.ref(module)
        self.model: Model | None = None
        self.name = ""
        self.names: list[str] = []  # of its parameters
        self.is_used = False

    @abc.abstractmethod
    def homes(self, owner: Any) -> list[tuple[Module, str]]:
        """The module and attribute of each parameter, in the buffer's order."""

    @abc.abstractmethod
    def entries(self, owner: Any) -> Iterator[Entry]:
        """The first is on the group that gathers the unit, if there is one."""

    @abc.abstractmethod
    def replicas(self, owner: Any) -> Iterator[Replica]: ...


def placed(placement: str, unit_name: str) -> str:
    """The checker parts the two again."""
    return f"{placement} in unit {unit_name.removesuffix('.') or '(root)'}"


class Model:
    """The units under one wrapper. A wrapper further out takes them over."""

    def __init__(self, roots: Sequence[Module], units: list[Unit]) -> None:
        self._roots = [weakref.ref(root) for root in roots]
        self._units = units
        self._stack = stacks.current_stack()
        self._is_used = False
        self.number = 0
        self._write()

    def replicas(self) -> list[Replica]:
        return self._list_replicas() or []

    @tolerant
    def _list_replicas(self) -> list[Replica]:
        return [replica for unit, owner in self._living() for replica in unit.replicas(owner)]

    def note_use(self) -> None:
        # By now the job has loaded, cast or frozen what it meant to.
        if not self._is_used:
            self._is_used = True
            self._write()

    def _living(self) -> list[tuple[Unit, Any]]:
        return [(unit, owner) for unit in self._units if (owner := unit.owner()) is not None]

    def _write(self) -> None:
        roots = [root for reference in self._roots if (root := reference()) is not None]
        prefixes = {id(module): prefix for prefix, module in names.walk(roots)}
        entries: list[Entry] = []
        for unit, owner in self._living():
            unit.name = prefixes.get(id(unit.module()), unit.name)
            unit.names = [prefixes.get(id(home), "") + key for home, key in unit.homes(owner)]
            entries += unit.entries(owner)
        self.number = layouts.write(self.number, entries, self._stack, must_agree=self._is_used)


def add_model(roots: Sequence[Module], found: Sequence[Unit]) -> None:
    """`found` may repeat a unit, or describe one that is already known."""
    units = list(dict.fromkeys(_units.setdefault(unit.owner(), unit) for unit in found))
    for unit in units:
        for home, _ in unit.homes(unit.owner()):
            _managed[home] = True
    model = Model(roots, units)
    for unit in units:
        unit.model = model
    if model.number:
        replicas.watch(model)


def unit_of(owner: Any) -> Unit | None:
    return _units.get(owner)


def is_managed(module: Module) -> bool:
    return bool(_managed.get(module))


@tolerant
def note_use(owner: Any) -> None:
    """The unit is about to be gathered. Ranks pair their units by when that first happens."""
    unit = None if owner is None else _units.get(owner)
    if unit is None or unit.is_used or unit.model is None:
        return
    unit.is_used = True
    unit.model.note_use()
    entries = list(unit.entries(owner))
    gathered = [entry for entry in entries if entry.group is entries[0].group]
    layouts.write(unit.model.number, gathered, stacks.current_stack(), must_agree=True)
