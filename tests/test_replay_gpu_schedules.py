"""`replay --on gpu` under schedules and under a faulty NCCL, on virtual GPUs."""

import functools
import json

import pytest


@pytest.fixture(scope="module")
def trace_of(ranktape, program):
    @functools.cache
    def record(job):
        sim = ["sim", "--gpus", 2, "--no-check", "-o", "trace"]
        return ranktape(*sim, "--", program("timing_faults"), job, expect=0).folder / "trace"

    return record


@pytest.fixture(scope="module")
def witness(trace_of, check):
    return lambda job: check(trace_of(job), "--strict")["findings"][0]["schedule"]


@pytest.fixture(scope="module")
def faulty_nccl(run, programs):
    flags = ("-shared", "-fPIC", "-Wall", "-Werror", "-o", "faulty.so")
    return run("cc", *flags, programs / "faulty_nccl.c", "-ldl", expect=0).folder / "faulty.so"


@pytest.fixture(scope="module")
def replay(ranktape, ranktape_path, trace_of, faulty_nccl):
    """The replay's report. It is not recorded, or `sim` would end a deadlock before it could."""

    def finish(job, *flags, gpus=("--hostile",), fault=None):
        preload = f"LD_PRELOAD={faulty_nccl}:$LD_PRELOAD" if fault else ""
        script = f'unset RANKTAPE_TRACE; {preload} "$@"; echo $? >status'
        command = [ranktape_path, "replay", trace_of(job), "--on", "gpu", "--json", *flags]
        sim = ["sim", "--gpus", 2, *gpus, "--", "sh", "-c", script, "sh"]
        result = ranktape(*sim, *command, env={"FAULT": fault})
        assert result.survivors == [] and result.stdout, str(result)
        report = json.loads(result.stdout)
        status = int((result.folder / "status").read_text())
        assert status == {"clean": 0, "faulty": 1, "inconclusive": 3}[report["verdict"]]
        return report

    return finish


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def says(report, words):
    return any(words in note for note in report["replay_notes"])


def test_gates_reproduce_opposite_orders_which_finish_without_them(replay, witness):
    assert says(replay("opposite_orders"), "all finished")
    report = replay("opposite_orders", "--schedule", witness("opposite_orders"), "--hang-after", 2)
    assert (report["outcome"], codes(report), report["digest"]) == (
        "reproduced",
        ["deadlock"],
        None,
    )
    assert says(report, "2 gates kept kernels from running side by side")


def test_hung_ranks_abort_their_communicators(ranktape, ranktape_path, trace_of, witness, events):
    flags = ("--on", "gpu", "--hang-after", 1, "--schedule", witness("opposite_orders"))
    command = [ranktape_path, "replay", trace_of("opposite_orders"), *flags]
    result = ranktape("sim", "--gpus", 2, "--no-check", "-o", "trace", "--", *command, expect=1)
    endings = [each.get("ending") for each in events(result.folder / "trace")]
    assert endings.count("abort") == 4


def test_the_corrected_job_passes_the_same_schedules_gates(replay, witness):
    report = replay("opposite_orders_fixed", "--schedule", witness("opposite_orders"))
    assert (report["outcome"], report["verdict"]) == ("not reproduced", "clean")
    assert says(report, "gates kept kernels in the schedule's order")


@pytest.mark.parametrize(
    ("job", "need"),
    [("send_first", "a send to wait for its receive"), ("free_between", "cudaFree to wait")],
)
def test_what_no_gate_can_force_is_up_to_the_gpus(replay, witness, job, need):
    schedule = ("--schedule", witness(job))
    lenient = replay(job, *schedule, gpus=())
    assert lenient["outcome"] == "not enforced"
    assert says(lenient, "all finished") and says(lenient, f"the schedule needs {need}")
    strict = replay(job, *schedule, "--hang-after", 1, gpus=schedule)
    assert (strict["outcome"], codes(strict)) == ("reproduced", ["deadlock"])
    assert not says(strict, "side by side")


def test_an_expired_gate_is_inconclusive(replay, witness):
    flags = ("--schedule", witness("opposite_orders"), "--gate-budget", 10)
    report = replay("opposite_orders_fixed", *flags, fault="1")
    assert (report["outcome"], report["verdict"]) == ("not enforced", "inconclusive")
    assert report["unknowns"][0].startswith("a gate expired before rank 0's all_reduce")
    assert says(report, "all finished")


def test_a_hang_that_the_trace_does_not_explain_is_a_finding(replay):
    report = replay("opposite_orders_fixed", "--hang-after", 2, "--seed", 3, fault="600")
    [finding] = report["findings"]
    assert (finding["code"], finding["severity"]) == ("replay-hang", "error")
    assert finding["culprits"] == []
    assert finding["notes"][1] == (
        "ranks 0-1 are in all_reduce of 1 float32 (sum), its call 4 on the tape's communicator 1"
    )
    assert "ncclAllReduce" in finding["sites"][0]["source"]
    assert "--seed 3 repeats this run's delays" in finding["help"]


def test_a_wrong_result_is_a_finding_and_ends_the_search(replay):
    report = replay("opposite_orders_fixed", "--schedules", 5, fault="max")
    [finding] = report["findings"]
    assert (finding["code"], finding["culprits"], report["schedules"]) == ("wrong-result", [], 1)
    assert finding["notes"][1:3] == [
        f"rank {rank}: first at element 0 of all_reduce of 1 float32 (sum), "
        "its call 4 on the tape's communicator 1"
        for rank in (0, 1)
    ]


@pytest.mark.parametrize("job", ["opposite_orders_fixed", "send_first_fixed", "free_between_fixed"])
def test_delays_find_nothing_in_a_correct_job(replay, job):
    report = replay(job, "--seed", 1, "--schedules", 4)
    assert (report["verdict"], report["schedules"], report["outcome"]) == ("clean", 4, None)
