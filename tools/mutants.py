"""Breaks the machine and the checker, a line at a time, and requires the properties to notice.

It works on a copy of the sources, so an interruption leaves the checkout as it was.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from tidy import ROOT, output_of

COPY = ROOT / "build" / "mutants"
BUILD = COPY / "build" / "default"
# Each list of properties/mutants, and the test that must catch all of it.
SUITES = {"machine": "properties/model/properties_test", "checker": "properties/jobs_test"}
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    old: str
    new: str

    def apply(self, source: str) -> str:
        """Line breaks and indentation do not count, so formatting leaves the lists valid."""
        pattern = r"\s+".join(map(re.escape, self.old.split()))
        changed, count = re.subn(pattern, lambda _: self.new, source)
        if count != 1:
            sys.exit(f"mutants: {self.file} has {count} places for: {self.name}")
        return changed


def read_mutants(suite: str) -> list[Mutant]:
    listed = json.loads((ROOT / "properties" / "mutants" / f"{suite}.json").read_text())
    return [Mutant(**each) for each in listed]


def copy_sources() -> None:
    for name in output_of("git", "ls-files", "-z", "-co", "--exclude-standard").split("\0"):
        source, copy = ROOT / name, COPY / name
        if source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
    if not (COPY / ".venv").exists():
        (COPY / ".venv").symlink_to(ROOT / ".venv")
    subprocess.run(["cmake", "--preset=default"], cwd=COPY, check=True, stdout=subprocess.DEVNULL)


def first_failure(program: str) -> str | None:
    """Builds and runs it. Returns the name of the test that failed, or how it ended."""
    environment = {**os.environ, "CCACHE_BASEDIR": str(COPY)}
    built = subprocess.run(
        ["ninja", program], cwd=BUILD, env=environment, capture_output=True, text=True, check=False
    )
    if built.returncode != 0:
        sys.exit(f"mutants: {program} does not build:\n{built.stdout}")
    command = [str(BUILD / program), "--gtest_fail_fast"]
    try:
        ran = subprocess.run(
            command, capture_output=True, errors="replace", timeout=PATIENCE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return "a hang"
    failed = re.search(r"\[  FAILED  \] ([\w/.]+)", ran.stdout)
    return None if ran.returncode == 0 else failed[1] if failed else "a crash"


def is_caught(mutant: Mutant, program: str) -> bool:
    path = COPY / mutant.file
    source = path.read_text()
    path.write_text(mutant.apply(source))
    try:
        failure = first_failure(program)
    finally:
        path.write_text(source)
    print(f"{mutant.name}: {f'caught by {failure}' if failure else 'SURVIVED'}", flush=True)
    return failure is not None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="only those with this in their name")
    parser.add_argument("--dry-run", action="store_true", help="only check that each applies")
    arguments = parser.parse_args()
    os.chdir(ROOT)
    chosen = {
        program: [each for each in read_mutants(suite) if arguments.words in each.name]
        for suite, program in SUITES.items()
    }
    mutants = [each for listed in chosen.values() for each in listed]
    if not mutants:
        parser.error(f"no mutant has {arguments.words!r} in its name")
    for mutant in mutants:
        mutant.apply((ROOT / mutant.file).read_text())
    if arguments.dry_run:
        print(f"mutants: all {len(mutants)} apply")
        return 0

    copy_sources()
    caught = 0
    for program, listed in chosen.items():
        if listed and (failure := first_failure(program)):
            sys.exit(f"mutants: {failure} fails with nothing broken")
        caught += sum(is_caught(each, program) for each in listed)
    print(f"mutants: {caught} of {len(mutants)} caught")
    return 0 if caught == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
