"""Faults that a run gets away with: each is found from its trace, and repeated from its string."""

import json
import re

import pytest

SIM = ("sim", "--gpus", 2)
# The code, the culprits, and words of the notes or the help.
FAULTS = {
    "read_before_wait": ("buffer-race", [1], "call wait() on the work that all_reduce returns"),
    "read_after_further_calls": ("buffer-race", [0, 1], "before neg"),
    "item_before_wait": ("buffer-race", [0, 1], "before item"),
    "copy_before_wait": ("buffer-race", [0, 1], "before a copy to the host"),
    "no_wait_stream": ("buffer-race", [0, 1], "wait_stream"),
    "no_record_stream": ("buffer-race", [0, 1], "record_stream"),
    "refilled_while_sending": ("buffer-race", [0], "call wait() on the work that send returns"),
    "interleaved_columns": ("buffer-race", [0, 1], "wait_stream"),
    "opposite_orders": ("deadlock", [], "kernels of both groups at once"),
}
HEALTHY = [
    *(f"fixed_{name}" for name in FAULTS),
    "other_rows_by_index",
    "never_waited_for",
    "waited_for_late",
    "polled",
]


@pytest.fixture(scope="module")
def faulty(forked_jobs):
    return forked_jobs("racing_jobs.py", SIM, list(FAULTS), expect=0)


@pytest.fixture(scope="module")
def healthy(forked_jobs):
    return forked_jobs("racing_jobs.py", SIM, HEALTHY, expect=0)


def replay(ranktape, trace, *options, expect):
    return json.loads(ranktape("replay", trace, "--json", *options, expect=expect).stdout)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_with_its_lines_and_its_remedy(faulty, programs, name):
    code, culprits, words = FAULTS[name]
    [finding] = faulty.findings[name]
    assert (finding["code"], finding["evidence"]) == (code, "possible")
    assert finding["culprits"] == culprits
    assert words in " ".join(finding["notes"] + finding["help"])
    source = (programs / "racing_jobs.py").read_text().splitlines()
    tagged = {number for number, line in enumerate(source, 1) if line.endswith(f"# {name}")}
    assert {site["line"] for site in finding["sites"]} == tagged


@pytest.mark.parametrize("name", FAULTS)
def test_its_schedule_repeats_it(faulty, ranktape, name):
    [finding] = faulty.findings[name]
    trace = faulty.run.folder / "trace"
    report = replay(ranktape, trace, "--schedule", finding["schedule"], expect=1)
    assert report["outcome"] == "reproduced"
    assert finding["message"] in [each["message"] for each in report["findings"]]
    assert replay(ranktape, trace, "--schedule", finding["schedule"], expect=1) == report


def test_their_healthy_twins_survive_many_schedules(healthy, ranktape):
    assert (healthy.report["verdict"], healthy.report["findings"]) == ("clean", [])
    report = replay(ranktape, healthy.run.folder / "trace", "--schedules", 300, expect=0)
    assert (report["schedules"], report["findings"]) == (300, [])


def test_no_races_leaves_the_tensor_ops_off_the_tape(forked_jobs, events):
    jobs = forked_jobs("racing_jobs.py", (*SIM, "--no-races"), ["read_before_wait"], expect=0)
    assert jobs.report["findings"] == []
    assert "Access" not in {event["event"] for event in events(jobs.run.folder / "trace")}


@pytest.mark.parametrize("scheduler", ["random", "pct", "stragglers", "exhaustive"])
def test_each_scheduler_says_what_it_explored(healthy, ranktape, scheduler):
    options = ("--scheduler", scheduler, "--schedules", 3)
    report = replay(ranktape, healthy.run.folder / "trace", *options, expect=0)
    assert (report["schedules"], report["exhaustive"]) == (3, False)
    assert "not every schedule" in report["replay_notes"][0]
    runs = re.match(rf"runs, summed over {len(HEALTHY)} jobs: (\d+) ", report["replay_notes"][0])
    assert 3 < int(runs[1]) <= 3 * len(HEALTHY)  # a job may have fewer than 3 to exhaust


OVERLAPPING = [
    "ddp_with_views_and_a_hook",
    "ddp_with_unused_parameters_and_zero",
    "fsdp1_with_prefetch",
    "hybrid_fsdp2",
    "fsdp2_over_tensor_parallel",
    "pipeline_over_fsdp2",
    "interleaved_pipeline",
    "lists_and_objects",
    "ring_with_prefetch",
]


def test_pytorchs_own_overlapping_raises_no_alarm(forked_jobs, ranktape):
    jobs = forked_jobs("overlapping_jobs.py", ("sim", "--gpus", 4), OVERLAPPING, expect=0)
    report = replay(ranktape, jobs.run.folder / "trace", "--schedules", 30, expect=0)
    assert (report["verdict"], report["findings"]) == ("clean", [])


def test_races_inside_a_library_are_one_warning_that_names_it(forked_jobs):
    names = ["fsdp2_robbed_of_its_waits"]
    jobs = forked_jobs("overlapping_jobs.py", ("sim", "--gpus", 4), names, expect=0)
    [first, *_] = [each for each in jobs.report["findings"] if each["severity"] == "warning"]
    assert first["message"].startswith("inside torch.distributed.fsdp")
