"""The hardware suite of tests/gpu, unchanged, on one virtual GPU."""

import pytest
from gpu.machine import Machine
from gpu.test_every_call import *  # noqa: F403
from gpu.test_fingerprints import *  # noqa: F403
from gpu.test_perturbed_replay import *  # noqa: F403
from gpu.test_probes import *  # noqa: F403
from gpu.test_replay_kernels import *  # noqa: F403
from gpu.test_training import *  # noqa: F403


@pytest.fixture(scope="module")
def machine(run, ranktape_path, job_python):
    return Machine(is_real=False, run_command=run, ranktape=ranktape_path, python=job_python)
