"""The adapter's piece in C++ writes what its Python code writes."""

import pytest
from adapter_tapes import kinds, of_kind, tapes_by_rank

# The interposer's, whose number and order depend on when PyTorch's watchdog and caches act.
TIMED = {"EventRecord", "EventDestroy", "StreamWait", "QueryDone", "Synchronize", "Copy", "Free"}
# Drawn anew by each run.
DRAWN = {"tape", "index", "thread", "time_us", "key", "rendezvous", "gpu"}
DRAWN |= {"send_address", "receive_address"}


@pytest.fixture(scope="module")
def tapes(ranktape, job_python, programs, events):
    def record(is_native):
        job = ("-o", "trace", "--", job_python, programs / "adapter_paths.py")
        env = {"RANKTAPE_NO_NATIVE": None if is_native else 1}
        run = ranktape("sim", "--gpus", 2, "--no-check", *job, env=env, expect=0)
        assert f"in C++: {is_native}" in run.stdout and "no longer recorded" not in run.stderr
        return tapes_by_rank(events(run.folder / "trace"))

    return record(True), record(False)


def essence(tape):
    """Each thread's events, with places in the story for indexes, and offsets for addresses."""
    threads, places, allocations, completions, latest = {}, {}, [], [], {}

    def relative(region):
        address = region["address"]
        start = next(start for start, end in reversed(allocations) if start <= address < end)
        return region | {"address": address - start}

    for event in tape:
        kind = event["event"]
        before, latest[event["thread"]] = latest.get(event["thread"]), kind
        if kind in TIMED or (kind == "Return" and before in TIMED):
            continue
        fields = {name: value for name, value in event.items() if name not in DRAWN}
        for name in fields.keys() & {"call", "sample"}:
            fields[name] = places[fields[name]]
        if kind == "Access":
            allocations += [(a["address"], a["address"] + a["bytes"]) for a in event["allocations"]]
            for name in ("regions", "allocations"):
                fields[name] = list(map(relative, event[name]))
        if kind == "Complete":  # polls find these sooner or later
            completions.append((fields["call"], fields["source"]))
        else:
            story = threads.setdefault(event["thread"], [])
            places[event["index"]] = (list(threads).index(event["thread"]), len(story))
            story.append(fields)
    return [*threads.values(), sorted(completions)]


@pytest.mark.parametrize("rank", [0, 1])
def test_both_write_the_same_events(tapes, rank):
    native, python = (essence(each[rank]) for each in tapes)
    for own, other in zip(native, python, strict=True):
        for event, twin in zip(own, other, strict=True):
            assert event == twin
    written = set(kinds(tapes[0][rank]))
    assert written >= {"SpanBegin", "WaitCall", "Complete", "Access", "Unwinding", "ModelChanged"}
    assert written >= {"ModelInput", "OptimizerStep", "Fingerprints", "WeightsLoaded"}


def test_a_freed_code_object_does_not_lend_its_stack(tapes):
    stacks = [span["stack"]["frames"] for span in of_kind(tapes[0][0], "SpanBegin")]
    made = [
        each["file"] for frames in stacks for each in frames if each["file"].startswith("/made")
    ]
    assert made == [f"/made{number}.py" for number in range(5)]
