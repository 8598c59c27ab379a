"""The adapter's C API, as a framework other than PyTorch would use it."""

from adapter_tapes import kinds, line, split_tapes


def test_a_c_program_writes_events(run, ranktape, root, programs, events, tmp_path):
    client = tmp_path / "client"
    flags = ("-std=gnu99", "-Wall", "-Werror", f"-I{root}")
    run("cc", *flags, programs / "adapter_api.c", "-o", client, "-ldl", expect=0)
    run(client, expect=2)  # without the recorder, the functions are absent

    recorded = ranktape("record", "--no-check", "-o", "trace", "--", client, expect=0)
    (tape,) = split_tapes(events(recorded.folder / "trace"))
    assert kinds(tape) == [
        *("Library", "Identity", "GroupJoin", "CommCreate", "Return"),
        *("SpanBegin", "Call", "SpanEnd", "Complete"),
        *("SpanBegin", "SpanEnd", "SpanBegin", "SpanEnd", "Exit"),
    ]
    span, call, _, complete = tape[5:9]
    assert (line(span), span["operation"]["group"], span["operation"]["inputs"]) == (
        "sum!(x)",
        1,
        [],
    )
    signature = call["signature"]
    assert (signature["function"], signature["type"]) == ("all_reduce", "unknown")
    assert complete["call"] == call["index"]
    labelled = [(each["operation"]["label"], line(each)) for each in (tape[9], tape[11])]
    assert labelled == [("metric loss", "log(x)"), ("", "sum!(x)")]
