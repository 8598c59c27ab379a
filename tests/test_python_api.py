"""`import ranktape`"""

import importlib
import sys

import pytest


@pytest.fixture
def api(monkeypatch, root, ranktape_path, tmp_path):
    monkeypatch.syspath_prepend(root / "python")
    monkeypatch.setenv("RANKTAPE_COMMAND", str(ranktape_path))
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("ranktape")


def test_a_fault_is_typed_and_every_command_agrees(api, program):
    run = api.sim([program("ring")], "count", gpus=3, seed=4, output="-bad", timeout=100)
    assert (run.outcome, run.status, run.seed) == ("failed", 1, 4)
    (finding,) = run.report.errors
    assert (finding.code, finding.culprits) == ("collective-mismatch", [1])
    assert finding.sites[0].source.strip().startswith("need(ncclAllReduce(")
    assert "error[collective-mismatch]" in run.text
    assert "error[" not in run.stderr
    with pytest.raises(api.JobFailed, match=r"^collective-mismatch: .* \(seed 4\)"):
        run.require_pass()

    assert api.check("-bad") == run.report
    replayed = api.replay("-bad", seed=1)
    assert (replayed.on, replayed.findings[0].code) == ("sim", finding.code)

    good = api.sim([program("ring")], gpus=3, seed=4, timeout=100).require_pass()
    assert (good.stdout, good.report.calls, len(good.digest)) == ("running\n", 15, 16)
    part = api.replay(good.trace, ranks=[0, 2], until=1, max_bytes=4)
    assert (part.ranks, part.verdict) == (2, "clean")
    assert 0 < part.calls < 10
    assert any("4 bytes" in change for change in part.changes)
    assert api.diff(good.trace, good.trace).verdict == "same"
    assert api.diff(good.trace, "-bad").partings[0].ranks == [1]


def test_bad_input_raises_with_its_cause_and_leaves_nothing(api, program, tmp_path):
    with pytest.raises(api.CommandError, match="nowhere"):
        api.check("nowhere")
    with pytest.raises(api.CommandError, match="'' is no schedule string"):
        api.replay(".", schedule="")
    with pytest.raises(api.CommandError, match="--gpus"):
        api.sim(["true"], gpus=0)
    with pytest.raises(api.CommandError, match="cannot run no-such-program"):
        api.sim(["no-such-program"], gpus=1)
    with pytest.raises(FileNotFoundError, match="no script"):
        api.sim("python train.py", gpus=1)
    assert list(tmp_path.glob("ranktape-traces/*")) == []

    api.sim([program("ring")], gpus=3, output="trace", timeout=100)
    with pytest.raises(api.CommandError, match="holds an earlier run"):
        api.sim(["true"], gpus=3, output="trace")


def test_numbers_reach_a_command_as_words_and_timeout_0_is_none(api):
    job = ["sh", "-c", 'sleep 0.2; echo "$0 $STEPS"', 3]
    run = api.sim(job, gpus=1, env={"STEPS": 5}, timeout=0)
    assert (run.stdout, run.timed_out) == ("3 5\n", False)


def test_a_missing_command_is_named(api, monkeypatch):
    monkeypatch.setenv("RANKTAPE_COMMAND", "no-such-program")
    with pytest.raises(api.CommandError, match="RANKTAPE_COMMAND is 'no-such-program'"):
        api.check(".")


def test_a_scripts_own_function_runs_on_ranks_and_returns_tensors(run, build_dir, programs):
    # The package in a build or an installation finds the command beside it.
    environment = {"PYTHONPATH": build_dir / "lib/ranktape/python", "RANKTAPE_COMMAND": None}
    result = run(sys.executable, programs / "api_job.py", env=environment, expect=0)
    assert result.stdout == "[[0.0, 5.0], [1.0, 6.0]] cpu\n"


def test_a_script_runs_under_torchrun(api, programs):
    run = api.sim(programs / "api_job.py", gpus=2, timeout=180).require_pass()
    assert "rank 1 has [1.0, 2.0]" in run.stdout
