"""Hands the piece in C++ what it needs of the Python code."""

import os
import threading
from types import SimpleNamespace

import torch
from torch.distributed import Work

from .. import native
from . import exceptions, hooks, hot, library, models, sampling, stacks, tensors, works, writes
from .hooks import guarded, hide_from_compiler, is_jobs_error

# What every training step runs. The piece has a twin of each, so callers look them up by module.
_TWINNED = {
    hooks: ["call_if_active"],
    library: ["backward_begin", "backward_end", "optimizer_step"],
    models: ["write_input"],
    sampling: ["locate"],
    stacks: ["current_stack", "is_in_backward"],
    tensors: ["list_tensors"],
    works: ["poll_some"],
    writes: ["sum_versions"],
}


def install() -> None:
    if type(Work).__name__ != "pybind11_type":  # the piece looks inside its objects
        native.tell_fallback("this PyTorch does not bind its Work with pybind11")
        return
    piece = native.load("adapter")
    if piece is None:
        return
    hide_from_compiler(is_jobs_error, with_callees=True)
    python = SimpleNamespace(
        is_jobs_error=is_jobs_error,
        name_stack=guarded(stacks.name_stack),
        is_python_thread=guarded(lambda: stacks.is_python_thread(threading.get_ident())),
        backward_code=torch.autograd.graph._engine_run_backward.__code__,
        work_type=Work,
        raise_from_wait=works.raise_from_wait,
        unwritten_models=models.unwritten,
        flush_models=guarded(models.flush),
        note_unwinding=guarded(exceptions.note_unwinding),
        list_tensors=tensors.list_tensors,
        define_tensor=tensors.define_tensor,
        locate=sampling.locate,
    )
    Work.wait = piece.start(python)  # type: ignore[method-assign]
    if threading.current_thread() is threading.main_thread():
        piece.note_main_thread()
    for renew in (piece.note_main_thread, piece.forget_plans, piece.forget_works):
        os.register_at_fork(after_in_child=renew)
    for module, names in _TWINNED.items():
        for name in names:
            setattr(module, name, getattr(piece, name))
    hot.piece = piece
