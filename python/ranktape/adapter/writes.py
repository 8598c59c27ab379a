"""Tells whether parameters may have been written since a step, without reading them."""

import functools
from typing import Any

from .hooks import Function

_data_getters: list[Any] = []


def counted(get_data: Function) -> Function:
    """A write through `.data` leaves the version alone, so each use of it counts as one.

    A cache that holds nothing counts its calls without entering Python.
    """
    getter = functools.lru_cache(maxsize=0)(get_data)
    _data_getters.append(getter)
    return getter


def mark_of(optimizer: Any) -> tuple[int, int] | None:
    """Stays the same as long as nothing writes to its parameters. None if that cannot be told."""
    if not _data_getters:
        return None
    return sum_versions(optimizer.param_groups), _data_getters[0].cache_info().misses


def sum_versions(groups: Any) -> int:
    return sum(each._version for group in groups for each in group["params"])
