"""What a release wrote opens, whole, in every later one."""

import json

import pytest


@pytest.fixture(scope="module")
def format_1(root):
    return root / "tests" / "fixtures" / "format-1"


def known_part(value, template):
    """`value` without the fields that were added after `template` was written."""
    if isinstance(template, dict):
        return {key: known_part(value[key], template[key]) for key in template}
    if isinstance(template, list):
        return [known_part(*pair) for pair in zip(value, template, strict=True)]
    return value


def test_every_kind_of_event_keeps_its_values(format_1, events, check):
    lines = (format_1 / "every-event.jsonl").read_text().splitlines()
    written = [json.loads(line) for line in lines]
    assert known_part(events(format_1 / "every-event"), written) == written
    assert any("the end" in unknown for unknown in check(format_1 / "every-event")["unknowns"])


def test_a_sealed_trace_checks_without_its_sources(format_1, check):
    report = check(format_1 / "rank0-validation")
    assert (report["ranks"], report["calls"], report["unknowns"]) == (2, 38, [])
    (finding,) = report["findings"]
    assert finding["code"] == "collective-mismatch"
    assert [(site["line"], site["source"].strip()) for site in finding["sites"]] == [
        (24, "prediction = model(features)"),
        (44, "dist.broadcast(val_loss, src=0)"),
    ]


def test_a_schedule_string_still_replays(format_1, ranktape):
    ranktape("replay", format_1 / "rank0-validation", "--schedule", "v1-7-31-0-0-0", expect=1)
