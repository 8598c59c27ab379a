"""The five faults in examples/, against their golden reports.

UPDATE_GOLDEN=1 rewrites the reports in tests/golden; read the difference before committing it.
"""

import json
import os
import re
import signal
import time

import pytest

# The ranks of each example, or None where it is one plain Python process.
RANKS = {
    "stride_differs": 3,
    "parameter_order": 3,
    "unbatched_input": None,
    "checkpoint_moves_model": 2,
    "rank0_validation": 4,
}
ON_GLOO = ["stride_differs", "parameter_order", "rank0_validation"]


@pytest.fixture(scope="module")
def example(ranktape, torchrun, job_python, root, tmp_path_factory):
    def run_example(name, twin, *wrapper, expect):
        script = f"examples/{name}/{twin}.py"
        job = torchrun(RANKS[name], script) if RANKS[name] else [job_python, script]
        trace = tmp_path_factory.mktemp(name) / "trace"
        hidden = {"CUDA_VISIBLE_DEVICES": ""}  # `sim` brings its own GPUs, and `record` gets gloo
        run = ranktape(*wrapper, "-o", trace, "--", *job, cwd=root, env=hidden, expect=expect)
        assert run.survivors == []
        return run, trace

    return run_example


def without_pytorch_words(report):
    """PyTorch's own messages change between its releases."""
    return re.sub(r"(RuntimeError:) .*(\n {2,}(?!ranks|-->|parameter)\S.*)*", r"\1 ...", report)


def compare_with_golden(path, text):
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("name", RANKS)
def test_the_fault_is_reported_and_replays(example, ranktape, check, root, name):
    run, trace = example(name, "broken", "sim", "--gpus", 4, expect=1)
    text = ranktape("check", "trace", cwd=trace.parent, expect=1).stdout
    assert text.splitlines()[0] in run.stderr
    assert max(len(line) for line in text.splitlines()) <= 80
    compare_with_golden(root / "tests" / "golden" / f"{name}.txt", without_pytorch_words(text))

    findings = check(trace)["findings"]
    golden = re.sub(r'(RuntimeError:) .*"', r'\1 ..."', json.dumps(findings, indent=2)) + "\n"
    compare_with_golden(root / "tests" / "golden" / f"{name}.json", golden)
    replayed = ranktape("replay", trace, "--seed", 1, "--json", expect=1)
    assert json.loads(replayed.stdout)["findings"] == findings


@pytest.mark.parametrize("name", RANKS)
def test_the_fixed_twin_is_clean(example, check, name):
    _, trace = example(name, "fixed", "sim", "--gpus", 4, expect=0)
    report = check(trace)
    assert (report["verdict"], report["findings"]) == ("clean", [])


@pytest.mark.parametrize("name", ON_GLOO)
def test_gloo_gives_the_same_diagnosis(example, check, root, name):
    _, trace = example(name, "broken", "record", "--stop-on-error", expect=None)
    (finding,) = check(trace)["findings"]
    (golden,) = json.loads((root / "tests" / "golden" / f"{name}.json").read_text())
    assert (finding["code"], finding["sites"][0]) == (golden["code"], golden["sites"][0])
    # gloo can end a job before its last rank arrives, and then there may be no majority.
    is_unheard = any("had not reached" in note for note in finding["notes"])
    assert finding["culprits"] == golden["culprits"] or (is_unheard and not finding["culprits"])


def test_ctrl_c_ends_a_torchrun_job(start, ranktape_path, torchrun, programs, check):
    job = torchrun(2, programs / "endless_training.py")
    with start(ranktape_path, "sim", "--gpus", 2, "-o", "trace", "--", *job) as process:
        while "training" not in process.stdout:
            assert process.is_running(), process.stderr
            time.sleep(0.05)
        shared = process.shared_memory()
        os.killpg(process.pid, signal.SIGINT)
        run = process.wait()
    assert run.survivors == []
    assert not any(file.exists() for file in shared)
    assert check(run.folder / "trace")["verdict"] == "inconclusive"
