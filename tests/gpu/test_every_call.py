"""A C++ job that makes every kind of NCCL call, on three ranks that share the GPU."""


def test_every_kind_of_call_records_and_replays(machine, program, check):
    job = machine.record("every_call", program("replay_workload"), "tour", expect=0)
    trace = job.folder / "trace"
    assert check(trace)["verdict"] == "clean"
    # The replay's values are exact, so NCCL's order of reduction cannot show (D4).
    assert machine.replay(trace)["digest"] == machine.virtual_twin().replay(trace)["digest"]
