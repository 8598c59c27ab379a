"""Ways for the adapter's tests to look at the events of `show --json`."""

NO_PEER = -(2**31)
UNKNOWN_COUNT = 2**64 - 1


def split_tapes(events):
    tapes = {}
    for event in events:
        tapes.setdefault(event["tape"], []).append(event)
    return [tape for tape in tapes.values() if of_kind(tape, "Library")]


def tapes_by_rank(events):
    return {tape[-1]["rank"]: tape for tape in split_tapes(events)}


def of_kind(tape, kind):
    return [event for event in tape if event["event"] == kind]


def kinds(events):
    return [event["event"] for event in events]


def functions(event):
    return [frame["function"].rpartition(".")[2] for frame in event["stack"]["frames"]]


def user_frame(event):
    return next(frame for frame in event["stack"]["frames"] if frame["is_user"])


def line(event):
    """The user's innermost line, or None for an event with no stack."""
    return user_frame(event)["source"].strip() if event["stack"] else None


def span_at(tape, text):
    """The one SpanBegin whose line holds `text`."""
    (span,) = (event for event in of_kind(tape, "SpanBegin") if text in line(event))
    return span


def following(tape, event, count):
    """The next events of the same thread."""
    later = tape[event["index"] + 1 :]
    return [other for other in later if other["thread"] == event["thread"]][:count]


def shapes(tensors):
    return [tensor["shape"] for tensor in tensors]


def entries(event):
    return {entry["name"]: entry for entry in event["layout"]["entries"]}
