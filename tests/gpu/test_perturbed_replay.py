"""Replay under delays and gates. The traces come from virtual GPUs, since the jobs need two."""

import pytest


@pytest.fixture(scope="module")
def record_on_two(ranktape, program):
    def record(name, job):
        sim = ["sim", "--gpus", 2, "--no-check", "-o", "trace"]
        return ranktape(*sim, "--", program(name), job, expect=0).folder / "trace"

    return record


def test_delays_change_no_result(machine, record_on_two):
    trace = record_on_two("replay_workload", "tour")
    flags = ("--seed", 2, "--schedules", 3)
    report = machine.replay(trace, flags)
    assert (report["verdict"], report["schedules"]) == ("clean", 3)
    assert report["digest"] == machine.virtual_twin().replay(trace, flags)["digest"]


def test_gates_bring_a_deadlock_about_and_leave_the_gpu_usable(machine, record_on_two, check):
    faulty = record_on_two("timing_faults", "opposite_orders")
    schedule = ("--schedule", check(faulty)["findings"][0]["schedule"])
    patience = 15 if machine.is_real else 2  # real NCCL takes seconds to make a communicator
    report = machine.replay(faulty, (*schedule, "--hang-after", patience), expect=1)
    assert report["outcome"] == "reproduced"

    report = machine.replay(record_on_two("timing_faults", "opposite_orders_fixed"), schedule)
    assert (report["outcome"], report["verdict"]) == ("not reproduced", "clean")
