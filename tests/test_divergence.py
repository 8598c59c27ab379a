"""Faults that surface late, ranks that are elsewhere, and cycles outside NCCL."""

import json

import pytest

AFTERWARDS = {
    "two_ranks_skip_backward": ("unmatched-call", [1, 2], "rank 2 did the same later"),
    "constant_loss": ("unmatched-call", [2], "reached none of the model's parameters"),
    "window_differs": ("unmatched-call", [0], "rank 0 ran forward pass #4 under no_sync"),
    "metric_on_one_rank": ("unmatched-call", [0], "out of step from collective #6 on"),
    "metric_skipped_in_one_step": ("collective-mismatch", [1], "on every rank in every step"),
    "extra_batch_beside_uneven_windows": ("unmatched-call", [0], "the same number of batches"),
    "barrier_beside_an_unused_head": ("collective-mismatch", [1], "a barrier needs every rank"),
    "expert_idle_on_one_rank": ("unused-parameters", [2], "layers.1.bias got no gradient"),
    "raises_after_a_caught_timeout": ("rank-exception", [0], "ValueError: bad sample"),
    "buffer_grows": ("collective-mismatch", [1], "buffer cache is float32[5]"),
    "terminated_alone": ("rank-killed", [2], "was ended by SIGTERM"),
    "exits_early": ("rank-exited", [1], "exited with status 3"),
    "crashes": ("rank-killed", [2], "crashed with SIGSEGV"),
}
# These would hang for the job's whole timeout, and the test's.
LIVE = {
    "key_set_too_late": (["sim", "--gpus", 3], "deadlock", [1], "key 'address' of the store"),
    "gloo_against_nccl": (["sim", "--gpus", 3], "deadlock", [2], "barrier"),
    "backward_against_another_group": (["record"], "deadlock", [0], "part of the backward pass"),
    "group_skipped": (["record"], "group-mismatch", [2], "new group #1"),
    "two_are_stuck": (["record", "--hang-after", 2], "rank-stalled", [1, 2], "rank 1 was busy"),
}


def expect(finding, code, culprits, words):
    assert (finding["code"], finding["culprits"]) == (code, culprits)
    assert words in " ".join([finding["message"], *finding["notes"], *finding["help"]])
    cited = [site["ranks"] for site in finding["sites"] if "# fault" in site["source"]]
    assert set(culprits) <= {rank for ranks in cited for rank in ranks}, json.dumps(finding)


@pytest.fixture(scope="module")
def finished(forked_jobs):
    names = [*AFTERWARDS, "two_raise"]
    return forked_jobs("diverging_jobs.py", ["record"], names).findings


@pytest.mark.parametrize("name", AFTERWARDS)
def test_the_report_goes_back_to_the_cause(finished, name):
    (finding,) = finished[name]
    expect(finding, *AFTERWARDS[name])


def test_each_root_gets_a_finding(finished):
    messages = {finding["message"] for finding in finished["two_raise"]}
    assert messages == {"rank 0 raised KeyError: 'label'", "rank 1 raised ValueError: bad sample"}


def test_a_rank_that_comes_after_the_timeout_is_still_the_culprit(forked_jobs):
    name = "wakes_up_too_late"
    jobs = forked_jobs("diverging_jobs.py", ["record"], [name], env={"JOB_TIMEOUT": 3})
    (finding,) = jobs.findings[name]
    expect(finding, "rank-stalled", [1], "asleep")


@pytest.fixture(scope="module")
def run_live(ranktape, job_python, programs, check):
    def run_job(wrapper, name, status):
        job = [job_python, programs / "diverging_jobs.py", name]
        command = [*wrapper, "--stop-on-error", "-o", "trace", "--", *job]
        run = ranktape(*command, expect=status, env={"JOB_TIMEOUT": 600}, timeout=60)
        return check(run.folder / "trace")

    return run_job


@pytest.mark.parametrize("name", LIVE)
def test_a_hang_is_diagnosed_while_the_job_runs(run_live, name):
    wrapper, *expected = LIVE[name]
    (finding,) = run_live(wrapper, name, 1)["findings"]
    expect(finding, *expected)


def test_tensors_on_one_gpu_are_named_as_that(run_live):
    (finding,) = run_live(["sim", "--gpus", 3], "all_on_one_gpu", 1)["findings"]
    assert finding["code"] == "duplicate-device"
    assert {1, 2} <= set(finding["culprits"])


def test_a_cycle_is_the_jobs_if_a_gpus_host_would_block_too(run_live):
    (finding,) = run_live(["sim", "--gpus", 3], "groups_in_another_order", 1)["findings"]
    assert (finding["code"], finding["culprits"]) == ("deadlock", [0])


def test_a_cycle_that_a_gpus_host_would_run_through_is_not(run_live):
    report = run_live(["sim", "--gpus", 3], "runs_ahead", 3)
    assert [finding["code"] for finding in report["findings"]] == ["simulator-limit"]


@pytest.mark.parametrize("name", ["key_set_by_a_thread", "barrier_joined_by_a_thread"])
def test_a_wait_that_a_timeout_or_another_thread_will_end_is_no_deadlock(run_live, name):
    assert run_live(["record"], name, 0)["verdict"] == "clean"


def test_a_rank_that_is_stuck_before_it_joins_is_found(ranktape, torchrun, tmp_path, check):
    script = tmp_path / "late.py"
    script.write_text(
        "import os, threading, torch\n"
        "if os.environ['RANK'] == '1':\n"
        "    threading.Event().wait()  # fault\n"
        "torch.distributed.init_process_group('gloo')\n"
    )
    wrapper = ["record", "--hang-after", 4, "--stop-on-error", "-o", "trace", "--"]
    run = ranktape(*wrapper, *torchrun(2, script), expect=1, timeout=60)
    (finding,) = check(run.folder / "trace")["findings"]
    expect(finding, "rank-stalled", [1], "had not reached group creation")
