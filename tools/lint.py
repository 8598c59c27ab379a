"""Runs the linters or the formatters, for `./dev lint` and `./dev format`."""

import argparse
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV_BIN = Path(sys.executable).parent
CPP_SUFFIXES = {".cpp", ".hpp", ".h", ".cu", ".cuh"}
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def llvm_tool(name: str) -> str:
    """Prefers version 14, which the sources are kept clean for."""
    tool = shutil.which(f"{name}-14") or shutil.which(name)
    if tool is None:
        sys.exit(f"lint: {name} is not installed")
    return tool


def files_under(paths: list[str]) -> list[Path]:
    listed = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", "--", *paths)
    return sorted({Path(name) for name in listed.split("\0") if Path(name).is_file()})


@functools.cache
def includes_of(file: Path) -> tuple[Path, ...]:
    names = INCLUDE.findall(file.read_text())
    candidates = (folder / name for name in names for folder in (Path(), file.parent))
    return tuple(path for path in candidates if path.is_file())


def with_includes(source: Path) -> list[Path]:
    files = [source]
    for file in files:
        files.extend(header for header in includes_of(file) if header not in files)
    return files


class Tidy:
    """clang-tidy, which skips a source that has passed with the same content and settings."""

    def __init__(self, build: Path, cache: Path) -> None:
        self.build = build.resolve()
        self.cache = cache
        # libbacktrace's header is among GCC's own, which must not hide Clang's.
        gcc_headers = output_of("g++", "-print-file-name=include").strip()
        self.command = [
            llvm_tool("clang-tidy"),
            "--quiet",
            f"--config-file={ROOT / '.clang-tidy'}",
            f"--extra-arg=-idirafter{gcc_headers}",
            "--extra-arg=-Wno-unknown-warning-option",
        ]
        version = re.findall(r"version \S+", output_of(self.command[0], "--version"))
        self.settings = [*self.command, *version, Path(".clang-tidy").read_text()]
        self.compilations: dict[Path, list[str]] = {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = Path(entry["file"]).resolve()
            if source.is_relative_to(ROOT) and not source.is_relative_to(self.build):
                self.compilations.setdefault(source.relative_to(ROOT), []).append(entry["command"])

    def check(self, files: list[Path]) -> bool:
        sources = [file for file in files if file.suffix == ".cpp"]
        unbuilt = [source for source in sources if source not in self.compilations]
        for source in unbuilt:
            print(f"{source}: error: no CMake target builds this file")
        sources = [source for source in sources if source in self.compilations]
        sources += self.sources_for_headers(files, sources)

        stale = [source for source in sources if not self.stamp(source).exists()]
        if stale:
            print(f"clang-tidy: checking {len(stale)} of {len(sources)} sources", flush=True)
        self.cache.mkdir(parents=True, exist_ok=True)
        jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
        with ThreadPoolExecutor(jobs) as pool:
            results = list(pool.map(self.check_source, stale))
        return all(results) and not unbuilt

    def sources_for_headers(self, files: list[Path], chosen: list[Path]) -> list[Path]:
        """A header is checked through a source that includes it."""
        covered = {file for source in chosen for file in with_includes(source)}
        sources = []
        for header in files:
            if header.suffix == ".cpp" or header in covered:
                continue
            candidates = [header.with_suffix(".cpp"), *self.compilations]
            for source in candidates:
                if source in self.compilations and header in with_includes(source):
                    sources.append(source)
                    covered.update(with_includes(source))
                    break
        return sources

    def stamp(self, source: Path) -> Path:
        """Named after all that the result depends on, but for the system's headers."""
        parts = [*self.settings, *self.compilations[source]]
        parts += [f"{file}\n{file.read_text()}" for file in with_includes(source)]
        text = "\0".join(parts).replace(str(self.build), "BUILD").replace(str(ROOT), "ROOT")
        return self.cache / hashlib.sha256(text.encode()).hexdigest()

    def check_source(self, source: Path) -> bool:
        stamp = self.stamp(source)
        result = subprocess.run(
            [*self.command, f"-p={self.build}", source], capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            # Name headers by their own paths, not by their links in the build folder.
            links = re.escape(str(self.build)) + r"/include/\w+/"
            print(re.sub(links, f"{ROOT}/", result.stdout or result.stderr), end="", flush=True)
        elif stamp == self.stamp(source):  # or else it was edited meanwhile
            stamp.touch()
        return result.returncode == 0


def format_files(cpp: list[Path], python: list[Path]) -> dict[str, bool]:
    results = {}
    if cpp:
        results["clang-format"] = succeeds(llvm_tool("clang-format"), "-i", *cpp)
    if python:
        ruff = VENV_BIN / "ruff"
        results["ruff check"] = succeeds(ruff, "check", "--quiet", "--select=I", "--fix", *python)
        results["ruff format"] = succeeds(ruff, "format", "--quiet", *python)
    return results


def lint_files(cpp: list[Path], python: list[Path], tidy: Tidy) -> dict[str, bool]:
    results = {}
    if python:
        ruff = VENV_BIN / "ruff"
        results["ruff check"] = succeeds(ruff, "check", "--quiet", *python)
        results["ruff format"] = succeeds(ruff, "format", "--quiet", "--diff", *python)
    if typed := [file for file in python if file.is_relative_to("python")]:
        results["mypy"] = succeeds(VENV_BIN / "mypy", "--no-error-summary", *typed)
    if cpp:
        results["clang-format"] = succeeds(llvm_tool("clang-format"), "-n", "-Werror", *cpp)
        results["clang-tidy"] = tidy.check(cpp)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="rewrite instead of checking")
    parser.add_argument("--build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, help="where clang-tidy's passes are remembered")
    parser.add_argument("paths", nargs="*", help="files and folders, from the checkout's root")
    arguments = parser.parse_args()
    os.chdir(ROOT)
    for path in arguments.paths:
        if not Path(path).exists() or not Path(path).resolve().is_relative_to(ROOT):
            parser.error(f"{path} is not a file or folder of the checkout")

    files = files_under(arguments.paths)
    cpp = [file for file in files if file.suffix in CPP_SUFFIXES]
    python = [file for file in files if file.suffix == ".py"]
    if arguments.format:
        results = format_files(cpp, python)
    else:
        results = lint_files(cpp, python, Tidy(arguments.build, arguments.cache))

    verb = "format" if arguments.format else "lint"
    if failed := [tool for tool, is_clean in results.items() if not is_clean]:
        print(f"{verb}: failed: {', '.join(failed)}")
        return 1
    print(f"{verb}: ok, {len(cpp)} C++ and {len(python)} Python files")
    return 0


if __name__ == "__main__":
    sys.exit(main())
