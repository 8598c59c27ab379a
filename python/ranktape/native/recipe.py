"""What a piece is made of, and how. Nothing here imports torch, which takes seconds."""

import hashlib
import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

PIECES = Path(__file__).resolve().parent
_FLAGS = (
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-Wall",
    "-Wextra",
    "-pipe",
    "-fPIC",
    "-shared",
    "-fvisibility=hidden",
    "-Wl,--as-needed",
)
# Without a run path: they are loaded already, and one build serves every copy of this PyTorch.
_LIBRARIES = ("-ltorch_python", "-ltorch_cpu", "-lc10", "-ldl")


class Unavailable(Exception):
    """Why a piece cannot be had, in words for the user."""


def piece_names() -> list[str]:
    return sorted({source.parent.name for source in PIECES.glob("*/*.cpp")})


class Recipe:
    def __init__(self, name: str) -> None:
        if name not in piece_names():
            raise Unavailable(f"{PIECES} has no sources for {name!r}")
        self.name = name
        self._folder = PIECES / name
        self._torch = _torch_folder()
        has_new_strings = b"__cxx11" in (self._torch / "lib" / "libc10.so").read_bytes()
        self._flags = [*_FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={int(has_new_strings)}"]
        self.stem = f"{name}-{self._digest()}"

    def _digest(self) -> str:
        """Of all that decides whether a build fits, also on another machine that shares a home."""
        settings = [*self._flags, *_LIBRARIES, sysconfig.get_config_var("SOABI")]
        settings += [sys.version_info[:3], os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")]
        settings += [(self._torch / "lib" / "libtorch_cpu.so").stat().st_size]
        settings += [(self._torch / "version.py").read_bytes()]
        for file in sorted(self._folder.rglob("*")):
            if file.suffix in (".cpp", ".hpp", ".h"):
                settings += [str(file.relative_to(self._folder)), file.read_bytes()]
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:24]

    def command(self) -> list[str]:
        """The compiler's, but for its output. Raises Unavailable if a tool is missing."""
        python = Path(sysconfig.get_path("include"))
        if not (python / "Python.h").is_file():
            raise Unavailable(f"{python} has no Python.h; install Python's development package")
        if not (self._torch / "include" / "ATen").is_dir():
            raise Unavailable(f"the PyTorch in {self._torch} came without its C++ headers")
        return [
            *_compiler(),
            *self._flags,
            f"-I{self._folder}",
            f"-isystem{self._torch / 'include'}",
            f"-isystem{python}",
            *map(str, sorted(self._folder.glob("*.cpp"))),
            f"-L{self._torch / 'lib'}",
            *_LIBRARIES,
        ]

    def load(self, library: Path) -> ModuleType:
        spec = importlib.util.spec_from_file_location(f"{__package__}.{self.name}", library)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise Unavailable(f"{sys.executable} has no PyTorch")
    return Path(spec.origin).resolve().parent


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(chosen[0]):
            return [os.path.abspath(path), *chosen[1:]]
        raise Unavailable(f"CXX names {chosen[0]!r}, which is no program")
    for name in ("g++", "c++", "clang++"):
        if path := shutil.which(name):
            return [os.path.abspath(path)]
    raise Unavailable("no C++ compiler was found; install g++, or set CXX")
