"""`ranktape doctor`, and `sim` with a PyTorch that lacks CUDA. Only one test starts PyTorch."""

import re
import shutil
import sys

import pytest


@pytest.fixture
def stand_in(tmp_path):
    """stand_in(CUDA, CODE): the environment in which `import torch` runs that code."""

    def write(cuda, code=""):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/version.py").write_text(f"__version__ = '2.16.0'\ncuda = {cuda!r}\n")
        code = f"from . import version\n__version__ = version.__version__\n{code}"
        (tmp_path / "torch/__init__.py").write_text(code)
        return {"PYTHONPATH": tmp_path, "RANKTAPE_NO_NATIVE": 1}

    return write


def obstacle_to(use, text):
    (block,) = [block for block in text.split("\n\n") if f"no:  {use}\n" in block]
    return " ".join(block.split())


def test_pytorch_is_tried_on_a_virtual_gpu(ranktape, job_python):
    run = ranktape("doctor", "--python", job_python, env={"RANKTAPE_NO_NATIVE": 1}, expect=0)
    assert re.search(r"^PyTorch +2\.\d+.*, for CUDA 1[23]\.", run.stdout, re.M)
    assert "yes: sim with PyTorch\n" in run.stdout
    assert "RANKTAPE_NO_NATIVE is set" in obstacle_to("the adapter's fast path", run.stdout)
    assert (run.stderr, run.survivors, list(run.folder.iterdir())) == ("", [], [])


def test_gpus_are_counted_and_a_missing_python_is_named(ranktape, ranktape_path):
    doctor = [ranktape_path, "doctor", "--python", "no-such-python"]
    text = ranktape("sim", "--gpus", 3, "--no-check", "--", *doctor, expect=0).stdout
    assert re.search(r"^GPUs +3 x ", text, re.M)
    assert re.search(r"^NCCL +2\.\d+\.\d+", text, re.M)
    assert "yes: replay --on gpu\n" in text
    assert "cannot run no-such-python" in obstacle_to("sim with PyTorch", text)


def test_a_pytorch_without_cuda_can_still_be_recorded_on_gloo(ranktape, stand_in):
    text = ranktape("doctor", "--python", sys.executable, env=stand_in(None), expect=0).stdout
    assert "yes: record PyTorch on gloo\n" in text
    assert "install its ordinary CUDA wheel" in obstacle_to("sim with PyTorch", text)


@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise ImportError('no libfoo')", "no libfoo"), ("import os; os._exit(9)", "status 9")],
)
def test_a_trial_that_fails_gives_its_cause(ranktape, stand_in, code, cause):
    run = ranktape("doctor", "--python", sys.executable, env=stand_in("13.0", code), expect=0)
    assert cause in obstacle_to("sim with PyTorch", run.stdout)


def test_a_command_without_its_parts_fails(run, ranktape_path, tmp_path):
    (tmp_path / "bin").mkdir()
    text = run(shutil.copy(ranktape_path, tmp_path / "bin"), "doctor", expect=1).stdout
    assert "install ranktape again" in obstacle_to("sim with PyTorch", text)


def test_sim_gives_advice_in_place_of_the_traceback_for_a_lack_of_cuda(ranktape, stand_in):
    environment = stand_in(None)

    def fail_with(message):
        job = [sys.executable, "-c", f"import torch; raise AssertionError({message!r})"]
        return ranktape("sim", "--gpus", 1, "--", *job, env=environment, expect=1).stderr

    refused = fail_with("Torch not compiled with CUDA enabled")
    assert "Traceback" not in refused
    assert "install its ordinary CUDA wheel" in refused.splitlines()[-1]
    assert "AssertionError: the job's own" in fail_with("the job's own")
