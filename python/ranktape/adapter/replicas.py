"""Which parameters are replicas, and among which ranks."""

import functools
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


living: dict[int, "weakref.ref[Replicated]"] = {}  # by the model's number
_retired: set[int] = set()
os.register_at_fork(after_in_child=living.clear)
os.register_at_fork(after_in_child=_retired.clear)


def watch(model: Replicated) -> None:
    """For as long as the caller keeps `model`, which must not keep its parameters alive."""
    living[model.number] = weakref.ref(model, functools.partial(living.pop, model.number))


def watched() -> list[Replicated]:
    return [model for held in list(living.values()) if (model := held()) is not None]


def find(number: int) -> Replicated | None:
    held = living.get(number)
    return held() if held else None


def retire(model: Replicated) -> None:
    """Its training together is over. A new optimizer on it is each rank's own affair."""
    _retired.add(model.number)


def is_retired(model: Replicated) -> bool:
    return model.number in _retired
