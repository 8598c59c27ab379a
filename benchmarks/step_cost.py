"""What default recording, with fingerprints, adds to a DDP step of 50 ms, beside no recording.

usage: step_cost.py RANKTAPE [gloo|virtual]
"""

import math
import statistics
import sys
from pathlib import Path

from _turns import Job, Variant, build_pieces, median_difference, running, take_turns

STEP_SECONDS = 0.05
EARLY_STEPS = 32  # each of these is fingerprinted, and ever fewer of the later ones
LATER_STEPS = 96
VARIANTS = {"unrecorded": Variant(False), "recorded": Variant(True)}


def batch_for_step(job: Job) -> int:
    batch = 2
    while (seconds := min(job.ask(batch)["cpu"] for _ in range(3))) < STEP_SECONDS:
        batch = math.ceil(batch * min(1.02 * STEP_SECONDS / seconds, 4))
    return batch


def report(title: str, answers: dict[str, list[dict[str, float]]]) -> None:
    row = f"{title:32}"
    for clock in ("cpu", "wall"):
        own, bare = (
            [turn[clock] * 1e3 for turn in answers[name]] for name in ("recorded", "unrecorded")
        )
        added, doubt = median_difference(own, bare)
        step = statistics.median(bare)
        row += f"{step:10.1f}{added:+7.2f} ±{doubt:5.2f}{added / step:+7.1%}"
    print(row, flush=True)


def compare(ranktape: Path, gpus: int) -> None:
    with running(ranktape, "ddp_step.py", gpus, VARIANTS) as jobs:
        batch = batch_for_step(jobs[0])
        place = "virtual GPUs" if gpus else "gloo"
        print(f"Milliseconds of a rank's DDP step, and those added, on {place}:")
        print(f"{'':32}{'CPU':>10}{'':21}{'elapsed':>10}")
        report(f"steps 1-{EARLY_STEPS}, batch of {batch}", take_turns(jobs, EARLY_STEPS, batch))
        report(f"later steps, batch of {batch}", take_turns(jobs, LATER_STEPS, batch))
        # The same calls and ops with less arithmetic, and so with less noise.
        report("later steps, batch of 1", take_turns(jobs, LATER_STEPS, 1))


def main() -> None:
    build_pieces()
    for place in sys.argv[2:] or ("gloo", "virtual"):
        compare(Path(sys.argv[1]).resolve(), {"gloo": 0, "virtual": 2}[place])


if __name__ == "__main__":
    main()
