"""Optimizers' steps, and the settings that they step with."""

import functools
import itertools
import os
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import library, replicas, stacks
from .hooks import CACHE_SIZE, Function, guarded, hide_from_compiler, replace
from .library import Ref
from .steps import Updates

_PLAIN = (bool, int, float, str, type(None))
_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__


class _Known:
    def __init__(self, optimizer: Optimizer, stack: Ref) -> None:
        key = id(optimizer)
        self._optimizer = weakref.ref(optimizer, lambda _: _known.pop(key, None))
        self.number = next(_numbers)
        self.updates = Updates()
        self.loading_stack: Ref = 0
        self._making_stack = stack
        self._written: dict[tuple[int, str], object] = {}

    def write_settings(self, optimizer: Optimizer, *, has_cause: bool) -> None:
        """`has_cause` means that the running line changed them."""
        if not self._written and has_cause:  # it may never update a replica
            return
        settings = _settings_of(optimizer)
        if settings != self._written:
            stack = stacks.current_stack() if has_cause else 0
            changes = {
                key if index <= 0 else f"{key} of parameter group {index}": repr(value)
                for (index, key), value in settings.items()
                if self._written.get((index, key), self) != value
            }
            self._write(changes, stack if self._written else self._making_stack)
            self._written = settings
        if self.loading_stack:
            self._write({"state_dict": "loaded"}, self.loading_stack)
            self.loading_stack = 0

    def _write(self, changes: dict[str, str], stack: Ref) -> None:
        names, _ = library.texts(list(changes))
        library.optimizer_settings(self.number, names, *library.texts([*changes.values()]), stack)


_known: dict[int, _Known] = {}  # by the optimizer's id
_numbers = itertools.count(1)
_has_stepped = False
os.register_at_fork(after_in_child=_known.clear)


def install() -> None:
    hide_from_compiler(_before_step)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    replace(Optimizer, "__init__", _hook_constructor)
    replace(Optimizer, "load_state_dict", _hook_loading)
    for kind in vars(lr_scheduler).values():
        if isinstance(kind, type) and kind is not Optimizer and "step" in vars(kind):
            replace(kind, "step", _hook_scheduler)


def awaits_first_step() -> bool:
    return bool(_known) and not _has_stepped


def _know(optimizer: Optimizer, stack: Ref = 0) -> _Known:
    if id(optimizer) not in _known:
        _known[id(optimizer)] = _Known(optimizer, stack)
    return _known[id(optimizer)]


def _settings_of(optimizer: Optimizer) -> dict[tuple[int, str], object]:
    settings: dict[tuple[int, str], object] = {(-1, "optimizer"): type(optimizer).__name__}
    for index, group in enumerate(optimizer.param_groups):
        for key, value in group.items():
            kind = type(value)
            if kind in _PLAIN or (kind is tuple and all(type(each) in _PLAIN for each in value)):
                settings[index, key] = value
            elif isinstance(value, float):  # NumPy's
                settings[index, key] = float(value)
            elif kind is torch.Tensor and value.is_cpu and not value.dim():
                settings[index, key] = value.item()
        settings[index, "number of parameters"] = len(group["params"])
    return settings


def _hook_constructor(original: Function) -> Function:
    def __init__(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _note_made(self)

    return __init__


@guarded
def _note_made(optimizer: Optimizer) -> None:
    _know(optimizer, stacks.current_stack())


def _hook_loading(original: Function) -> Function:
    def load_state_dict(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _note_loaded(self)
        return result

    return load_state_dict


@guarded
def _note_loaded(optimizer: Optimizer) -> None:
    known = _know(optimizer)
    known.loading_stack = stacks.current_stack()
    known.write_settings(optimizer, has_cause=True)


def _hook_scheduler(original: Function) -> Function:
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _note_scheduled(self)
        return result

    return step


@guarded
def _note_scheduled(scheduler: Any) -> None:
    optimizer: Any = vars(scheduler).get("optimizer")
    if known := _known.get(id(optimizer)):
        known.write_settings(optimizer, has_cause=True)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    # With a closure, the backward pass is yet to come.
    if kwargs and _is_function(kwargs.get("closure")):
        if finish := _begin_step(optimizer, has_gradients=False):
            return args, {**kwargs, "closure": _followed_by(kwargs["closure"], finish)}
    elif len(args) == 2 and _is_function(args[1]):
        if finish := _begin_step(optimizer, has_gradients=False):
            return (args[0], _followed_by(args[1], finish)), kwargs
    else:
        _begin_step(optimizer, has_gradients=True)
    return None


def _is_function(value: object) -> bool:
    return isinstance(value, types.FunctionType | types.MethodType | functools.partial)


def _followed_by(closure: Function, finish: Callable[[], None]) -> Function:
    pending = [finish]

    @functools.wraps(closure)
    def run(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        if pending:
            _finish_step(pending.pop())
        return loss

    hide_from_compiler(run)
    return run


@guarded
def _begin_step(optimizer: Optimizer, *, has_gradients: bool) -> Callable[[], None] | None:
    """Returns what is left to do once the gradients are there."""
    global _has_stepped
    _has_stepped = True
    if not replicas.living or stacks.is_in_backward():
        return None
    stack = stacks.current_stack()
    if _is_in_another_step(stack):  # it would see the parameters half updated
        return None
    known = _known.get(id(optimizer)) or _know(optimizer)
    samples = known.updates.begin_step(optimizer)
    if samples is None:
        return None
    known.write_settings(optimizer, has_cause=False)
    if not has_gradients:
        return functools.partial(known.updates.write_step, known.number, samples, stack)
    known.updates.write_step(known.number, samples, stack)
    return None


@functools.lru_cache(CACHE_SIZE)
def _is_in_another_step(current_stack: Ref) -> bool:
    return sum(frame.f_code is _STEP_WRAPPER for frame in stacks.callers(sys._getframe())) > 1


@guarded
def _after_step(optimizer: Optimizer, *_: Any) -> None:
    if known := _known.get(id(optimizer)):
        known.updates.end_step(optimizer)


@guarded
def _finish_step(finish: Callable[[], None]) -> None:
    finish()
