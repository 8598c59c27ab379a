"""What a release wrote opens, whole, in every later one."""

import json

import pytest


@pytest.fixture(scope="module")
def format_1(root):
    return root / "tests" / "fixtures" / "format-1"


@pytest.fixture(scope="module")
def format_2(format_1):
    return format_1.with_name("format-2")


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


@pytest.mark.parametrize("name", ["every-event", "later-events"])
def test_columns_give_the_same_events(name, format_1, format_2, events):
    written = [json.loads(line) for line in (format_1 / f"{name}.jsonl").read_text().splitlines()]
    assert known_part(events(format_2 / name), written) == written


def test_members_in_runs_and_a_label(format_2, events):
    join, span = (event for event in events(format_2 / "large-group") if "index" in event)
    assert join["definition"]["members"] == [3, *range(4, 204, 2)]
    assert span["operation"]["label"] == "metric val_loss"


def test_a_trace_without_its_beginning_keeps_its_numbers(format_2, ranktape, check):
    trace = format_2 / "dropped"
    (finding,) = check(trace)["findings"]
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [1])
    assert "collective #244" in ranktape("check", trace, expect=1).stdout
    assert "!  244  all_gather" in ranktape("show", trace, expect=0).stdout
    assert "cannot be lined up" in ranktape("diff", trace, trace, expect=3).stdout
