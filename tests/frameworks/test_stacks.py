"""Real training stacks, unedited: on virtual GPUs under `sim`, and on gloo under `record`."""

import functools
import json
import os

import pytest
from stack_runs import PROGRAMS, STACKS, losses_of, slow, trace_of

SCHEDULES = 200


def stacks(*in_ci, on_cpu=False):
    cases = []
    for name, stack in STACKS.items():
        marks = [] if name in in_ci else [slow]
        if stack.launcher and not os.environ.get("RANKTAPE_FRAMEWORKS"):
            marks.append(pytest.mark.skip(reason="./dev test installs the frameworks"))
        if stack.fails_on_cpu or not on_cpu:
            cases.append(pytest.param(stack, id=name, marks=marks))
    return pytest.mark.parametrize("stack", cases)


def will_run(item):
    skips = any(mark.args[0] for mark in item.iter_markers("skipif"))
    return not skips and item.get_closest_marker("skip") is None


@pytest.fixture(scope="module")
def commands(wrapped, job_python):
    """Importing PyTorch costs more than any job, so jobs that can be forked share a command."""

    @functools.cache
    def run_forked(gpus, script, names):
        return wrapped(gpus, [job_python, PROGRAMS / script, *names], "--no-check")

    return run_forked


@pytest.fixture
def run_of(request, wrapped, launched, commands):
    """run_of(STACK, GPUS, SUFFIX): runs it, beside the other stacks selected for this test."""

    def run_job(stack, gpus, suffix=""):
        if stack.launcher and (gpus or not stack.can_fork):
            return wrapped(gpus, launched(stack, stack.name + suffix), "--no-check")
        chosen = [
            item.callspec.params["stack"]
            for item in request.session.items
            if getattr(item, "function", None) is request.function and will_run(item)
        ]
        names = {each.twin or each.name for each in chosen if each.script == stack.script}
        names = sorted(name + suffix for name in names if STACKS[name].can_fork)
        return commands(gpus, stack.script, tuple(names))

    return run_job


def assert_nothing_found(report, stack):
    alarms = [
        finding
        for finding in report["findings"]
        if not (stack.warns_of and finding["message"].startswith(f"inside {stack.warns_of},"))
    ]
    assert (report["verdict"], alarms) == ("clean", [])
    assert (report["ranks"], report["notices"]) == (stack.ranks, [])


@stacks("fsdp2", "tensor_parallel", "pipeline")
def test_it_trains_as_on_the_cpu_and_raises_no_alarm(stack, run_of, check, ranktape):
    twin = STACKS[stack.twin or stack.name]
    on_gpus, on_cpu = run_of(stack, 4), run_of(twin, 0)
    losses, expected = losses_of(on_gpus.folder, stack.name), losses_of(on_cpu.folder, twin.name)
    assert len(losses) == stack.ranks, str(on_gpus)
    assert len(expected) == stack.ranks, str(on_cpu)
    assert sum(each[-1] for each in expected) < 0.95 * sum(each[0] for each in expected)
    assert losses == [pytest.approx(each, rel=stack.tolerance) for each in expected]

    for trace in (trace_of(on_gpus.folder, stack.name), trace_of(on_cpu.folder, twin.name)):
        assert_nothing_found(check(trace), stack)
        replay = json.loads(ranktape("replay", trace, "--json", "--schedules", SCHEDULES).stdout)
        assert_nothing_found(replay, stack)
        assert replay["schedules"] == SCHEDULES


def assert_fault_is_named(report, stack):
    errors = [each for each in report["findings"] if each["severity"] == "error"]
    assert [each["code"] for each in errors] == [stack.code], json.dumps(report, indent=1)
    (finding,) = errors
    sites = [site for site in finding["sites"] if stack.line in site["source"]]
    assert any(stack.rank_at_line in site["ranks"] for site in sites), json.dumps(finding, indent=1)
    lines = (PROGRAMS / stack.script).read_text().splitlines()
    assert all(lines[site["line"] - 1].endswith("# planted") for site in sites)
    assert all(site["file"].endswith(stack.script) for site in sites)
    assert set(finding["culprits"]) <= {0}
    assert stack.says in json.dumps(finding), json.dumps(finding, indent=1)


@stacks("lightning_ddp")
def test_a_fault_is_named_on_virtual_gpus(stack, wrapped, launched, job_python, check):
    name = f"{stack.name}-faulty"
    forked = [job_python, PROGRAMS / stack.script, name]
    run = wrapped(stack.ranks, forked if stack.can_fork else launched(stack, name), expect=1)
    assert_fault_is_named(check(run.folder / "trace"), stack)


@stacks(on_cpu=True)
def test_a_fault_is_named_on_gloo(stack, run_of, check):
    run = run_of(stack, 0, "-faulty")
    assert_fault_is_named(check(trace_of(run.folder, f"{stack.name}-faulty")), stack)
