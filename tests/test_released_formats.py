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


def test_the_kinds_that_were_added_later_keep_theirs(format_1, events):
    lines = (format_1 / "later-events.jsonl").read_text().splitlines()
    written = [json.loads(line) for line in lines]
    assert known_part(events(format_1 / "later-events"), written) == written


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


def test_a_race_between_recorded_accesses_is_still_found(format_1, check):
    [finding] = check(format_1 / "read-before-wait")["findings"]
    assert (finding["code"], finding["culprits"]) == ("buffer-race", [1])
    assert {site["source"].strip() for site in finding["sites"]} == {
        "work = dist.all_reduce(gradient, async_op=True)",
        "average = gradient / 2",
    }


def test_a_string_of_version_2_repeats_its_race_100_times_in_100(format_1, repeated):
    report = repeated(format_1 / "read-before-wait", "v2h-0-0-524288-0-0-1-36")
    assert report["outcome"] == "reproduced"
    assert [finding["code"] for finding in report["findings"]] == ["buffer-race"]
