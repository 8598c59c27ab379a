"""Follows gloo's calls to their end (P9).

Python's waits are hooked. Those in C++ cannot be, so their works are polled: a callback would take
the GIL on gloo's threads, which can deadlock a group's destruction.
"""

import itertools
import os
import threading
import time
import weakref
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from . import hot, library
from .hooks import Function, guarded, hide_from_compiler, replace

_POLLS_PER_OPERATION = 16
_HANDOVER_SECONDS = 1.0


@dataclass
class _Call:
    number: int
    thread: int
    is_from_any_source: bool
    can_poll: bool
    issued_at: float
    is_complete: bool = False


# pybind11 gives the job the same Python object as it gave us, as long as that object lives. So a
# work is held until the job has it, and no longer than it takes to learn its outcome.
_calls: dict["weakref.ref[Any]", _Call] = {}
_held: dict[Any, _Call] = {}
_inherited: list[Any] = []
_wait_codes: set[CodeType] = set()


def install() -> None:
    if hot.piece:
        hide_from_compiler(raise_from_wait)
        return
    replace(torch.distributed.Work, "wait", _hook_wait)
    os.register_at_fork(after_in_child=_forget_parent)


def _forget_parent() -> None:
    _inherited.extend(_held)  # their destructors would need gloo's threads (I11)
    _held.clear()
    _calls.clear()


def is_wait(code: CodeType) -> bool:
    return code in _wait_codes or code is raise_from_wait.__code__


def raise_from_wait(error: BaseException) -> None:
    """For the hook in C++, which has no frame of its own."""
    try:
        raise error
    finally:
        del error  # its traceback holds this frame


def follow(work: Any, number: int, *, is_point_to_point: bool, is_from_any_source: bool) -> None:
    # A send or receive learns its outcome only by being waited for.
    can_poll = not is_point_to_point
    call = _Call(number, threading.get_ident(), is_from_any_source, can_poll, time.monotonic())
    # A callback in Python, as WeakKeyDictionary's is, would swallow a Ctrl-C that fell inside it.
    _calls[weakref.ref(work, _calls.pop)] = _held[work] = call


def poll_some() -> None:
    if _held:
        _poll(list(itertools.islice(_held.copy(), _POLLS_PER_OPERATION)))


def poll_all() -> None:
    if hot.piece:
        hot.piece.poll_all()
    else:
        _poll(list(_held))


def _poll(works: list[Any]) -> None:
    for work in works:
        call = _held.pop(work, None)
        if call is not None and _must_hold_after_poll(work, call):
            _held[work] = call


def _must_hold_after_poll(work: Any, call: _Call) -> bool:
    if call.can_poll:
        try:
            # Unlike wait(), the future orders no CUDA streams. is_success() would warn.
            future = work.get_future()
            if not future.done():
                return True
            future.value()
        except RuntimeError:  # it failed, or has no future
            call.can_poll = False
        else:
            _complete(work, call)
    # Another thread may still be on its way out of the operation.
    return (
        call.thread != threading.get_ident()
        and time.monotonic() - call.issued_at < _HANDOVER_SECONDS
    )


def _complete(work: Any, call: _Call) -> None:
    if not call.is_complete:
        call.is_complete = True
        source = work._source_rank() if call.is_from_any_source else library.NO_PEER
        library.gloo_complete(call.number, source)


def _hook_wait(original: Function) -> Function:
    # pybind11 tells this from a Python subclass's override by its name and its `self`.
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        begun: list[_Call] = []  # not a result, which a signal handler's exception could lose
        # Whoever sets a timeout may expect it to pass, so such a wait holds the rank only for now.
        if any((*args, *kwargs.values())):
            has_finished = original(self, *args, **kwargs)
            _note_finished(self, has_finished)
            return has_finished
        try:
            _begin_wait(self, begun)
            has_finished = original(self, *args, **kwargs)
            if begun:
                _end_wait(self, begun, has_finished, raised=False)
        except BaseException:
            if begun:
                _end_wait(self, begun, has_finished=False, raised=True)
            raise
        return has_finished

    _wait_codes.add(wait.__code__)
    return wait


@guarded
def _note_finished(work: Any, has_finished: bool) -> None:
    call = _calls.get(weakref.ref(work))
    if call is not None and has_finished:
        _held.pop(work, None)
        library.gloo_wait(call.number)
        _complete(work, call)
        library.call_return(False)


@guarded
def _begin_wait(work: Any, begun: list[_Call]) -> None:
    call = _calls.get(weakref.ref(work))
    if call is not None:
        _held.pop(work, None)
        begun[:] = [call]
        library.gloo_wait(call.number)


@guarded
def _end_wait(work: Any, begun: list[_Call], has_finished: bool, raised: bool) -> None:
    if has_finished:
        _complete(work, begun[0])
    del begun[0]
    library.call_return(raised)
