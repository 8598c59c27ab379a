"""Dumps that PyTorch itself writes, against the tapes of the same run."""

import pytest

CULPRITS = {"skipped_call": [2], "extra_call": [0], "wrong_call": [1]}


@pytest.fixture(scope="module")
def on_virtual_gpus(forked_jobs):
    return forked_jobs("dumping_jobs.py", ["sim", "--gpus", 4], ["healthy", *CULPRITS])


@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("name", CULPRITS)
def test_dumps_give_the_culprit_of_the_tapes(on_virtual_gpus, check, name, form):
    (from_tapes,) = on_virtual_gpus.findings[name]
    (from_dumps,) = check(on_virtual_gpus.run.folder / "dumps" / name / form)["findings"]
    assert from_dumps["culprits"] == from_tapes["culprits"] == CULPRITS[name]
    if form == "pickle":
        lines = [{site["line"] for site in each["sites"]} for each in (from_dumps, from_tapes)]
        assert lines[0] and lines[0] <= lines[1]  # tapes also show where a rank exited


@pytest.mark.parametrize("form", ["pickle", "json"])
def test_every_kind_of_call_is_clean(on_virtual_gpus, check, form):
    assert check(on_virtual_gpus.run.folder / "dumps" / "healthy" / form)["verdict"] == "clean"


def test_dumps_of_gloo(run, job_python, programs, check):
    job = run(job_python, programs / "dumping_jobs.py", "healthy", "skipped_call")
    assert check(job.folder / "dumps" / "healthy")["findings"] == []
    (finding,) = check(job.folder / "dumps" / "skipped_call")["findings"]
    assert finding["culprits"] == [2]
    assert finding["sites"][0]["file"].endswith("dumping_jobs.py")
