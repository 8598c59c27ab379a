"""What became of a job on virtual GPUs, and whether that is a pass."""

import pickle
import re
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .reports import Finding, Report

_OUTPUT_LINES_SHOWN = 30


@dataclass(frozen=True)
class RankEnd:
    """How a function ended on one rank."""

    rank: int
    how: Literal["returned", "raised", "skipped", "lost"]
    summary: str = ""  # the exception's type and message, the skip's reason, or how it was lost
    traceback: str = ""
    time: float = field(default=0, repr=False)
    pickled: bytes | None = field(default=None, repr=False)

    @property
    def value(self) -> Any:
        """What it returned or raised. None if it was lost, or if that cannot be pickled."""
        return None if self.pickled is None else pickle.loads(self.pickled)


class JobFailed(AssertionError):
    def __init__(self, run: "Run") -> None:
        super().__init__(run.explain())
        self.run = run

    def __reduce__(self) -> tuple[type["JobFailed"], tuple["Run"]]:
        return JobFailed, (self.run,)


@dataclass(frozen=True)
class Run:
    seed: int
    status: int  # of `ranktape sim`
    timed_out: bool
    trace: Path
    report: Report
    digest: str | None
    ranks: list[RankEnd]  # empty unless the job is a function
    text: str = field(repr=False)  # the report, as the command prints it
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)  # without the report

    @property
    def values(self) -> list[Any]:
        """What the function returned, by rank. None for a rank where it did not."""
        return [end.value if end.how == "returned" else None for end in self.ranks]

    @property
    def raised(self) -> list[RankEnd]:
        """The ranks on which the function raised, in the order in which they did."""
        return sorted((end for end in self.ranks if end.how == "raised"), key=lambda end: end.time)

    @property
    def injected(self) -> Finding | None:
        """The fault that `inject` caused. None if it never fired."""
        return next((each for each in self.report.findings if each.code == "injected-fault"), None)

    @property
    def outcome(self) -> Literal["passed", "failed", "inconclusive"]:
        if self.timed_out or self.raised or self.status not in (0, 3):
            return "failed"
        return "passed" if self.status == 0 and self.report.verdict == "clean" else "inconclusive"

    def require_pass(self) -> "Run":
        """Raises JobFailed unless the job succeeded and its trace is clean."""
        __tracebackhide__ = True
        if self.outcome != "passed":
            raise JobFailed(self)
        return self

    def explain(self) -> str:
        """The cause in one line, then the ranks' tracebacks, the report and the trace."""
        parts = [f"{self._cause()} (seed {self.seed})"]
        by_traceback: dict[str, list[int]] = {}
        for end in self.raised:
            by_traceback.setdefault(end.traceback, []).append(end.rank)
        parts += [f"On {_name(ranks)}:\n{text}" for text, ranks in by_traceback.items()]
        if self.outcome == "failed" and not self.raised and not self.report.errors:
            last_lines = self.stderr.splitlines()[-_OUTPUT_LINES_SHOWN:]
            parts += ["\n".join(["The job's last output:", *last_lines])] if last_lines else []
        parts.append(f"{self.text}trace:    {self.trace}")
        return _printable("\n\n".join(part.rstrip() for part in parts))

    def _cause(self) -> str:
        errors = self.report.errors
        is_echo = errors and errors[0].code not in ("rank-exception", "same-error-on-all-ranks")
        if self.raised and not is_echo:
            first = self.raised[0]
            ranks = [end.rank for end in self.raised if end.summary == first.summary]
            return f"{_name(ranks)}: {first.summary.splitlines()[0]}"
        if errors:
            return f"{errors[0].code}: {errors[0].message}"
        if self.timed_out:
            return "timed out"
        if lost := next((end for end in self.ranks if end.how == "lost" and end.summary), None):
            return f"rank {lost.rank} {lost.summary}"
        if self.outcome == "inconclusive":
            return f"inconclusive: {next(iter(self.report.unknowns), 'the job was stopped')}"
        if self.status < 0:
            return f"ranktape was ended by {signal.Signals(-self.status).name}"
        return f"the job exited with status {self.status}"


def _name(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, sorted(ranks)))


def _printable(text: str) -> str:
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], text)
