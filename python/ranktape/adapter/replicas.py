"""Which parameters are replicas, and among which ranks."""

import os
import weakref
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch

if TYPE_CHECKING:
    from .groups import Group


class Replica(NamedTuple):
    name: str
    parameter: torch.Tensor  # as an optimizer holds it; of a DTensor, the local part counts
    group: "Group"  # every member must hold the same values


class Replicated(Protocol):
    @property
    def number(self) -> int:
        """The model's, on the tape."""

    def replicas(self) -> list[Replica]:
        """Its trained parameters, once for each group that replicates them."""


_models: "weakref.WeakValueDictionary[int, Replicated]" = weakref.WeakValueDictionary()
_retired: set[int] = set()
os.register_at_fork(after_in_child=_models.clear)
os.register_at_fork(after_in_child=_retired.clear)


def watch(model: Replicated) -> None:
    """For as long as the caller keeps `model`, which must not keep its parameters alive."""
    _models[model.number] = model


def watched() -> list[Replicated]:
    # Not values(), whose guard against removals is slow for something that each step calls thrice.
    return [model for held in _models.valuerefs() if (model := held()) is not None]


def retire(model: Replicated) -> None:
    """Its training together is over. A new optimizer on it is each rank's own affair."""
    _retired.add(model.number)


def is_retired(model: Replicated) -> bool:
    return model.number in _retired
