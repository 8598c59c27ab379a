"""Waits in torch.distributed's store, which no communicator shows."""

import sys
from typing import Any

from torch._C._distributed_c10d import Store

from . import groups, library, rendezvous, stacks
from .hooks import Function, guarded, replace

_KEYS_MAX = 16
_has_set_timeout = False


def install() -> None:
    for name in ("get", "wait", "multi_get"):
        replace(Store, name, _hook_wait)
    for name in ("set", "add", "append", "compare_set", "multi_set"):
        replace(Store, name, _hook_set)
    replace(Store, "set_timeout", _hook_timeout)


def _named_after(original: Function, hook: Function) -> Function:
    """pybind11 tells a hook from a Python subclass's override by its code's name and its `self`."""
    hook.__code__ = hook.__code__.replace(co_name=original.__name__)
    return hook


def _keys_in(args: Any, kwargs: Any) -> list[str]:
    keys = args[0] if args else kwargs.get("key", kwargs.get("keys"))
    return [
        key.decode(errors="replace") if isinstance(key, bytes) else key
        for key in (keys if isinstance(keys, list | tuple) else [keys])
        if isinstance(key, str | bytes)
    ]


def _hook_wait(original: Function) -> Function:
    def wait(self: Store, *args: Any, **kwargs: Any) -> Any:
        if not _begin_wait(self, args, kwargs):
            return original(self, *args, **kwargs)
        raised = True
        try:
            value = original(self, *args, **kwargs)
            raised = False
        finally:
            library.store_answer(raised)
        return value

    return _named_after(original, wait)


@guarded
def _begin_wait(store: Store, args: Any, kwargs: Any) -> bool:
    place = groups.meeting_place()
    if place is None:  # a launcher, which must leave no tape
        return False
    is_jobs_own = place != rendezvous.UNKNOWN and rendezvous.of_store(store) == place
    # Whoever sets a timeout may well expect it to pass.
    if len(args) > 1 or "timeout" in kwargs or _has_set_timeout:
        is_jobs_own = False
    keys = library.texts(_keys_in(args, kwargs)[:_KEYS_MAX])
    library.store_wait(*keys, is_jobs_own, stacks.current_stack())
    return True


def _hook_timeout(original: Function) -> Function:
    def set_timeout(self: Store, *args: Any, **kwargs: Any) -> Any:
        global _has_set_timeout
        _has_set_timeout |= not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        return original(self, *args, **kwargs)

    return set_timeout


def _hook_set(original: Function) -> Function:
    def set_keys(self: Store, *args: Any, **kwargs: Any) -> Any:
        _note_set(args, kwargs)
        return original(self, *args, **kwargs)

    return _named_after(original, set_keys)


@guarded
def _note_set(args: Any, kwargs: Any) -> None:
    if groups.meeting_place() is not None:
        for key in _keys_in(args, kwargs):
            library.store_set(library.utf8(key))
