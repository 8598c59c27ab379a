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


def is_launched_rank() -> bool:
    """Whether a launcher made this very process a rank. Its helpers only inherit the rank."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return False
    try:
        with open(f"/proc/{os.getppid()}/environ", "rb") as file:
            inherited = file.read().split(b"\0")
    except OSError:
        return False
    is_child = "--multiprocessing-fork" in sys.orig_argv
    return not is_child and not any(entry.startswith(b"RANK=") for entry in inherited)


@functools.cache
def note_unmodelled(what: str) -> None:
    library.unmodelled(library.utf8(what))


os.register_at_fork(after_in_child=introduce.cache_clear)
os.register_at_fork(after_in_child=note_unmodelled.cache_clear)
