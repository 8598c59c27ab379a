"""Hooks for packages that a job imports late or never, and whose insides change with releases."""

import functools
import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from .. import library
from ..hooks import Function, guarded, is_from_signal, replace

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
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
    if name in sys.modules:
        _run(install, sys.modules[name])
        return
    _waiting.setdefault(name, []).append(install)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _run(install: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        install(module)
    except Exception as error:
        _notice(error)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for install in _waiting.pop(name, ()):
            _run(install, module)


class _Finder(threading.local):
    is_asking_others = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or self.is_asking_others:
            return None
        self.is_asking_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_asking_others = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_finder = _Finder()
