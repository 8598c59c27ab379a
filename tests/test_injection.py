"""`ranktape sim --inject`"""

import re

import pytest


@pytest.fixture
def sim(ranktape, program, check):
    """sim(FAULT, PROGRAM, MODE, *OPTIONS, expect=): the Result, and the trace's report."""

    def run_job(fault, name, mode, *options, expect):
        flags = ["--gpus", 3, "-o", "trace", "--inject", fault, *options]
        run = ranktape("sim", *flags, "--", program(name), mode, expect=expect, timeout=60)
        return run, check(run.folder / "trace")

    return run_job


def codes(report):
    return [(each["code"], each["severity"], each["culprits"]) for each in report["findings"]]


@pytest.mark.parametrize(
    ("kind", "deed"),
    [("kill", "was killed"), ("stall", "was stalled for good"), ("fail", "got ncclSystemError")],
)
def test_an_abort_frees_the_others_and_a_restart_succeeds(sim, events, kind, deed):
    run, report = sim(f"{kind}:rank=1,call=4", "resilient", "restart", expect=0)
    assert set(re.findall(r"aborted in step (\d+)", run.stdout)) == {"4"}
    assert run.stdout.count("finished") == 3
    assert (report["verdict"], codes(report)) == ("clean", [("injected-fault", "warning", [1])])
    (finding,) = report["findings"]
    assert finding["message"].startswith(f"rank 1 {deed} at its NCCL call #4")
    assert "ncclAllReduce" in finding["sites"][0]["source"]
    notices = [each["what"] for each in events(run.folder / "trace") if "what" in each]
    assert sorted(notices) == [
        f"{stage}: {kind}:rank=1,call=4" for stage in ("injected", "to be injected")
    ]


def test_ranks_can_regroup_in_their_own_processes(sim):
    run, report = sim("fail:rank=2,call=3", "resilient", "regroup", expect=0)
    assert (run.stdout.count("aborted in step 3"), run.stdout.count("finished")) == (3, 3)
    assert codes(report) == [("injected-fault", "warning", [2])]


def test_a_handler_that_diverges_is_still_caught(sim):
    _, report = sim("fail:rank=2,call=3", "resilient", "skip", expect=1)
    assert codes(report)[0] == ("collective-mismatch", "error", [2])


def test_a_job_that_does_not_cope_keeps_its_own_status(sim):
    _, report = sim("kill:rank=0,call=2", "resilient", "give-up", expect=1)
    assert report["verdict"] == "inconclusive"
    assert codes(report) == [("injected-fault", "warning", [0])]


@pytest.mark.parametrize("kind", ["kill", "stall"])
def test_hang_after_ends_a_job_that_never_reacts(sim, kind):
    run, report = sim(f"{kind}:rank=2,call=2", "ring", "healthy", "--hang-after", 1, expect=1)
    assert codes(report) == [("injected-fault", "error", [2])]
    assert run.survivors == []


def test_a_fault_of_the_jobs_own_before_the_injection_is_not_excused(sim):
    _, report = sim("kill:rank=1,call=5", "ring", "count", expect=1)
    assert codes(report)[0] == ("collective-mismatch", "error", [1])


def test_a_stall_that_was_waited_out_excuses_nothing(sim):
    _, report = sim("stall:rank=0,call=2,seconds=0.01", "ring", "kill", expect=1)
    assert codes(report) == [("rank-killed", "error", [1]), ("injected-fault", "warning", [0])]


def test_an_injection_that_never_fires_is_inconclusive(sim):
    run, report = sim("kill:rank=1,call=6", "ring", "healthy", expect=3)
    assert report["unknowns"] == [
        "--inject kill:rank=1,call=6 never fired: rank 1 did not get to an NCCL call #6"
    ]
    assert "never fired" in run.stderr


def test_the_seed_picks_the_rank_and_the_call(sim):
    def hit(seed):
        _, report = sim("stall:call=1-5,seconds=0.01", "ring", "healthy", "--seed", seed, expect=0)
        return report["findings"][0]["message"]

    hits = [hit(seed) for seed in range(4)]
    assert len(set(hits)) > 1
    assert hit(2) == hits[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["kill:rank=2"], "'2' is no rank or range within 0-1"), (["kill", "--no-check"], "excludes")],
)
def test_a_bad_injection_starts_nothing(ranktape, options, cause):
    run = ranktape("sim", "--gpus", 2, "--inject", *options, "--", "touch", "ran", expect=2)
    assert cause in run.stderr
    assert list(run.folder.iterdir()) == []


def test_torchrun_restarts_from_the_checkpoint(ranktape, torchrun, programs, check):
    job = torchrun(2, "--max-restarts=1", programs / "restarting_job.py")
    flags = ["--gpus", 2, "-o", "trace", "--inject", "kill:rank=1,call=3"]
    run = ranktape(
        "sim", *flags, "--", *job, env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}, expect=0
    )
    assert re.findall(r"rank 1 begins at step (\d)", run.stdout) == ["0", "2"]
    report = check(run.folder / "trace")
    assert (report["verdict"], codes(report)) == ("clean", [("injected-fault", "warning", [1])])
    assert report["findings"][0]["sites"][0]["source"].strip() == "dist.all_reduce(total)"
