"""Runs tests on virtual GPUs: the `ranktape` marker, and the `virtual_gpus` fixture.

Every pytest run in the environment loads this, so it imports the API only for a test that uses it.
"""

from __future__ import annotations

import argparse
import contextlib
import inspect
import numbers
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .api.runs import Run
    from .api.simulation import Job

_MARKER = "ranktape"
_SEED = "ranktape_seed"
_DEFAULT_GPUS = 2
_DEFAULT_TIMEOUT_SECONDS = 300
_NAME_LENGTH_MAX = 80

# The exception that stands for a failed job, and what to show in place of its traceback.
_FAILURE = pytest.StashKey[tuple[BaseException, str]]()
_HAS_FAILED = pytest.StashKey[bool]()


class RanktapeWarning(UserWarning):
    """A job passed, but its report has a warning, or was allowed to be inconclusive."""


class VirtualGpus:
    """The `virtual_gpus` fixture."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._config = item.config

    def __call__(
        self,
        job: Job,
        *arguments: object,
        seeds: int | Iterable[int] = 1,
        allow_inconclusive: bool = False,
        **options: Any,
    ) -> list[Run]:
        """`ranktape.sim` for each seed. The first run that does not pass fails the test."""
        __tracebackhide__ = True
        _refuse_single_seed(options, "the fixture")
        chosen = _chosen_seeds(self._config, seeds)
        return [
            self.run(job, *arguments, seed=seed, allow_inconclusive=allow_inconclusive, **options)
            for seed in chosen
        ]

    def run(
        self,
        job: Job,
        *arguments: object,
        seed: int = 0,
        allow_inconclusive: bool = False,
        **options: Any,
    ) -> Run:
        """The same for one seed, which the command line does not change."""
        __tracebackhide__ = True
        from .api.command import CommandError
        from .api.simulation import new_folder, sim

        known = inspect.signature(sim).parameters.keys() - {"job", "arguments", "output", "seed"}
        for unknown in options.keys() - known:
            choices = ", ".join(sorted({*known, "seeds", "allow_inconclusive"}))
            pytest.fail(f"ranktape: {unknown!r} is none of the keywords {choices}", pytrace=False)
        options = {"gpus": _DEFAULT_GPUS, "timeout": _DEFAULT_TIMEOUT_SECONDS, **options}
        if (timeout := self._config.getoption("ranktape_timeout")) is not None:
            options["timeout"] = timeout
        if options.get("schedule") is None:
            options["seed"] = seed

        name = re.sub(r"[^\w.]+", "-", self._item.name, flags=re.ASCII)[:_NAME_LENGTH_MAX]
        parent = self._config.rootpath / "ranktape-traces"
        if chosen := self._config.getoption("ranktape_traces"):
            parent = self._config.invocation_params.dir / chosen
        trace = new_folder(parent, name.strip("-"))
        try:
            run = sim(job, *arguments, output=trace, **options)
        except CommandError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        finally:
            with contextlib.suppress(OSError):
                trace.rmdir()  # if the job never started
        sys.stdout.write(run.stdout)
        sys.stderr.write(run.stderr)
        self._judge(run, allow_inconclusive)
        return run

    def _judge(self, run: Run, allow_inconclusive: bool) -> None:
        __tracebackhide__ = True
        skips = [end.summary for end in run.ranks if end.how == "skipped"]
        is_unsettled = run.outcome == "inconclusive" and not skips
        has_failed = run.outcome == "failed" or (is_unsettled and not allow_inconclusive)
        findings = [each for each in run.report.findings if each is not run.injected]
        remarks = [f"{finding.code}: {finding.message}" for finding in findings]
        if is_unsettled:
            remarks.append("inconclusive: " + "; ".join(run.report.unknowns))
        if has_failed or not remarks:
            self._item.addfinalizer(lambda: self._discard_unless_wanted(run))
        if has_failed:
            raise self._failure(run)
        for remark in remarks:
            warning = RanktapeWarning(f"{remark!r} with seed {run.seed}; see {run.trace}")
            line = (self._item.location[1] or 0) + 1
            warnings.warn_explicit(warning, RanktapeWarning, str(self._item.path), line)
        if skips:
            raise pytest.skip.Exception(skips[0], _use_item_location=True)

    def _discard_unless_wanted(self, run: Run) -> None:
        if _HAS_FAILED not in self._item.stash and not self._config.getoption("ranktape_keep"):
            shutil.rmtree(run.trace, ignore_errors=True)

    def _failure(self, run: Run) -> BaseException:
        """A rank's own exception where there is one, so that `raises` sees its type."""
        from .api.runs import JobFailed

        error: BaseException = JobFailed(run)
        with contextlib.suppress(Exception):  # its class may not be importable here
            if run.raised and isinstance(own := run.raised[0].value, Exception):
                error = own
        _, separator, name = self._item.nodeid.partition("::")
        test = os.path.relpath(self._item.path, self._config.invocation_params.dir)
        repeat = shlex.join(["pytest", test + separator + name, f"--ranktape-seed={run.seed}"])
        self._item.stash[_FAILURE] = error, f"{run.explain()}\nrepeat:   {repeat}"
        return error


def _chosen_seeds(config: pytest.Config, seeds: int | Iterable[int]) -> list[int]:
    if (seed := config.getoption("ranktape_seed")) is not None:
        return [seed]
    seeds = config.getoption("ranktape_seeds") or seeds
    listed = range(seeds) if isinstance(seeds, int) else seeds
    chosen = list(listed) if isinstance(listed, Iterable) else None
    if chosen is None or not all(isinstance(each, numbers.Integral) for each in chosen):
        pytest.fail(f"ranktape: seeds={seeds!r} is no count or list of numbers", pytrace=False)
    if not chosen:
        pytest.fail("ranktape: with no seeds, nothing would run", pytrace=False)
    return [int(each) for each in chosen]


def _refuse_single_seed(options: dict[str, Any], taker: str) -> None:
    if "seed" in options:
        pytest.fail(f"ranktape: {taker} takes seeds=[S], not seed=S", pytrace=False)


def _marked_options(node: pytest.Item) -> dict[str, Any] | None:
    """Those of a test's markers together. Its own override its class's and its module's."""
    markers = [
        marker
        for owner in node.listchain()
        for marker in owner.own_markers
        if marker.name == _MARKER
    ]
    if any(marker.args for marker in markers):
        pytest.fail("ranktape: the marker takes keywords only, as in gpus=4", pytrace=False)
    options = {name: value for marker in markers for name, value in marker.kwargs.items()}
    _refuse_single_seed(options, "the marker")
    return options if markers else None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


# ---- Fixtures ----


@pytest.fixture
def virtual_gpus(request: pytest.FixtureRequest) -> VirtualGpus:
    """virtual_gpus(JOB, *ARGS, gpus=2, seeds=1): runs a script, command or function, or fails."""
    return VirtualGpus(request.node)


def _per_rank(request: pytest.FixtureRequest, name: str) -> object:
    from .api.per_rank import PerRank

    if request.node.get_closest_marker(_MARKER) is None:
        pytest.fail(f"the fixture {name!r} needs @pytest.mark.{_MARKER}", pytrace=False)
    return PerRank[name.upper()]


@pytest.fixture
def rank(request: pytest.FixtureRequest) -> object:
    """In a test marked `ranktape`, the rank that runs it. Other fixtures cannot use it."""
    return _per_rank(request, "rank")


@pytest.fixture
def world_size(request: pytest.FixtureRequest) -> object:
    """In a test marked `ranktape`, how many ranks run it. Other fixtures cannot use it."""
    return _per_rank(request, "world_size")


@pytest.fixture
def ranktape_seed(request: pytest.FixtureRequest) -> int | None:
    """In a test marked `ranktape`, the seed of its virtual GPUs."""
    return getattr(request, "param", None)


# ---- Hooks ----


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("ranktape", "tests on virtual GPUs").addoption
    add("--ranktape-seed", type=int, metavar="S", help="run only this seed, as a failure prints it")
    add("--ranktape-seeds", type=_count, metavar="K", help="run seeds 0 to K-1, whatever tests ask")
    add("--ranktape-timeout", type=float, metavar="SECONDS", help="for each run; 0 for none")
    add("--ranktape-traces", metavar="DIR", help="where traces go [ROOTDIR/ranktape-traces]")
    add("--ranktape-keep", action="store_true", help="keep the traces of runs that pass too")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(gpus=2, seeds=1, ...): run the test in one process for each virtual GPU, "
        "once for each seed. Other keywords are those of ranktape.sim.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Each seed is a test of its own, with fresh fixtures, so that it repeats alone."""
    options = _marked_options(metafunc.definition)
    if options is None:
        return
    if _SEED not in metafunc.fixturenames:
        metafunc.fixturenames.append(_SEED)
    seeds = _chosen_seeds(metafunc.config, options.get("seeds", 1))
    metafunc.parametrize(_SEED, seeds, ids=[f"seed{seed}" for seed in seeds])


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Any of these would run in pytest's own process, or not at all, and seem to pass."""
    if not isinstance(item, pytest.Function) or _marked_options(item) is None:
        return
    unittest = sys.modules.get("unittest")
    is_case = unittest is not None and isinstance(item.instance, unittest.TestCase)
    if is_case or inspect.iscoroutinefunction(item.obj):
        pytest.fail("ranktape: the marker is not for async tests or a TestCase", pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    options = _marked_options(pyfuncitem)
    if options is None:
        return None
    from .api import parcels
    from .api.per_rank import call_test

    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    for name, value in arguments.items():
        try:
            parcels.dumps(value, f"the argument {name!r}")
        except TypeError as error:
            raise pytest.fail.Exception(f"ranktape: {error}", pytrace=False) from None
    if isinstance(size := arguments.get("world_size"), int):
        options["gpus"] = size
    gpus = VirtualGpus(pyfuncitem)
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    if isinstance(seed := parameters.get(_SEED), int):
        options.pop("seeds", None)
        gpus.run(call_test, pyfuncitem.obj, arguments, seed=seed, **options)
    else:  # only a pytest.param has the marker
        gpus(call_test, pyfuncitem.obj, arguments, **options)
    return True


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # outside the one that applies xfail
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not report.failed:
        return
    item.stash[_HAS_FAILED] = True
    error, text = item.stash.get(_FAILURE, (None, ""))
    if call.excinfo is not None and call.excinfo.value is error:
        report.longrepr = text
