"""NCCL, streams, events and copies on virtual GPUs. The programs check their own values."""

import pytest

NCCL = ["processes", "threads", "one_thread"]
STREAMS = ["default_streams", "deferred_copies", "host_function", "queries", "fork", "early_free"]


def passed(run):
    return [line.removeprefix("passed: ") for line in run.stdout.splitlines()]


@pytest.fixture(scope="module")
def sim(ranktape, program):
    def run(name, scenario, *options, expect):
        job = [program(name), scenario]
        return ranktape("sim", "--gpus", 4, "-o", "trace", *options, "--", *job, expect=expect)

    return run


@pytest.mark.parametrize("scenario", NCCL)
def test_nccl_gives_the_right_values(sim, scenario):
    assert passed(sim("virtual_nccl", scenario, expect=0)) == [scenario]


def test_refused_calls_leave_the_communicator_usable(sim):
    run = sim("virtual_nccl", "refusals", "--no-check", expect=0)
    assert passed(run) == ["refusals"]
    assert "ncclSignal: not supported" in run.stderr


def test_ranks_may_share_a_gpu_when_nccl_is_told_so(sim):
    assert passed(sim("virtual_nccl", "shared_gpu", expect=0)) == ["shared_gpu"]


def test_abort_frees_a_waiting_thread(sim):
    assert passed(sim("virtual_nccl", "abort", "--no-check", expect=0)) == ["abort"]


@pytest.mark.parametrize("scenario", STREAMS)
def test_streams_keep_their_order(sim, scenario):
    assert passed(sim("virtual_streams", scenario, expect=0)) == [scenario]


def test_a_query_lets_its_thread_issue_what_the_work_needs(sim):
    # Its ranks use two communicators in opposite orders, which the check would report.
    assert passed(sim("virtual_streams", "query_ahead", "--no-check", expect=0)) == ["query_ahead"]


def test_an_earlier_programs_rank_is_not_missed_by_the_next(sim):
    assert passed(sim("virtual_streams", "second_program", expect=0)) == ["second_program"]


def test_a_missing_wait_reads_the_stale_value(sim):
    run = sim("virtual_streams", "missing_wait", "--no-check", expect=0)
    assert passed(run) == ["missing_wait"]


def test_a_wait_that_no_gpu_makes_is_the_simulators_limit(sim):
    run = sim("virtual_streams", "compute_ahead", expect=3)
    assert "simulator-limit" in run.stderr
    assert not run.survivors


def test_the_same_wait_by_the_program_is_its_deadlock(sim, check):
    run = sim("virtual_streams", "synchronize_ahead", expect=1)
    assert [finding["code"] for finding in check(run.folder / "trace")["findings"]] == ["deadlock"]


def test_a_job_that_waits_for_a_dead_rank_is_stopped(sim, check):
    run = sim("virtual_streams", "peer_dies", expect=1)
    assert check(run.folder / "trace")["findings"][0]["culprits"] == [1]
    assert not run.survivors


def test_without_a_coordinator_only_nccl_fails(run, build_dir, program):
    library = build_dir / "lib" / "ranktape" / "libranktape_virtual.so"
    env = {"LD_PRELOAD": library, "RANKTAPE_GPUS": 4, "RANKTAPE_COORDINATOR": "gone"}
    assert run("true", env=env, expect=0).stderr == ""
    failed = run(program("virtual_nccl"), "one_thread", env=env, expect=9)
    assert "cannot use the virtual GPUs' coordinator: cannot connect to gone" in failed.stderr


def test_pytorchs_collectives_give_the_right_values(ranktape, torchrun, programs):
    job = torchrun(4, programs / "virtual_collectives.py")
    run = ranktape("sim", "--gpus", 4, "--", *job, expect=0)
    parts = ["reductions", "movements", "messages", "asynchronous", "subgroups", "training"]
    assert passed(run) == parts
