#!/usr/bin/env python3
"""A compiler launcher for CMake's unity builds, whose sources may have clashing private names.

Without optimisation, most of a source's time goes to the templates that all sources share, so a
batch compiles several times faster than its parts. The sources that a batch's errors lie in are
taken out and compiled apart, and the objects are joined.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path


def compile_together(command: list[str], sources: list[str], folder: Path) -> list[Path]:
    """Returns the objects. Exits if a source fails even alone."""
    batch = folder / f"{len(list(folder.iterdir()))}.cpp"
    batch.write_text("".join(f'#include "{source}"\n' for source in sources))
    result = subprocess.run(
        [*command, "-w", "-ferror-limit=0", "-c", batch, "-o", batch.with_suffix(".o")],
        stderr=subprocess.PIPE,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        return [batch.with_suffix(".o")]
    if len(sources) == 1:
        sys.exit(result.stderr)
    blamed = set(re.findall(r"^(.+?):\d+:\d+: error:", result.stderr, re.MULTILINE))
    apart = [source for source in sources if source in blamed]
    if len(apart) in (0, len(sources)):
        apart = sources[::2]
    rest = [source for source in sources if source not in apart]
    return compile_together(command, rest, folder) + compile_together(command, apart, folder)


def take_option(command: list[str], name: str) -> str:
    at = command.index(name)
    del command[at]
    return command.pop(at)


def main(command: list[str]) -> int:
    if Path(command[-1]).parent.name != "Unity":
        return subprocess.call(command)
    batch, output, target, listing = (
        take_option(command, name) for name in ("-c", "-o", "-MT", "-MF")
    )
    command.remove("-MD")
    sources = re.findall(r'^#include "(.+)"', Path(batch).read_text(), re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        objects = compile_together(command, sources, Path(folder))
        subprocess.run(["ld", "-r", "-o", output, *objects], check=True)
    return subprocess.call([*command, "-w", "-M", "-MT", target, "-MF", listing, batch])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
