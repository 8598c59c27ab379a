"""A long job's trace stays within --max-size, and what is left still checks and replays."""

import json

import pytest

STEPS = 6000
LIMIT = 256 << 10


@pytest.fixture(scope="module")
def long_job(ranktape, program):
    def run(*arguments, expect):
        flags = ["--gpus", 3, "--max-size", "256K", "-o", "trace"]
        return ranktape("sim", *flags, "--", program("long_job"), STEPS, *arguments, expect=expect)

    return run


def test_a_correct_job_is_bounded_and_clean(long_job, ranktape, check):
    run = long_job(expect=0)
    trace = run.folder / "trace"
    assert "outgrows" not in run.stderr
    assert sum(file.stat().st_size for file in trace.iterdir()) <= LIMIT
    assert len(list(trace.glob("*.dropped.tape"))) == 3
    for flags in [], ["--whole"]:
        report = check(trace, *flags)
        (notice,) = report["notices"]
        assert report["verdict"] == "clean"
        assert f"dropped the {3 * STEPS - report['calls']} earliest calls" in notice
    ranktape("replay", trace, "--schedules", 3, expect=0)
    assert f" {STEPS} " in ranktape("watch", trace, "--once", expect=0).stderr


def test_a_late_fault_is_named_with_its_true_number(long_job, check):
    run = long_job(STEPS - 10, expect=1)
    assert list((run.folder / "trace").glob("*.dropped.tape"))
    (finding,) = check(run.folder / "trace")["findings"]
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [1])
    assert f"collective #{STEPS - 9}" in run.stderr


def test_a_trace_that_is_read_in_parts_counts_truly(ranktape, check):
    options = ["--ranks", 6, "--calls", 150_000, "--fault", "collective-mismatch", "--seed", 40]
    made = ranktape("generate", *options, "-o", "trace", expect=0)
    (truth,) = json.loads(made.stdout)["faults"]
    (finding,) = check(made.folder / "trace")["findings"]
    assert finding["culprits"] == truth["ranks"]
    assert f"collective #{truth['collective']};" in json.dumps(finding)
    assert "from this line, in the steps that were read, were all like" in finding["notes"][-1]


@pytest.mark.parametrize("size", ["10K", "-2G", "2X", "G", "nan", "1e30", "2Gi B"])
def test_a_bad_size_is_refused(ranktape, size):
    result = ranktape("record", f"--max-size={size}", "--", "true", expect=2)
    assert f"such as 500M or 2G, not '{size}'" in result.stderr


@pytest.mark.parametrize("size", ["1048576", "1.5G", "500mb", "2 GiB"])
def test_sizes_are_read_as_people_write_them(ranktape, size):
    ranktape("record", "--no-check", f"--max-size={size}", "--", "true", expect=0)
