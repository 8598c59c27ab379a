"""Tells the recorder what only PyTorch knows."""

import atexit

import torch


def install() -> None:
    """Hooks the torch that was just imported. Writes no event, and so makes no tape."""
    from . import (
        backward,
        ddp_replicas,
        exceptions,
        exits,
        hooks,
        library,
        optimizers,
        steps,
        wrappers,
    )

    if not library.is_active():
        return
    exceptions.install()
    exits.install()
    wrappers.install()
    ddp_replicas.install()
    steps.install()
    optimizers.install()
    backward.install()
    if torch.distributed.is_available():
        from . import groups, operations, sharding, store, works

        groups.install()
        operations.install()
        works.install()
        sharding.install()
        store.install()
    atexit.register(exceptions.finish_process)
    hooks.enable()
