"""Tells the recorder what only PyTorch knows."""

import atexit

import torch


def install() -> None:
    """Hooks the torch that was just imported. Writes no event, and so makes no tape."""
    from . import exceptions, hooks, library, wrappers

    if not library.is_active():
        return
    exceptions.install()
    wrappers.install()
    if torch.distributed.is_available():
        from . import groups, operations, sharding, works

        groups.install()
        operations.install()
        works.install()
        sharding.install()
    atexit.register(exceptions.finish_process)
    hooks.enable()
