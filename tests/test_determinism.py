"""One seed gives one digest, whoever gets the CPU."""

import contextlib
import os
import re

import pytest


@pytest.fixture(scope="module")
def digest(ranktape):
    def run(gpus, *job, seed=0):
        result = ranktape("sim", "--gpus", gpus, "--seed", seed, "--", *job, expect=0)
        return re.search(r"digest: +([0-9a-f]+)", result.stderr)[1]

    return run


@contextlib.contextmanager
def busy_cpus(start):
    """Confines what is started meanwhile to two CPUs, and keeps those busy."""
    allowed = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, sorted(allowed)[:2])
        stack.callback(os.sched_setaffinity, 0, allowed)
        for _ in range(2):
            stack.enter_context(start("sh", "-c", "while :; do :; done"))
        yield


def test_ten_runs_give_one_digest(digest, program, start):
    digests = [digest(4, program("virtual_digest"), 1) for _ in range(5)]
    with busy_cpus(start):
        digests += [digest(4, program("virtual_digest"), 1) for _ in range(5)]
    assert digests == digests[:1] * 10


def test_the_digest_follows_the_input_and_the_seed(digest, program):
    runs = [(1, 0), (2, 0), (1, 1)]
    digests = {digest(4, program("virtual_digest"), value, seed=seed) for value, seed in runs}
    assert len(digests) == len(runs)


def test_pytorchs_digest_follows_its_input_alone(digest, torchrun, programs, start):
    def train(learning_rate):
        return digest(2, *torchrun(2, programs / "virtual_collectives.py", learning_rate))

    first = train(0.1)
    with busy_cpus(start):
        assert train(0.1) == first
    assert train(0.2) != first
