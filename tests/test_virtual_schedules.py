"""Native jobs that finish on a good day: what `check` finds in them, seeds and schedules repeat."""

import re

import pytest

# Each with a seed whose rules make it hang, and words of its finding.
FAULTS = {
    "opposite_orders": (3, "kernels of both groups at once"),
    "send_first": (7, "buffer"),
    "free_between": (10, "cudaFree waits"),
}
SEEDS = sorted({seed for seed, _ in FAULTS.values()})


@pytest.fixture(scope="module")
def sim(ranktape, program):
    def run(options, *scenarios, expect):
        job = [program("timing_faults"), *scenarios]
        return ranktape("sim", "--gpus", 2, "-o", "trace", *options, "--", *job, expect=expect)

    return run


@pytest.fixture(scope="module", params=FAULTS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def good_day(sim, name):
    return sim(["--no-check"], name, expect=0)


@pytest.fixture(scope="module")
def finding(good_day, check):
    [only] = check(good_day.folder / "trace")["findings"]
    return only


def assert_hung(run, check):
    assert "passed" not in run.stdout
    assert not run.survivors
    [hang] = check(run.folder / "trace")["findings"]
    assert (hang["code"], hang["evidence"]) == ("deadlock", "observed")
    return hang


def test_it_passes_when_run(good_day, name):
    assert good_day.stdout == f"passed: {name}\n"


def test_check_finds_it_in_the_passing_trace(finding, name):
    assert (finding["code"], finding["severity"]) == ("deadlock", "error")
    assert finding["evidence"] == "possible"
    assert FAULTS[name][1] in " ".join(finding["notes"] + finding["help"])


def test_its_schedule_repeats_it_on_the_machine_100_times_in_100(good_day, finding, repeated):
    report = repeated(good_day.folder / "trace", finding["schedule"])
    assert report["outcome"] == "reproduced"
    assert [each["message"] for each in report["findings"]] == [finding["message"]]


def test_its_schedule_makes_the_job_hang(sim, check, name, finding):
    run = sim(["--schedule", finding["schedule"]], name, expect=1)
    assert assert_hung(run, check)["culprits"] == finding["culprits"]
    assert f"schedule {finding['schedule']})" in run.stderr


def test_a_seed_makes_the_job_hang_and_so_does_the_schedule_that_it_prints(sim, check, name):
    run = sim(["--seed", FAULTS[name][0]], name, expect=1)
    schedule = re.search(r"digest: .*, schedule ([\w-]+)", run.stderr)[1]
    again = sim(["--schedule", schedule], name, expect=1)
    assert assert_hung(again, check)["message"] == assert_hung(run, check)["message"]


def test_its_corrected_form_passes_under_those_seeds(sim, name):
    for seed in [0, *SEEDS]:
        assert "passed" in sim(["--seed", seed], f"{name}_fixed", expect=0).stdout


def test_a_schedule_that_a_live_job_cannot_follow_says_so(sim):
    run = sim(["--schedule", "v2x-0-3-0-0-1-1"], "opposite_orders_fixed", expect=0)
    assert "kernels get their slots in the order of their launches" in run.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--schedule", "v9"], "'v9' is no schedule"),
        (["--schedule", "v1-0-3-0-0-0", "--seed", 1], "excludes"),
    ],
)
def test_a_bad_schedule_starts_nothing(sim, options, words):
    run = sim(options, "send_first", expect=2)
    assert words in run.stderr
    assert not (run.folder / "trace").exists()
