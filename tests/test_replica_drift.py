"""Replicas that drift apart are found, with the step and the cause. Correct jobs stay clean."""

import pytest

DRIFT = "replica-drift"
FAULTS = {
    "bypassed": (DRIFT, [], "at optimizer step #3: gradients were never reduced"),
    "wrapper_dropped": (DRIFT, [], "at optimizer step #2: gradients were never reduced"),
    "bypassed_by_hand": (DRIFT, [], "at backward pass #1: gradients were never reduced"),
    "last_window_unsynced": (DRIFT, [], "at optimizer step #3: gradients were never reduced"),
    "scaled_after_reduction": (DRIFT, [2], "#2: gradients were reduced, but then changed"),
    "late_clipping": (
        DRIFT,
        [1],
        "between optimizer step #59 and #74: gradients were reduced, but",
    ),
    "late_rate": (DRIFT, [0], "at optimizer step #75: the optimizer's learning rate differs"),
    "momentum_differs": (DRIFT, [1], "the optimizer's setting 'momentum' differs"),
    "state_on_one_rank": (DRIFT, [0], "at optimizer step #4: the optimizer's state differs"),
    "weights_on_one_rank": (DRIFT, [0], "only rank 0 loaded weights"),
    "step_skipped": (DRIFT, [1, 2], "ranks 1-2 skipped a step"),
    "clamped_on_one_rank": (DRIFT, [2], "after optimizer step #2: parameters were changed"),
    "clamped_beside_a_harmless_load": (DRIFT, [2], "parameters were changed on their own"),
    "clamped_after_the_last_sample": (DRIFT, [1], "between optimizer step #59 and #70"),
    "optimizer_lacks_a_layer": (DRIFT, [1], "optimizers hold different parameters"),
    "step_repeated": (DRIFT, [1], "rank 1 took an extra step"),
    "unfrozen_after_wrapping": (DRIFT, [], "at optimizer step #3: gradients were never reduced"),
    "replicas_seeded_apart": (DRIFT, [], "they did not start equal"),
    "head_unused": ("unused-parameters", [0, 1, 2], "spare.weight got no gradient on any rank"),
}
CORRECT = [
    "uneven_accumulation",
    "own_buffers_and_experts",
    "joined_epochs",
    "sharded_optimizer",
    "sharded_by_hand",
    "local_sgd",
    "reduced_by_hand",
    "exported_on_one_rank",
    "calibrated_on_one_rank",
    "evaluated_apart",
    "tuned_apart_afterwards",
    "two_backward_passes",
    "offloaded_state",
]
ON_GPUS = ["scaled_after_reduction", "state_on_one_rank", "joined_epochs"]


@pytest.fixture(scope="module")
def run_jobs(forked_jobs):
    return lambda *arguments: forked_jobs("replica_jobs.py", *arguments)


@pytest.fixture(scope="module")
def on_gloo(run_jobs):
    return run_jobs(["record"], [*FAULTS, *CORRECT, "adapted_apart"])


@pytest.fixture(scope="module")
def on_gpus(run_jobs):
    return run_jobs(["sim", "--gpus", 3], ON_GPUS)


def expect_fault(findings, name):
    (finding,) = findings
    code, culprits, words = FAULTS[name]
    assert (finding["code"], finding["culprits"]) == (code, culprits)
    assert words in finding["message"]
    assert finding["sites"][0]["source"].endswith("# fault")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_with_its_cause(on_gloo, name):
    expect_fault(on_gloo.findings[name], name)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_job_is_clean(on_gloo, name):
    assert (on_gloo.findings[name], on_gloo.unknowns[name]) == ([], [])


def test_a_new_optimizer_that_bypasses_the_wrapper_is_only_a_warning(on_gloo):
    assert [finding["severity"] for finding in on_gloo.findings["adapted_apart"]] == ["warning"]


def test_every_job_ran_to_its_end(on_gloo, on_gpus):
    assert (on_gloo.run.status, on_gpus.run.status) == (0, 0)


def test_only_the_parameters_that_differ_are_named(on_gloo):
    (finding,) = on_gloo.findings["scaled_after_reduction"]
    assert "1 of 4 parameters differs: 2.weight" in finding["notes"]


def test_virtual_gpus_give_the_same_findings(on_gpus):
    for name in ON_GPUS[:-1]:
        expect_fault(on_gpus.findings[name], name)
    assert (on_gpus.findings["joined_epochs"], on_gpus.unknowns["joined_epochs"]) == ([], [])


def test_without_fingerprints_the_report_says_what_it_did_not_watch(run_jobs):
    report = run_jobs(["record", "--no-fingerprints"], ["bypassed"]).report
    assert (report["verdict"], report["samples_compared"]) == ("clean", 0)
    assert report["notices"] == ["replica drift: fingerprints were turned off"]
