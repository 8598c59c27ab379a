"""Tells the recorder what only PyTorch knows."""

import atexit

import torch


def install() -> None:
    """Hooks the torch that was just imported. Only a rank gets a tape for that."""
    from . import (
        accesses,
        backward,
        ddp_replicas,
        exceptions,
        exits,
        hooks,
        library,
        optimizers,
        process,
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
        from . import groups, hot_setup, labels, operations, sharding, store, works

        hot_setup.install()
        groups.install()
        operations.install()
        works.install()
        sharding.install()
        store.install()
        labels.install()
    accesses.install()
    atexit.register(exceptions.finish_process)
    hooks.enable()
    if process.is_launched_rank():  # so that it is seen if it gets stuck before it joins
        process.introduce()
