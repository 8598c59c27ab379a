"""Calls a test function in a rank, with the arguments that only the rank knows."""

import enum
import os
from collections.abc import Callable


class PerRank(enum.Enum):
    """Stands for an argument in pytest's own process, where fixtures run."""

    RANK = "RANK"
    WORLD_SIZE = "WORLD_SIZE"


def call_test(rank: int, test: Callable[..., object], arguments: dict[str, object]) -> None:
    test(
        **{
            name: int(os.environ[value.value]) if isinstance(value, PerRank) else value
            for name, value in arguments.items()
        }
    )
