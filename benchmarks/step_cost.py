"""What default recording, with fingerprints, adds to a DDP step of 50 ms, beside no recording.

usage: step_cost.py RANKTAPE [gloo|virtual|no-races]...
"""

import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from _turns import Variant, build_pieces, median_difference, running, take_turns

STEP_SECONDS = 0.05
STEPS = 600
EARLY_STEPS = 32  # each of these is fingerprinted, and ever fewer of the later ones
SMALL_STEPS = 200
CLOCKS = {"wall": "elapsed", "cpu": "CPU", "seams": "elapsed at the seams"}
PLACES = {
    "gloo": ("gloo", 0, ()),
    "virtual": ("virtual GPUs", 2, ()),
    "no-races": ("virtual GPUs with --no-races", 2, ("--no-races",)),
}

Answers = dict[str, list[dict[str, float]]]
Estimator = Callable[[list[float], list[float]], tuple[float, float]]


def batch_for_step(ranktape: Path, gpus: int) -> int:
    """In a job of its own, so that the two which are compared begin alike."""
    with running(ranktape, "ddp_step.py", gpus, {"trial": Variant(False)}) as (job,):
        batch = 2
        while (seconds := min(job.ask(batch)["cpu"] for _ in range(3))) < STEP_SECONDS:
            batch = math.ceil(batch * min(1.02 * STEP_SECONDS / seconds, 4))
        return batch


def mean_difference(values: list[float], peers: list[float]) -> tuple[float, float]:
    """Of the pairs, with half the width of its 95% confidence interval."""
    differences = [value - peer for value, peer in zip(values, peers, strict=True)]
    return statistics.mean(differences), 1.96 * statistics.stdev(differences) / len(values) ** 0.5


def report(title: str, answers: Answers, steps: slice, estimate: Estimator) -> None:
    def milliseconds(job: str, clock: str) -> list[float]:
        return [turn[clock] * 1e3 for turn in answers[job][steps]]

    step = statistics.median(milliseconds("unrecorded", "wall"))
    row = f"{title:28}{step:6.1f}"
    for clock in CLOCKS:
        added, doubt = estimate(milliseconds("recorded", clock), milliseconds("unrecorded", clock))
        row += f"{added:+9.2f} ±{doubt:5.2f}{added / step:+7.1%}"
    print(row, flush=True)


def compare(ranktape: Path, place: str, gpus: int, flags: tuple[str, ...]) -> None:
    batch = batch_for_step(ranktape, gpus)
    print(
        f"Milliseconds of a rank's DDP step with a batch of {batch}, and those added, on {place}:"
    )
    print(f"{'':28}{'step':>6}", *(f"{title:>22}" for title in CLOCKS.values()))
    variants = {"unrecorded": Variant(False), "recorded": Variant(True, flags=flags)}
    with running(ranktape, "ddp_step.py", gpus, variants) as jobs:
        answers = take_turns(jobs, STEPS, batch)
        report(f"median of steps 1-{EARLY_STEPS}", answers, slice(EARLY_STEPS), median_difference)
        report("median of later steps", answers, slice(EARLY_STEPS, None), median_difference)
        report(f"mean of all {STEPS} steps", answers, slice(None), mean_difference)
        # The same calls and ops with less arithmetic, and so with less noise.
        answers = take_turns(jobs, SMALL_STEPS, 1)
        report("median with a batch of 1", answers, slice(None), median_difference)


def main() -> None:
    build_pieces()
    for name in sys.argv[2:] or PLACES:
        compare(Path(sys.argv[1]).resolve(), *PLACES[name])


if __name__ == "__main__":
    main()
