"""What the adapter writes around NCCL and DataParallel, on virtual GPUs."""

import pytest
from adapter_tapes import (
    UNKNOWN_COUNT,
    following,
    functions,
    line,
    of_kind,
    shapes,
    span_at,
    tapes_by_rank,
)


@pytest.fixture(scope="module")
def tapes(ranktape, torchrun, programs, events):
    job = torchrun(2, programs / "adapter_gpus.py")
    run = ranktape("sim", "--gpus", 2, "--no-check", "-o", "trace", "--", *job, expect=1)
    assert "no longer recorded" not in run.stderr
    return tapes_by_rank(events(run.folder / "trace"))


def calls_in(tape, span):
    """The backend and signature of each Call in the span."""
    backends = {create["comm"]: create["backend"] for create in of_kind(tape, "CommCreate")}
    later = following(tape, span, len(tape))
    inside = later[: later.index(of_kind(later, "SpanEnd")[0])]
    return [(backends.get(call["comm"]), call["signature"]) for call in of_kind(inside, "Call")]


def test_the_tensors_device_chooses_the_backend(tapes):
    for text, backend in (("ReduceOp.AVG", "nccl"), ("ones(4))", "gloo")):
        span = span_at(tapes[1], text)
        assert calls_in(tapes[1], span) == [(backend, span["operation"]["signature"])]
    assert span_at(tapes[1], "ReduceOp.AVG")["operation"]["inputs"][0]["device"] == "cuda:1"


def test_gloo_and_nccl_do_not_share_numbers(tapes):
    comms = [event["comm"] for event in tapes[0] if event["event"] in ("CommCreate", "CommSplit")]
    assert len(comms) >= 4
    assert sorted(comms) == list(range(1, len(comms) + 1))


def test_an_uneven_list_has_counts_by_rank(tapes):  # P3
    operation = span_at(tapes[0], "all_gather(uneven")["operation"]
    assert operation["signature"]["count"] == UNKNOWN_COUNT
    assert (operation["send_counts"], operation["receive_counts"]) == ([1, 1], [1, 2])


def test_nccl_ignores_tags(tapes):  # P5
    signature = span_at(tapes[0], "tag=7")["operation"]["signature"]
    assert (signature["function"], signature["peer"], signature["tag"]) == ("send", 1, 0)


def test_a_split_group_is_joined(tapes):
    for rank, tape in tapes.items():
        group = of_kind(tape, "GroupJoin")[1]["definition"]
        assert (group["description"], group["members"]) == ("single", [rank])
        assert not group["is_named_by_order"]


def test_the_autograd_thread_borrows_the_callers_stack(tapes):
    span = span_at(tapes[0], "loss.backward()")
    assert span["thread"] != of_kind(tapes[0], "ModelInput")[0]["thread"]
    assert span["operation"]["signature"]["count"] == 15


def test_data_parallel_scatters(tapes):
    batched, unbatched = of_kind(tapes[0], "InputScattered")
    assert (batched["input"], batched["dimension"]) == (0, 0)
    assert shapes(batched["pieces"]) == [[3, 6], [2, 6]]
    assert [piece["device"] for piece in batched["pieces"]] == ["cuda:0", "cuda:1"]
    assert shapes(unbatched["pieces"]) == [[3], [3]]
    assert [event["model"] for event in of_kind(tapes[0], "ModelInput")] == [1, 2, 2]


def test_a_failure_in_a_replica_names_the_original_layer(tapes):
    (exception,) = of_kind(tapes[0], "Exception")
    layer = exception["layer"]
    assert (layer["model"], layer["name"], layer["expected_size"]) == (2, "0", 6)
    assert shapes(layer["inputs"]) == [[3]]
    assert exception["message"].endswith("shapes cannot be multiplied (1x3 and 6x2)")
    assert line(exception) == "parallel(torch.ones(6, device=device))"
    stack = functions(exception)
    assert stack[0] == "forward"
    assert stack.index("_worker") + 1 == stack.index("parallel_apply")
