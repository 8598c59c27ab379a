"""The interposer on virtual GPUs. Its tests on the real libraries are in runtime/record."""

import pytest

RETURN = ("Return", {"result": "success"})


def call(function, count, comm=1, **signature):
    return ("Call", {"comm": comm, "stream": 3, "function": function, "count": count, **signature})


def expected_tape(rank):
    """What tests/programs/recorded_calls.cpp does, apart from completion."""

    def stream(number, kind):
        return ("StreamCreate", {"stream": number, "kind": kind, "device": rank})

    return [
        ("Library", {"name": "nccl"}),
        ("Library", {"name": "cuda"}),
        ("CommCreate", {"comm": 1, "size": 2, "own_rank": rank, "device": rank}),
        RETURN,
        stream(1, "legacy"),
        ("Work", {"stream": 1, "kind": "memset"}),
        ("Copy", {"stream": 1, "from": "pageable", "to": "device", "is_async": False, "bytes": 8}),
        RETURN,
        stream(2, "blocking"),
        ("Copy", {"stream": 2, "from": "device", "to": "pinned", "is_async": True, "bytes": 8}),
        ("Work", {"stream": 2, "kind": "host_function"}),
        ("EventRecord", {"own_event": 1, "stream": 2}),
        stream(3, "non_blocking"),
        ("StreamWait", {"own_event": 1, "stream": 3}),
        ("Synchronize", {"target": "event", "id": 1}),
        RETURN,
        ("QueryDone", {"target": "event", "id": 1}),
        stream(4, "per_thread"),
        ("Synchronize", {"target": "stream", "id": 4}),
        RETURN,
        ("EventDestroy", {"own_event": 1}),
        ("StreamDestroy", {"stream": 2}),
        ("Free", {"device": rank}),
        RETURN,
        call("all_reduce", 1, reduction="sum", type="float32"),
        call("broadcast", 2, peer=1),
        call("broadcast", 3, peer=0),
        call("reduce", 4, reduction="max", peer=1),
        call("all_gather", 5),
        call("reduce_scatter", 6, reduction="avg"),
        call("all_to_all", 7),
        call("gather", 8, peer=0),
        call("scatter", 9, peer=1),
        call("all_reduce", 10, reduction="premul_sum"),
        ("GroupStart", {}),
        call("send", 11, peer=1 - rank),
        call("recv", 11, peer=1 - rank),
        ("GroupEnd", {"launches": True}),
        ("QueryDone", {"target": "stream", "id": 3}),
        ("CommSplit", {"comm": 2, "parent": 1, "color": 0, "key": -rank}),
        RETURN,
        ("CommBound", {"comm": 2, "size": 2, "own_rank": 1 - rank}),
        call("all_reduce", 12, comm=2),
        ("CommEnd", {"comm": 2, "ending": "finalize"}),
        RETURN,
        ("CommEnd", {"comm": 2, "ending": "destroy"}),
        RETURN,
        ("Synchronize", {"target": "device", "id": rank}),
        RETURN,
        ("CommEnd", {"comm": 1, "ending": "abort"}),
        RETURN,
        ("Free", {"device": rank}),
        RETURN,
        ("Exit", {"status": 0, "signal": 0}),
    ]


def select(events, rank, kind):
    return [event for event in events if event["rank"] == rank and event["event"] == kind]


@pytest.fixture(scope="module")
def recorded(ranktape, program, events):
    run = ranktape("sim", "--gpus", 2, "-o", "trace", "--", program("recorded_calls"), expect=0)
    return events(run.folder / "trace")


@pytest.mark.parametrize("rank", [0, 1])
def test_the_tape_holds_the_programs_calls_and_nothing_else(recorded, rank):
    tape = [event for event in recorded if event["rank"] == rank and event["event"] != "Complete"]
    expected = expected_tape(rank)
    assert [event["event"] for event in tape] == [kind for kind, _ in expected]
    for event, (_, fields) in zip(tape, expected, strict=True):
        flat = {**event, **event.get("signature", {})}
        assert {name: flat[name] for name in fields} == fields, event


@pytest.mark.parametrize("rank", [0, 1])
def test_every_call_completes_once_and_in_its_streams_order(recorded, rank):
    completions = select(recorded, rank, "Complete")
    assert [event["call"] for event in completions] == [
        event["index"] for event in select(recorded, rank, "Call")
    ]
    destroy = select(recorded, rank, "CommEnd")[1]
    assert all(event["call"] < event["index"] < destroy["index"] for event in completions)


def test_ranks_share_a_key_and_not_a_gpu(recorded):
    (first,), (second,) = (select(recorded, rank, "CommCreate") for rank in (0, 1))
    assert first["key"] == second["key"]
    assert len({0, first["gpu"], second["gpu"]}) == 3


def test_a_call_cites_its_source_line(recorded, programs):
    (frame,) = select(recorded, 0, "Call")[2]["stack"]["frames"]
    source = programs / "recorded_calls.cpp"
    assert (frame["file"], frame["is_user"]) == (str(source), True)
    assert frame["source"] == source.read_text().splitlines()[frame["line"] - 1]
    assert "ncclBcast(in, 3," in frame["source"]


def test_after_kill_9_every_call_is_on_the_tape(ranktape, program, events):
    run = ranktape("sim", "--gpus", 2, "-o", "trace", "--", program("recorded_calls"), "kill")
    assert run.status != 0
    recorded = events(run.folder / "trace")
    counts = [event["signature"]["count"] for event in select(recorded, 1, "Call")]
    assert counts == list(range(1, 2002))
    assert not select(recorded, 1, "Exit")
