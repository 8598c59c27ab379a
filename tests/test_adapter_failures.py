"""What the adapter writes about exceptions, and what happens when the adapter itself fails."""

from itertools import pairwise

import pytest
from adapter_tapes import functions, kinds, line, of_kind, shapes, split_tapes


@pytest.fixture(scope="module")
def tapes(ranktape, job_python, programs, events):
    job = (job_python, programs / "adapter_failures.py")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, env={"RANK": None}, expect=0)
    assert "no longer recorded" not in run.stderr
    return split_tapes(events(run.folder / "trace"))


def failure_in(tapes, function):
    """The one exception that passed through `function`, and its tape."""
    (found,) = (
        (exception, tape)
        for tape in tapes
        for exception in of_kind(tape, "Exception")
        if function in functions(exception)
    )
    return found


def test_only_ranks_write_exceptions_and_each_writes_one(tapes):
    types = sorted(e["type"] for tape in tapes for e in of_kind(tape, "Exception"))
    assert types == [
        "DistStoreError",
        "KeyError",
        "KeyboardInterrupt",
        *["RuntimeError"] * 3,
    ]
    assert len(tapes) == len(types) + 2  # the peer that left, and the survivor of signals


def test_under_spawn_the_failed_layer_is_named(tapes):
    exception, tape = failure_in(tapes, "wrong_shape")
    layer = exception["layer"]
    assert (layer["model"], layer["name"]) == (of_kind(tape, "ModelWrapped")[0]["model"], "1.0")
    assert layer["description"].startswith("Conv2d(3, 8, ")
    assert shapes(layer["inputs"]) == [[2, 5, 4, 4]]
    assert (layer["expected_size"], layer["expected_dimension"]) == (3, 1)
    assert line(exception) == "model(torch.ones(2, 5, 4, 4))"
    assert not exception["is_communication"]
    assert kinds(tape[-2:]) == ["Exception", "Exit"]


def test_under_multiprocessing_a_layer_needs_no_wrapper(tapes):
    layer = failure_in(tapes, "plain_process")[0]["layer"]
    assert (layer["model"], layer["description"]) == (0, "LSTM(6, 2)")
    assert (layer["expected_size"], layer["expected_dimension"]) == (6, -1)


def test_an_interrupt_is_marked(tapes):
    exception, _ = failure_in(tapes, "interrupted")
    assert (exception["is_interrupt"], exception["layer"]) == (True, None)


def test_a_lost_peer_is_communication(tapes):
    exception, tape = failure_in(tapes, "lost_peer")
    assert exception["is_communication"]
    wait, returned = tape[exception["index"] - 2 : exception["index"]]
    assert (wait["event"], returned["result"]) == ("WaitCall", "raised")
    assert wait["call"] not in [complete["call"] for complete in of_kind(tape, "Complete")]


def test_a_rank_is_known_while_it_waits_at_the_rendezvous(tapes):
    exception, tape = failure_in(tapes, "alone_at_rendezvous")
    assert exception["is_communication"]
    assert of_kind(tape, "GroupJoin")[0]["definition"]["members"] == [0, 1, 2, 3, 4]


def test_a_workers_exception_keeps_its_first_line(tapes):
    exception, _ = failure_in(tapes, "bad_loader")
    assert (line(exception), exception["message"]) == ('raise KeyError("sample")', "'sample'")


def test_a_signal_handlers_exception_leaves_nothing_open(tapes):
    (tape,) = (tape for tape in tapes if len(of_kind(tape, "Call")) > 2)
    brackets = [kind for kind in kinds(tape) if kind.startswith("Span")]
    assert brackets == ["SpanBegin", "SpanEnd"] * (len(brackets) // 2)
    assert of_kind(tape, "SpanBegin")[-1]["operation"]["name"] == "barrier"
    blocking = [kind for kind in kinds(tape) if kind != "Complete"]
    assert {second for first, second in pairwise(blocking) if first == "WaitCall"} == {"Return"}


def test_a_process_that_imports_torch_late(ranktape, job_python, programs, events):
    job = (job_python, programs / "adapter_late_import.py")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, env={"RANK": 0}, expect=0)
    (exception,) = of_kind(events(run.folder / "trace"), "Exception")
    assert line(exception) == "torch.ones(2)[5]"


def test_the_job_may_replace_the_excepthook(ranktape, job_python, programs, events):
    job = (job_python, programs / "adapter_failures.py", "own-hook")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, expect=1)
    assert "the job's hook ran" in run.stdout
    (exception,) = of_kind(events(run.folder / "trace"), "Exception")
    assert (exception["type"], exception["message"]) == ("ValueError", "bad\\0\\udc80 é")
    assert functions(exception) == ["own_hook", "wrapper", "<module>"]


def test_a_bug_in_the_adapter_only_ends_the_recording(ranktape, job_python, programs):
    job = (job_python, programs / "adapter_failures.py", "broken-adapter")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, expect=0)
    assert "the job went on with 1.0" in run.stdout
    assert run.stderr.count("the PyTorch adapter failed") == 1
