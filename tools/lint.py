"""Runs the linters or the formatters, for `./dev lint` and `./dev format`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tidy import ROOT, Tidy, llvm_tool, output_of

VENV_BIN = Path(sys.executable).parent
CPP_SUFFIXES = {".cpp", ".hpp", ".h", ".cu", ".cuh"}
# CMake does not build these, and clang-tidy would spend minutes in PyTorch's headers.
PIECES = Path("python/ranktape/native")


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def files_under(paths: list[str]) -> list[Path]:
    listed = output_of("git", "ls-files", "-z", "-co", "--exclude-standard", "--", *paths)
    return sorted({Path(name) for name in listed.split("\0") if Path(name).is_file()})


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
        results["clang-tidy"] = tidy.check(
            [file for file in cpp if not file.is_relative_to(PIECES)]
        )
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
