"""Brings ranktape into every Python process of a job, once that process imports torch.

The launcher puts this folder first on PYTHONPATH. Any Python may run this file, so it imports
nothing new at start-up, and keeps to syntax that old versions can parse: annotations are comments.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec  # noqa: F401
    from types import ModuleType  # noqa: F401
    from typing import Any  # noqa: F401

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 10)


def _load_package():
    # type: () -> None
    """Loads by path: the package's parent folder must not shadow anything of the job's."""
    import importlib.util

    path = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
    spec = importlib.util.spec_from_file_location("ranktape", path)
    assert spec is not None and spec.loader is not None
    package = importlib.util.module_from_spec(spec)
    sys.modules["ranktape"] = package
    spec.loader.exec_module(package)


def _after_torch():
    # type: () -> None
    if sys.version_info < _OLDEST_PYTHON:
        sys.stderr.write("ranktape: PyTorch's calls are not recorded: that needs Python 3.10\n")
        return
    import importlib

    if os.environ.get("RANKTAPE_GPUS"):
        # A job cannot run without its GPUs, so errors here are left to end it.
        _load_package()
        importlib.import_module("ranktape.virtual").install()
    if os.environ.get("RANKTAPE_TRACE"):
        try:
            if not os.environ.get("RANKTAPE_GPUS"):
                _load_package()
            importlib.import_module("ranktape.adapter").install()
        except Exception as error:
            sys.stderr.write("ranktape: PyTorch's calls are not recorded: " + repr(error) + "\n")


class _TorchLoader:
    """Stands in for torch's loader until the module runs."""

    def __init__(self, loader):
        # type: (Any) -> None
        self._loader = loader

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module):
        # type: (ModuleType) -> None
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if _finder in sys.meta_path:
            sys.meta_path.remove(_finder)
            _after_torch()


class _TorchFinder:
    """Stays until torch has run, since libraries also look it up without importing it."""

    def __init__(self):
        # type: () -> None
        self._is_asking_others = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> ModuleSpec | None
        if name != "torch" or self._is_asking_others:
            return None
        import importlib.util

        self._is_asking_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking_others = False
        if spec is not None and spec.origin and hasattr(spec.loader, "exec_module"):
            spec.loader = _TorchLoader(spec.loader)  # type: ignore[assignment]
        return spec


def _run_shadowed_sitecustomize():
    # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


_finder = _TorchFinder()
if sys.version_info[0] >= 3:  # noqa: UP036
    sys.meta_path.insert(0, _finder)
_run_shadowed_sitecustomize()
