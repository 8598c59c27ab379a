"""Pieces in C++, which are built for the installed PyTorch on first use (docs/pytorch.md).

A piece is a folder here. Its sources make one extension module, which has the folder's name.
No job ever waits for a build: it starts one in the background, and runs on Python meanwhile.
"""

import functools
import os
import sys
from types import ModuleType

from . import builder, cache
from .recipe import Recipe, Unavailable, piece_names

__all__ = ["Unavailable", "build", "load", "piece_names", "tell_fallback"]

_TOLD = "RANKTAPE_TOLD_NO_NATIVE"


@functools.cache
def load(name: str) -> ModuleType | None:
    """The piece, or None if the caller must do without. Call it after `import torch`."""
    if os.environ.get("RANKTAPE_NO_NATIVE"):
        return None
    try:
        recipe = Recipe(name)
        if library := cache.find(recipe):
            return recipe.load(library)
        builder.start(recipe)
        reason = "it is being built for later jobs (`ranktape doctor` builds it at once)"
    except Exception as error:
        reason = str(error) if isinstance(error, Unavailable) else repr(error)
    tell_fallback(reason)
    return None


def build(name: str) -> str:
    """The piece's library, built now if need be, also after a failure. Raises Unavailable."""
    try:
        recipe = Recipe(name)
        return str(cache.find(recipe) or builder.build(recipe))
    except OSError as error:
        raise Unavailable(str(error)) from error


def tell_fallback(reason: str) -> None:
    """Once for a job: child processes stay silent, and so do ranks other than the first."""
    ranks = (os.environ.get(name, "0") for name in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"))
    if _TOLD not in os.environ and all(rank == "0" for rank in ranks):
        sys.stderr.write(f"ranktape: using slower Python code in place of C++: {reason}\n")
    os.environ[_TOLD] = "1"
