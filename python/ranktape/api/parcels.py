"""Carries a function and its arguments from the caller's process to the ranks'."""

import ast
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import io
import pickle
import sys
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

_MAIN_ALIAS = "__mp_main__"  # as multiprocessing names it, so that `__name__` guards hold


@dataclass(frozen=True)
class Parcel:
    content: bytes
    search_path: list[str]
    files: dict[str, str]  # of the caller's modules, which the path alone may not find
    rewritten: set[str]  # the modules whose assertions pytest explains


def dumps(value: object, what: str) -> bytes:
    """Raises TypeError, naming `what`, if the value cannot leave this process."""
    try:
        return pickle.dumps(value)
    except Exception as error:
        cause = error
    advice = ""
    try:
        pickled: bytes = importlib.import_module("cloudpickle").dumps(value)
        return pickled
    except ModuleNotFoundError:
        advice = "; lambdas and local functions need `pip install cloudpickle`"
    except Exception as error:
        cause = error
    raise TypeError(f"{what} cannot be pickled, and so cannot reach the ranks: {cause}{advice}")


def pack(value: object, what: str) -> Parcel:
    parcel = Parcel(dumps(value, what), list(sys.path), {}, set())
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or name.partition(".")[0] == "ranktape":
            continue  # the ranks have the launcher's copy of this package
        members = vars(module)
        if isinstance(file := members.get("__file__"), str) and file.endswith(".py"):
            parcel.files[_MAIN_ALIAS if name == "__main__" else name] = file
            if "@pytest_ar" in members:
                parcel.rewritten.add(name)
    return parcel


def unpack(parcel: Parcel) -> Any:
    """Imports what the content refers to, as the caller had imported it."""
    sys.path[:] = [*parcel.search_path, *sys.path]
    sys.modules.pop(_MAIN_ALIAS, None)
    sys.meta_path.insert(0, _Finder(parcel, parcel.rewritten))
    sys.meta_path.append(_Finder(parcel, set(parcel.files)))
    return _Unpickler(io.BytesIO(parcel.content)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MAIN_ALIAS if module == "__main__" else module, name)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, parcel: Parcel, names: set[str]) -> None:
        self._parcel = parcel
        self._names = names

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in self._names:
            file = self._parcel.files[name]
            loader = _RewritingLoader(name, file) if name in self._parcel.rewritten else None
            return importlib.util.spec_from_file_location(name, file, loader=loader)
        # Under --import-mode=importlib, a test module's parents are no real packages.
        is_last_resort = self is sys.meta_path[-1]
        if is_last_resort and any(each.startswith(f"{name}.") for each in self._names):
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None


class _RewritingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, name: str) -> CodeType | None:
        try:
            from _pytest.assertion.rewrite import rewrite_asserts
        except ImportError:
            return super().get_code(name)
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        rewrite_asserts(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)
