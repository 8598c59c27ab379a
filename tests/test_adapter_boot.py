"""How ranktape gets into a job's Python. A stand-in for torch keeps these quick."""

import os
import sys

import pytest


@pytest.fixture
def python(run, root, tmp_path):
    """python(CODE, **ENVIRONMENT), with the boot folder and then `tmp_path` on PYTHONPATH."""
    path = os.pathsep.join(map(str, (root / "python/ranktape/_boot", tmp_path)))
    return lambda code, **env: run(sys.executable, "-c", code, env={"PYTHONPATH": path, **env})


def test_the_shadowed_sitecustomize_still_runs(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('first'); mark = 'theirs'")
    result = python("import sitecustomize; print(sitecustomize.mark)")
    assert (result.stdout, result.stderr) == ("first\ntheirs\n", "")


def test_nothing_is_imported_or_put_on_the_path(python, run, tmp_path):
    code = "import sys; print(sys.path[1:], sorted(set(sys.modules) - {'sitecustomize'}))"
    plain = run(sys.executable, "-c", code, env={"PYTHONPATH": tmp_path})
    assert python(code, RANKTAPE_TRACE=tmp_path).stdout == plain.stdout


def test_an_adapter_that_cannot_load_says_so_and_the_job_goes_on(python, tmp_path):
    (tmp_path / "torch.py").write_text("answer = 42")
    code = (
        "import importlib.util; importlib.util.find_spec('torch')\n"  # as libraries probe for it
        "import torch; print(torch.answer, type(torch.__loader__).__name__)"
    )
    result = python(code, RANKTAPE_TRACE=tmp_path)
    assert (result.status, result.stdout) == (0, "42 SourceFileLoader\n")
    assert result.stderr.count("ranktape: PyTorch's calls are not recorded") == 1


def test_virtual_gpus_that_cannot_load_end_the_job(python, tmp_path):
    (tmp_path / "torch.py").write_text("")
    result = python("import torch; print('ran')", RANKTAPE_GPUS=2)
    assert (result.status, result.stdout) == (1, "")
