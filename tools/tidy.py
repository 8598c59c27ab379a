"""Runs clang-tidy on what has changed, in as few passes over the system's headers as it can."""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# Roughly: what a line at the left margin declares, unless it is a member.
DECLARED = re.compile(
    r"^(?:#define (\w+)|(?!namespace [\w:]* ?\{)\w[^(={;\n]*?(?<![:\w])(\w+)(?: : .*)? ?[(={;])",
    re.MULTILINE,
)
BATCH_MAX = 12


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def llvm_tool(name: str) -> str:
    """Prefers version 14, which the sources are kept clean for."""
    tool = shutil.which(f"{name}-14") or shutil.which(name)
    if tool is None:
        sys.exit(f"lint: {name} is not installed")
    return tool


def names_in(source: Path) -> set[str]:
    names = (macro or name for macro, name in DECLARED.findall(source.read_text()))
    return {name for name in names if not name.startswith("TEST")}


def joined(sources: list[Path]) -> str:
    """One after the other, without the includes that an earlier one has made."""
    lines: list[str] = []
    for source in sources:
        included = {line for line in lines if line.startswith("#include")}
        lines += [line for line in source.read_text().splitlines() if line not in included]
    return "\n".join(lines) + "\n"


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
            results = list(pool.map(self.check_batch, self.batches(stale)))
        return all(results) and not unbuilt

    def flags_of(self, source: Path) -> list[str]:
        words = shlex.split(self.compilations[source][0])
        return words[1 : words.index("-o")]

    def batches(self, sources: list[Path]) -> list[list[Path]]:
        """Sources with the same flags and different names can be read as one file."""
        batches: list[tuple[list[Path], set[str]]] = []
        for source in sources:
            names = names_in(source)
            for batch, taken in batches:
                is_alike = self.flags_of(batch[0]) == self.flags_of(source)
                is_built_once = all(
                    len(self.compilations[each]) == 1 for each in (batch[0], source)
                )
                if is_alike and is_built_once and len(batch) < BATCH_MAX and not names & taken:
                    batch.append(source)
                    taken.update(names)
                    break
            else:
                batches.append(([source], names))
        return sorted((batch for batch, _ in batches), key=len, reverse=True)

    def check_batch(self, sources: list[Path]) -> bool:
        """Most of a run goes into the headers, so sources share one. If it fails, be it only for
        a clash of names, it is halved, and so each complaint is about one real file."""
        if len(sources) == 1:
            return self.check_source(sources[0])
        stamps = [self.stamp(source) for source in sources]
        with tempfile.TemporaryDirectory() as folder:
            whole = Path(folder, "batch.cpp")
            whole.write_text(joined(sources))
            command = [*self.command, whole, "--", *self.flags_of(sources[0])]
            result = subprocess.run(command, cwd=self.build, capture_output=True, check=False)
        if result.returncode == 0 and stamps == [self.stamp(source) for source in sources]:
            for stamp in stamps:
                stamp.touch()
            return True
        half = len(sources) // 2
        return all([self.check_batch(sources[:half]), self.check_batch(sources[half:])])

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
