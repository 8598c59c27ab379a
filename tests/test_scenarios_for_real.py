"""Generated scenarios, run as processes on virtual GPUs, get the verdict of their generated tapes.

RANKTAPE_SCENARIO_SEEDS=N runs N scenarios of each kind.
"""

import json
import os

import pytest

SEEDS = range(int(os.environ.get("RANKTAPE_SCENARIO_SEEDS", "1")))
OF_CALLS = [
    "none",
    "collective-mismatch",
    "message-mismatch",
    "unmatched-call",
    "skipped-call",
    "deadlock",
    "buffer-race",
    "group-mismatch",
    "duplicate-device",
    "rank-exception",
    "rank-killed",
]
OF_MODELS = ["parameter-order-mismatch", "model-changed", "replica-drift"]
# Other end-to-end tests have their like, so they are left to longer runs.
if len(SEEDS) > 1:
    OF_CALLS += ["extra-call", "same-error-on-all-ranks", "rank-exited", "rank-stalled"]
    OF_MODELS += ["parameter-mismatch", "parameter-stride-mismatch", "unused-parameters"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", OF_CALLS + OF_MODELS)
def test_it_gets_the_same_verdict(
    run, ranktape, check, build_dir, job_python, programs, tmp_path, fault, seed
):
    choice = [] if fault == "none" else ["--fault", fault]
    text = run(build_dir / "properties" / "census", "--list", seed, *choice, expect=0).stdout
    (tmp_path / "listing.json").write_text(text)
    listing = json.loads(text)
    job = [job_python, programs / "listed_job.py", "listing.json"]
    job += ["--ddp"] if fault in OF_MODELS else []
    options = ["--gpus", len(listing["actions"]), "-o", "trace"]
    options += ["--hang-after", 10] if fault == "rank-stalled" else []
    result = ranktape("sim", *options, "--", *job, cwd=tmp_path)

    real, generated = check(tmp_path / "trace"), listing["report"]
    story = f"{listing['scenario']}\n{result}"
    assert real["verdict"] == generated["verdict"] == ("faulty" if choice else "clean"), story
    # What a lost or added call meets first depends on how far the hosts have run ahead.
    if not fault.endswith("-call"):
        codes = [[finding["code"] for finding in each["findings"]] for each in (real, generated)]
        assert codes[0] == codes[1], story
    for finding in real["findings"]:
        assert set(finding["culprits"]) <= set(listing["faulty_ranks"]), story
