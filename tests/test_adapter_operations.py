"""What the adapter writes about groups and operations, on gloo."""

import pytest
from adapter_tapes import (
    NO_PEER,
    UNKNOWN_COUNT,
    following,
    functions,
    kinds,
    line,
    of_kind,
    shapes,
    span_at,
    split_tapes,
    tapes_by_rank,
    user_frame,
)


@pytest.fixture(scope="module")
def recorded(ranktape, torchrun, programs, events):
    job = torchrun(2, programs / "adapter_operations.py")
    run = ranktape("record", "--no-check", "-o", "trace", "--", *job, expect=0)
    assert "no longer recorded" not in run.stderr
    return events(run.folder / "trace")


@pytest.fixture(scope="module")
def tapes(recorded):
    return tapes_by_rank(recorded)


def test_torchrun_itself_leaves_no_tape(recorded):
    assert len({event["tape"] for event in of_kind(recorded, "Exit")}) == 2
    assert len(split_tapes(recorded)) == 2


def test_a_rank_says_who_it_is_before_it_waits(tapes):
    tape = tapes[1]
    assert kinds(tape[:6]) == [
        "Library",
        "Library",
        "Identity",
        "GroupJoin",
        "CommCreate",
        "Return",
    ]
    assert (tape[2]["own_rank"], tape[2]["world_size"]) == (1, 2)
    assert [event["name"] for event in tape[:2]] == ["python", "torch"]
    assert tape[3]["definition"] == {
        "name": "0",
        "description": "default_pg",
        "backend": "gloo",
        "members": [0, 1],
        "is_named_by_order": True,
    }


def test_members_join_each_group_and_share_its_key(tapes):
    keys = {}
    for rank, tape in tapes.items():
        for join in of_kind(tape, "GroupJoin"):
            create, done = following(tape, join, 2)
            members = tuple(join["definition"]["members"])
            assert members[create["own_rank"]] == rank
            assert (create["backend"], create["size"], create["device"]) == (
                "gloo",
                len(members),
                -1,
            )
            assert done["result"] == "success"
            group = (join["definition"]["description"], members)
            keys.setdefault(group, set()).add(create["key"])
    assert keys.keys() >= {
        ("default_pg", (0, 1)),
        ("side", (0, 1)),
        ("alone", (1,)),
        ("mesh_columns", (0,)),
        ("mesh_columns", (1,)),
    }
    assert all(len(seen) == 1 for seen in keys.values())
    assert len(set.union(*keys.values())) == len(keys)


def test_every_communicator_ends_once(tapes):
    for tape in tapes.values():
        ends = of_kind(tape, "CommEnd")
        assert sorted(end["comm"] for end in ends) == [
            e["comm"] for e in of_kind(tape, "CommCreate")
        ]
        assert all(kinds(following(tape, end, 1)) == ["Return"] for end in ends)


F32 = "float32"
SIGNATURES = [
    ("ReduceOp.MAX", "all_reduce", "all_reduce", F32, "max", NO_PEER, 6),
    ("torch.zeros(5", "broadcast", "broadcast", "int64", "unknown", 1, 5),
    ("dist.reduce(", "reduce", "reduce", "bfloat16", "sum", 1, 4),
    ("empty(3)], torch", "all_gather", "all_gather", F32, "unknown", NO_PEER, 3),
    ("into_tensor", "all_gather_into_tensor", "all_gather", F32, "unknown", NO_PEER, 7),
    ("scatter_tensor", "reduce_scatter_tensor", "reduce_scatter", F32, "sum", NO_PEER, 4),
    ("reduce_scatter(", "reduce_scatter", "reduce_scatter", F32, "sum", NO_PEER, 6),
    ("dist.gather(", "gather", "gather", F32, "unknown", 0, 9),
    ("dist.scatter(", "scatter", "scatter", F32, "unknown", 0, 9),
    ("empty(4, 3)", "all_to_all_single", "all_to_all", F32, "unknown", NO_PEER, UNKNOWN_COUNT),
    ("coalesced", "all_reduce_coalesced", "all_reduce", F32, "sum", NO_PEER, 5),
    ("to_sparse", "all_reduce", "all_reduce", F32, "sum", NO_PEER, UNKNOWN_COUNT),
    ("barrier(side)", "barrier", "barrier", "unknown", "unknown", NO_PEER, UNKNOWN_COUNT),
    ("ones(11)", "all_reduce", "all_reduce", F32, "sum", NO_PEER, 11),  # inference mode
    ("ones(13)", "all_reduce", "all_reduce", F32, "sum", NO_PEER, 13),  # functional
]


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("expected", SIGNATURES, ids=lambda expected: expected[0])
def test_signatures_count_as_nccl_does(tapes, rank, expected):  # M8
    span = span_at(tapes[rank], expected[0])
    signature = span["operation"]["signature"]
    fields = [signature[name] for name in ("function", "type", "reduction", "peer", "count")]
    assert (span["operation"]["name"], *fields) == expected[1:]
    call, end = following(tapes[rank], span, 2)
    assert (call["event"], call["signature"]) == ("Call", signature)
    assert (end["event"], end["raised"]) == ("SpanEnd", False)


def test_a_root_is_a_rank_of_the_group(tapes):
    operation = span_at(tapes[1], "group=alone")["operation"]
    (join,) = (e for e in of_kind(tapes[1], "GroupJoin") if e["group"] == operation["group"])
    assert (join["definition"]["description"], operation["signature"]["peer"]) == ("alone", 0)


def test_uneven_sizes_are_counted_by_rank(tapes):
    def counts(rank, text):
        operation = span_at(tapes[rank], text)["operation"]
        assert operation["signature"]["count"] == UNKNOWN_COUNT
        return operation["send_counts"], operation["receive_counts"]

    assert counts(0, "empty(4, 3)") == ([6, 6], [6, 6])
    assert counts(0, "sum(rows)") == ([5, 15], [5, 5])
    assert counts(1, "sum(rows)") == ([5, 15], [15, 15])
    assert counts(1, "ones(rank + 1)") == ([2, 2], [1, 2])


def test_tensors_and_the_users_expression(tapes):
    span = span_at(tapes[0], "ReduceOp.MAX")
    tensor = {"type": "float32", "device": "cpu", "shape": [2, 3], "strides": [3, 1]}
    assert span["operation"]["inputs"] == span["operation"]["outputs"] == [tensor]
    frame = user_frame(span)
    assert frame["file"].endswith("/adapter_operations.py")
    if frame["column_end"]:  # from Python 3.11
        expression = frame["source"][frame["column_begin"] : frame["column_end"]]
        assert expression == "dist.all_reduce(grid, op=dist.ReduceOp.MAX)"
    assert functions(span) == [
        "all_reduce",
        "wrapper",
        "collectives",
        "main",
        "wrapper",
        "<module>",
    ]
    assert shapes(span_at(tapes[0], "dist.gather(")["operation"]["outputs"]) == [[9], [9]]
    assert span_at(tapes[1], "dist.gather(")["operation"]["outputs"] == []


def test_a_wait_blocks_until_the_call_completes(tapes):  # P9
    events = following(tapes[0], span_at(tapes[0], "ReduceOp.MAX"), 5)
    assert kinds(events) == ["Call", "SpanEnd", "WaitCall", "Complete", "Return"]
    assert events[2]["call"] == events[3]["call"] == events[0]["index"]


def test_monitored_barrier_waits_inside_its_span(tapes):
    span = next(e for e in of_kind(tapes[1], "SpanBegin") if "monitored" in line(e))
    expected = ["Call", "WaitCall", "Complete", "Return", "SpanEnd"]
    assert kinds(following(tapes[1], span, 5)) == expected


def test_a_refused_call_is_marked(tapes):
    call, returned, end = following(tapes[0], span_at(tapes[0], "ones(rank + 1)"), 3)
    assert (call["event"], returned["result"], end["raised"]) == ("Call", "raised", True)


def test_messages_have_peers_tags_and_sources(tapes):
    send = span_at(tapes[0], "dist.send(")["operation"]["signature"]
    assert (send["function"], send["peer"], send["tag"], send["count"]) == ("send", 1, 7, 2)
    call, _, _, complete = following(tapes[0], span_at(tapes[0], "dist.recv("), 4)
    assert (call["signature"]["peer"], complete["source"]) == (NO_PEER, 1)

    late, early = (span_at(tapes[1], text)["index"] + 1 for text in ("late =", "early ="))
    waits = [wait["call"] for wait in of_kind(tapes[1], "WaitCall")]
    assert waits[waits.index(late) + 1] == early


def test_every_call_that_ran_completes_once(tapes):
    for tape in tapes.values():
        refused = span_at(tape, "ones(rank + 1)")["index"] + 1
        calls = [call["index"] for call in of_kind(tape, "Call") if call["index"] != refused]
        assert sorted(complete["call"] for complete in of_kind(tape, "Complete")) == calls


def test_meta_tensors_write_nothing(tapes):
    assert not [span for span in of_kind(tapes[0], "SpanBegin") if '"meta"' in line(span)]


def test_what_ddp_issues_from_cpp(tapes):  # P6, P7
    tape = tapes[0]
    (wrapped,), (forward,) = of_kind(tape, "ModelWrapped"), of_kind(tape, "ModelInput")

    def issued(text):
        spans = [span for span in of_kind(tape, "SpanBegin") if text in line(span)]
        signatures = [span["operation"]["signature"] for span in spans]
        return spans[0]["index"], [(each["function"], each["count"]) for each in signatures]

    first, calls = issued("DistributedDataParallel(net)")
    assert wrapped["index"] < first
    assert calls == [("all_gather", 1), ("broadcast", 10), ("broadcast", 27), ("broadcast", 1)]
    first, calls = issued("loss = model(")
    assert forward["index"] < first
    assert calls == [("broadcast", 6), ("broadcast", 1)]
    assert issued("loss.backward()")[1] == [("all_reduce", 21)]
