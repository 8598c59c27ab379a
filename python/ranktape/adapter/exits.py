"""The line that ends a process on purpose. Python forgets it before any exit handler runs."""

import builtins
import os
import sys
from typing import Any

from . import library, stacks
from .hooks import Function, guarded, hide_from_compiler


class _Exit:
    """Not a function: as the built-in does, it must stay unbound as a class's attribute."""

    def __init__(self, module: Any, name: str) -> None:
        self.__wrapped__: Function = getattr(module, name)
        self.__module__, self.__name__ = module.__name__, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe().f_back
        _note_exit(str(caller and caller.f_globals.get("__name__")))
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def install() -> None:
    hide_from_compiler(_Exit.__call__)
    for module, name in ((sys, "exit"), (os, "_exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name):
            setattr(module, name, _Exit(module, name))


@guarded
def _note_exit(caller: str) -> None:
    # multiprocessing only passes on how its child ended.
    if library.has_tape() and "multiprocessing" not in caller.split("."):
        library.exit_called(stacks.current_stack())
