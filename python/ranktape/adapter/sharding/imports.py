"""Hooks for packages that a job imports late or never, and whose insides change with releases."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

from .. import imports, library
from ..hooks import Function, guarded, is_from_signal, replace

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_noticed: set[str] = set()


def tolerant(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
    """As `guarded`, but an error costs only what `function` would have recorded."""

    def attempt(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _notice(error)
            return None

    return guarded(attempt)


def _notice(error: Exception) -> None:
    if is_from_signal(error):
        raise error
    text = f"sharded models are not fully watched: {type(error).__name__}: {error}"
    if text not in _noticed:
        _noticed.add(text)
        library.notice(library.utf8(text))


@tolerant
def replace_private(module_name: str, path: str, make_hook: Callable[[Function], Function]) -> bool:
    """`path` is "function" or "Class.method", in a module that is already imported."""
    *classes, name = path.split(".")
    replace(functools.reduce(getattr, classes, sys.modules[module_name]), name, make_hook)
    return True


def replace_exported(
    package: ModuleType, name: str, make_hook: Callable[[Function], Function]
) -> None:
    """Also replaces the copies that `from ... import` has left in torch.distributed's modules."""
    original = getattr(package, name)
    replace(package, name, make_hook)
    for module_name, module in list(sys.modules.items()):
        is_near = module_name.startswith("torch.distributed.")
        if is_near and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, getattr(package, name))


def when_imported(name: str, install: Callable[[ModuleType], None]) -> None:
    def attempt(module: ModuleType) -> None:
        try:
            install(module)
        except Exception as error:
            _notice(error)

    imports.when_imported(name, attempt)
