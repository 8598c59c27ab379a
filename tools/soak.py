"""Runs the properties and the census with new seeds, on all cores, for as long as asked."""

import argparse
import itertools
import os
import secrets
import shlex
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Each takes a seed, and runs for about half a minute.
ROUNDS = {
    "census": "{build}/properties/census --threads 1 --first {seed} --count 5000",
    "jobs": "RC_PARAMS='seed={seed} max_success=150' {build}/properties/jobs_test --gtest_brief=1",
    "model": "RC_PARAMS='seed={seed} max_success=5000' {build}/properties/model/properties_test "
    "--gtest_brief=1",
}


class Soak:
    def __init__(self, build: str, minutes: float) -> None:
        self.build = build
        self.deadline = time.monotonic() + 60 * minutes
        self.turns = itertools.cycle(ROUNDS)
        self.rounds: Counter[str] = Counter()
        self.failures = 0

    def work(self) -> None:
        while time.monotonic() < self.deadline:
            name = next(self.turns)
            command = ROUNDS[name].format(build=self.build, seed=secrets.randbits(48))
            ran = subprocess.run(
                command, shell=True, capture_output=True, errors="replace", check=False
            )
            self.rounds[name] += 1
            if ran.returncode == 0:
                print(f"ok: {command}", flush=True)
                continue
            self.failures += 1
            story = ran.stderr if name == "census" else ran.stderr + ran.stdout
            print(f"{story}FAILED. To repeat it: {command}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=10, help="[10]")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.minutes > 0:
        parser.error("the minutes must be more than 0")
    soak = Soak(shlex.quote(str(arguments.build)), arguments.minutes)
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        try:
            for worker in [pool.submit(soak.work) for _ in range(cores)]:
                worker.result()
        finally:
            soak.deadline = 0
    print(f"soak: {soak.rounds.total()} rounds, of which {soak.failures} failed")
    return 1 if soak.failures else 0


if __name__ == "__main__":
    sys.exit(main())
