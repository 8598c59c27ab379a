"""Backward passes, in a process that has a wrapped model."""

from typing import Any

import torch

from . import ddp_replicas, library, optimizers, replicas, stacks, steps
from .hooks import Function, guarded, replace


def install() -> None:
    replace(torch.autograd, "_engine_run_backward", _hook_engine)


def _hook_engine(original: Function) -> Function:
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        # torch.autograd.grad comes here too, and leaves the parameters alone.
        if not kwargs.get("accumulate_grad") or not _begin():
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException:
            _end(raised=True)
            raise
        _end(raised=False)
        return result

    return run_backward


@guarded
def _begin() -> bool:
    if not replicas.living or stacks.is_in_backward():
        return False
    library.backward_begin(stacks.current_stack())
    return True


@guarded
def _end(raised: bool) -> None:
    if not raised:
        ddp_replicas.note_missing_gradients()
        if not optimizers.awaits_first_step():
            steps.note_backward()
    library.backward_end(raised)
