"""The CPU time that recording adds to one PyTorch collective, beside PyTorch's own tools.

usage: collective_cost.py RANKTAPE [gloo|virtual]
"""

import statistics
import sys
from pathlib import Path

from _turns import Variant, build_pieces, median_difference, running, take_turns

ROUNDS = 100
CALLS = 100
NO_FLIGHT = {"TORCH_FR_BUFFER_SIZE": "0"}
# On virtual GPUs, the accesses of tensors would be recorded too, which they are not on real ones.
VARIANTS = {
    "nothing": Variant(False, NO_FLIGHT),
    "Flight Recorder": Variant(False, {"TORCH_FR_BUFFER_SIZE": "2000"}),
    "ranktape": Variant(True, NO_FLIGHT | {"RANKTAPE_NO_RACES": "1"}),
    "ranktape in Python": Variant(
        True, NO_FLIGHT | {"RANKTAPE_NO_RACES": "1", "RANKTAPE_NO_NATIVE": "1"}
    ),
    "DEBUG=DETAIL": Variant(False, NO_FLIGHT | {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}),
}


def compare(ranktape: Path, gpus: int) -> None:
    with running(ranktape, "collective.py", gpus, VARIANTS) as jobs:
        take_turns(jobs, 1, 2000)  # fills Flight Recorder's ring
        answers = take_turns(jobs, ROUNDS, CALLS)
    print(f"CPU microseconds of an all_reduce, on {'a virtual GPU' if gpus else 'gloo'}:")
    print(f"{'':20}{'calling thread':>15}{'added':>16}{'all threads':>15}{'added':>16}")
    for name, turns in answers.items():
        row = f"{name:20}"
        for clock in ("thread", "process"):
            own, bare = (
                [turn[clock] * 1e6 for turn in each] for each in (turns, answers["nothing"])
            )
            added, doubt = median_difference(own, bare)
            row += f"{statistics.median(own):15.1f}{added:9.1f} ±{doubt:5.1f}"
        print(row, flush=True)


def main() -> None:
    build_pieces()
    for place in sys.argv[2:] or ("gloo", "virtual"):
        compare(Path(sys.argv[1]).resolve(), {"gloo": 0, "virtual": 1}[place])


if __name__ == "__main__":
    main()
