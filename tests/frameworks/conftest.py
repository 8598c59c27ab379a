"""Fixtures for the training stacks. RANKTAPE_FRAMEWORKS names the folder of their wheels."""

import os

import pytest
from stack_runs import PROGRAMS, free_port

TIMEOUT_SECONDS = 900  # one command may run a dozen jobs


@pytest.fixture(scope="session")
def stack_environment(programs):
    folders = [programs, os.environ.get("RANKTAPE_FRAMEWORKS")]
    return {
        "PYTHONPATH": os.pathsep.join(str(folder) for folder in folders if folder),
        "CUDA_VISIBLE_DEVICES": "",  # `sim` brings its own GPUs, and `record` gets gloo
        "HF_HUB_OFFLINE": "1",
        "MASTER_ADDR": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def wrapped(ranktape, stack_environment):
    """wrapped(GPUS, COMMAND, *FLAGS): the Result of `sim`, or with no GPUs of `record`."""

    def run_job(gpus, command, *flags, **options):
        wrapper = ["sim", "--gpus", gpus] if gpus else ["record"]
        arguments = [*wrapper, *flags, "-o", "trace", "--", *command]
        return ranktape(*arguments, env=stack_environment, timeout=TIMEOUT_SECONDS, **options)

    return run_job


@pytest.fixture(scope="session")
def launched(job_python, torchrun):
    """launched(STACK, NAME): the command that starts the job as the stack's users would."""

    def command_of(stack, name):
        job = [PROGRAMS / stack.script, "--direct", name]
        if stack.launcher == "torchrun":
            return torchrun(stack.ranks, *job)
        if stack.launcher == "accelerate":
            options = [f"--num_processes={stack.ranks}", f"--main_process_port={free_port()}"]
            return [job_python, "-m", "accelerate.commands.launch", "--multi_gpu", *options, *job]
        return [job_python, *job]

    return command_of
