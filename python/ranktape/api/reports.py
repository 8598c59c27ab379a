"""The commands' JSON, typed. Each class's `json` is all of it, with any later release's fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

Json = Mapping[str, Any]
Record = TypeVar("Record", bound="_FromJson")


@dataclass(frozen=True)
class _FromJson:
    json: Json = field(repr=False, compare=False)


@dataclass(frozen=True)
class Site(_FromJson):
    ranks: list[int]
    file: str
    line: int
    source: str
    label: str
    step: str = ""


@dataclass(frozen=True)
class Finding(_FromJson):
    code: str
    severity: Literal["error", "warning"]
    evidence: Literal["observed", "possible"]
    message: str
    notes: list[str]
    help: list[str]
    culprits: list[int]
    sites: list[Site]
    schedule: str | None


@dataclass(frozen=True)
class Report(_FromJson):
    verdict: Literal["clean", "faulty", "inconclusive"]
    ranks: int
    calls: int
    findings: list[Finding]  # root cause first
    unknowns: list[str]
    notices: list[str]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Replay(Report):
    on: Literal["sim", "gpu", "virtual-gpu"]
    schedules: int
    digest: str | None
    exhaustive: bool
    outcome: Literal["reproduced", "not reproduced", "not enforced"] | None
    changes: list[str]  # by `ranks`, `until` and `max_bytes`


@dataclass(frozen=True)
class Parting(_FromJson):
    kind: str
    message: str
    ranks: list[int]
    step: int | None
    collective: int | None
    tensors: list[str]


@dataclass(frozen=True)
class Diff(_FromJson):
    verdict: Literal["same", "parted", "inconclusive"]
    partings: list[Parting]
    unknowns: list[str]


_LISTS: dict[str, type[_FromJson]] = {"findings": Finding, "sites": Site, "partings": Parting}


def parse(kind: type[Record], json: Json) -> Record:
    # A field with a default may be absent.
    values = {each.name: json[each.name] for each in fields(kind) if each.name in json}
    for name in values.keys() & _LISTS.keys():
        values[name] = [parse(_LISTS[name], item) for item in values[name]]
    return kind(json, **values)
