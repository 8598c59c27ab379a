"""Correct jobs that could raise a false alarm, and faults whose cause is easy to lose."""

import pytest


@pytest.fixture(scope="module")
def report_of(ranktape, job_python, programs, check):
    def run_job(name, expect):
        job = [job_python, programs / "unusual_jobs.py", name]
        run = ranktape("sim", "--gpus", 2, "-o", "trace", "--", *job, expect=expect)
        return check(run.folder / "trace")

    return run_job


@pytest.mark.parametrize("name", ["two_backends", "renumbered", "side_by_side"])
def test_a_correct_job_is_clean(report_of, name):
    report = report_of(name, expect=0)
    assert (report["verdict"], report["findings"]) == ("clean", [])


def test_batched_messages_keep_the_users_line(report_of):
    report = report_of("batched_messages", expect=1)
    (finding,) = report["findings"]
    assert (finding["code"], report["calls"]) == ("message-mismatch", 4)
    assert ["batch_isend_irecv" in site["source"] for site in finding["sites"]] == [True, True]


def test_an_exception_is_not_lost_behind_its_clean_up(report_of):
    (finding,) = report_of("barrier_in_finally", expect=1)["findings"]
    assert finding["culprits"] == [1]
    assert finding["sites"][0]["source"].strip() == 'raise ValueError("bad sample")'
    assert any("ValueError: bad sample" in note for note in finding["notes"])
