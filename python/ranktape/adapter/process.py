"""What is written once in the life of a process."""

import functools
import os
import sys

import torch

from . import library


@functools.cache
def introduce() -> None:
    """Comes with the first event, since a process that only imports torch must leave no tape."""
    library.library(b"python", library.utf8(sys.version.split()[0]))
    library.library(b"torch", library.utf8(str(torch.__version__)))


@functools.cache
def note_unmodelled(what: str) -> None:
    library.unmodelled(library.utf8(what))


os.register_at_fork(after_in_child=introduce.cache_clear)
os.register_at_fork(after_in_child=note_unmodelled.cache_clear)
