"""The `out=` form of a stand-in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def store(target: Tensor, values: Tensor) -> Tensor:
    return (target if target.shape == values.shape else target.resize_as_(values)).copy_(values)


def with_outputs(stand_in: Callable[..., Any], *names: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in names]
        results = stand_in(*args, **kwargs)
        if isinstance(results, Tensor):
            return store(targets[0], results)
        return list(map(store, targets, results))

    return run
