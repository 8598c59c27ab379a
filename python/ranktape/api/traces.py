"""The commands that read traces. Each raises CommandError if it cannot."""

import json
from collections.abc import Iterable
from typing import Literal

from .command import StrPath, answer, options, path_word
from .reports import Diff, Replay, Report, parse


def check(path: StrPath, *more: StrPath, strict: bool = False) -> Report:
    """Says where a trace's ranks first disagreed, and why."""
    paths = map(path_word, (path, *more))
    return parse(Report, json.loads(answer("check", *options(json=True, strict=strict), *paths)))


def replay(
    path: StrPath,
    *,
    on: Literal["sim", "gpu"] = "sim",
    seed: int | None = None,
    schedules: int | None = None,
    scheduler: Literal["random", "pct", "stragglers", "exhaustive"] | None = None,
    schedule: str | None = None,
    strict: bool = False,
    ranks: Iterable[int] | None = None,
    until: int | None = None,
    max_bytes: int | None = None,
) -> Replay:
    """Runs a trace again, under `schedules` seeds or under a finding's `schedule`."""
    words = options(
        json=True,
        on=on,
        seed=seed,
        schedules=schedules,
        scheduler=scheduler,
        schedule=schedule,
        strict=strict,
        ranks=None if ranks is None else ",".join(map(str, ranks)),
        until=until,
        max_bytes=max_bytes,
    )
    return parse(Replay, json.loads(answer("replay", *words, path_word(path))))


def diff(a: StrPath, b: StrPath) -> Diff:
    """Says where two runs of one job first part."""
    return parse(Diff, json.loads(answer("diff", "--json", path_word(a), path_word(b))))
