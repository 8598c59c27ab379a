"""Gives the tests of this folder a real GPU. tests/test_gpu_suite.py gives them a virtual one."""

import shutil
import time

import pytest
from gpu.machine import Machine

SUITE_SECONDS = 7 * 60


@pytest.fixture(scope="session")
def machine(request, run, root, job_python):
    if not shutil.which("nvidia-smi") or "GPU 0:" not in run("nvidia-smi", "-L", timeout=30).stdout:
        pytest.skip("nvidia-smi lists no GPU")
    return Machine(
        is_real=True,
        run_command=run,
        ranktape=request.getfixturevalue("ranktape_path"),
        python=job_python,
        tapes=root / "build" / "gpu-tapes",
        deadline=time.monotonic() + SUITE_SECONDS,
    )
