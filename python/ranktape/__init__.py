"""Checks, replays and simulates multi-GPU jobs. docs/testing.md describes this API.

The launcher also loads this package into every process of a job, for `adapter` and `virtual`, so
it imports nothing until a name is used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api.command import CommandError
    from .api.reports import Diff, Finding, Parting, Replay, Report, Site
    from .api.runs import JobFailed, RankEnd, Run
    from .api.simulation import sim
    from .api.traces import check, diff, replay

__all__ = [
    "CommandError",
    "Diff",
    "Finding",
    "JobFailed",
    "Parting",
    "RankEnd",
    "Replay",
    "Report",
    "Run",
    "Site",
    "check",
    "diff",
    "replay",
    "sim",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            from .api import command, reports, runs, simulation, traces

            for module in (command, reports, runs, simulation, traces):
                if name in vars(module):
                    return vars(module)[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
