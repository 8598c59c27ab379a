"""What the adapter writes about wrapped models."""

import pytest
from adapter_tapes import entries, functions, line, of_kind, shapes, span_at, split_tapes


@pytest.fixture(scope="module")
def tape(ranktape, job_python, programs, events):
    """The program itself asserts that models are freed, and that torch.compile is undisturbed."""
    job = (job_python, programs / "adapter_models.py")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, expect=0)
    assert "no longer recorded" not in run.stderr
    (only,) = split_tapes(events(run.folder / "trace"))
    return only


@pytest.fixture(scope="module")
def changes(tape):
    return [event for event in of_kind(tape, "ModelChanged") if event["model"] == 1]


def after(changes, text):
    (change,) = (event for event in changes if text in (line(event) or ""))
    return entries(change)


def replicated(event):
    return [name for name, entry in entries(event).items() if entry["is_replicated"]]


def test_the_layout_of_a_wrapped_model(tape):
    wrapped = of_kind(tape, "ModelWrapped")[0]
    assert (wrapped["wrapper"], wrapped["group"]) == ("DistributedDataParallel", 1)
    assert line(wrapped) == "model = DistributedDataParallel(net)"
    assert [
        (name, entry["tensor"]["shape"], entry["is_buffer"], entry["requires_grad"])
        for name, entry in entries(wrapped).items()
    ] == [
        ("body.weight", [3, 4], False, True),
        ("head.weight", [2, 3], False, True),
        ("head.bias", [2], False, False),
        ("steps", [1], True, False),
    ]


def test_only_what_ddp_synchronises_is_replicated(tape):
    ordinary, partial, unsynchronised, _ = of_kind(tape, "ModelWrapped")
    assert replicated(ordinary) == ["body.weight", "head.weight", "head.bias", "steps"]
    assert replicated(partial) == ["head.weight", "head.bias"]
    assert replicated(unsynchronised) == ["body.weight", "head.weight", "steps"]


def test_each_changing_line_writes_one_event(changes):
    assert [line(change) for change in changes] == [
        "model.double()",
        "net.head.half()",
        "nn.ModuleList([model]).float()",
        "net.body.weight.data = torch.ones(4, 3).t()",
        "net.body.weight.requires_grad_(False)",
        "net.requires_grad_(True)",
        "parameter.requires_grad = False",
        "net.head.weight = nn.Parameter(torch.ones(2, 3, dtype=torch.bfloat16))",
        "net.head = nn.Linear(3, 9)",
        'net.register_buffer("scale", torch.ones(2))',
        "del net.scale",
        'net.load_state_dict({"steps": torch.zeros(1).long()}, strict=False, assign=True)',
        None,  # a buffer's `data`, which only the next forward pass notices
    ]
    assert functions(changes[0])[:2] == ["double", "changes"]


def test_each_change_carries_the_new_layout(changes):
    types = [entry["tensor"]["type"] for entry in after(changes, "half").values()]
    assert types == ["float64", "float16", "float16", "float64"]
    assert after(changes, ".t()")["body.weight"]["tensor"]["strides"] == [1, 3]
    assert not any(entry["requires_grad"] for entry in after(changes, "parameter.req").values())
    assert after(changes, "nn.Parameter")["head.weight"]["tensor"]["type"] == "bfloat16"
    assert after(changes, "nn.Linear")["head.bias"]["tensor"]["shape"] == [9]
    assert after(changes, "register_buffer")["scale"]["is_replicated"]
    assert "scale" not in after(changes, "del net")
    assert after(changes, "assign")["steps"]["tensor"]["type"] == "int64"
    assert entries(changes[-1])["steps"]["tensor"]["shape"] == [8]


def test_inputs_are_found_in_nested_arguments(tape, changes):
    nested, evaluating, compiled = of_kind(tape, "ModelInput")
    assert shapes(nested["tensors"]) == [[5, 4], [6], [7]]
    assert (nested["is_training"], nested["is_grad_enabled"]) == (True, False)
    assert not evaluating["is_training"]
    assert evaluating["index"] == changes[-1]["index"] + 1
    assert (shapes(compiled["tensors"]), compiled["is_grad_enabled"]) == ([[16, 4]], True)


def test_a_graph_break_is_recorded(tape):
    assert span_at(tape, "dist.barrier()")["operation"]["name"] == "barrier"


def test_the_collectives_of_a_whole_graph_are_recorded(tape):
    operations = [span["operation"] for span in of_kind(tape, "SpanBegin")]
    compiled = [each["signature"] for each in operations if shapes(each["inputs"]) == [[17]]]
    assert [each["function"] for each in compiled] == ["all_reduce", "all_gather"] * 2


def test_the_fake_backend_writes_nothing(tape):
    assert [event["world_size"] for event in of_kind(tape, "Identity")] == [1, 1, 1]
    assert not [span for span in of_kind(tape, "SpanBegin") if "ones(99)" in line(span)]


def test_a_group_made_again_has_a_new_key(tape):
    assert [join["definition"]["name"] for join in of_kind(tape, "GroupJoin")] == ["0"] * 3
    assert len({create["key"] for create in of_kind(tape, "CommCreate")}) == 3
