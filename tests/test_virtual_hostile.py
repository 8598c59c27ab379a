"""`sim --hostile`, and the virtual GPUs loaded as the real libraries are."""

import re
import sys

import pytest

BLOCKING_CALLS = ["cudaMalloc", "cudaMallocHost", "ncclMemAlloc", "cudaMemset", "cudaMemcpy"]


@pytest.fixture(scope="module")
def sim(ranktape, program):
    def run(options, *scenarios, expect, name="hostile_gpus"):
        job = [program(name), *scenarios]
        return ranktape("sim", "--gpus", 4, "-o", "trace", *options, "--", *job, expect=expect)

    return run


MEEK = ["--no-check"]
HOSTILE = ["--no-check", "--hostile"]


def test_only_device_pointers_fault_on_the_host(sim):
    sim(MEEK, "host_reads_device_memory", expect=0)
    run = sim(HOSTILE, "host_reads_its_own_memory", "host_reads_device_memory", expect=42)
    assert run.stdout == "passed: host_reads_its_own_memory\n"


@pytest.mark.parametrize("scenario", ["processes", "threads", "one_thread"])
def test_a_correct_program_gets_the_same_values_and_stays_clean(sim, scenario):
    sim(["--hostile"], scenario, name="virtual_nccl", expect=0)


def test_s3_nccl_refuses_a_stream_of_another_device(sim):
    sim(HOSTILE, "foreign_stream", expect=0)


def test_s8_a_capture_forbids_what_a_real_one_does(sim):
    sim(HOSTILE, "captures", expect=0)


def test_s8_the_recorder_does_not_spoil_a_capture(sim):
    sim(["--hostile"], "capture_beside_a_sum", expect=0)


def test_g12_the_calls_alone_make_the_deadlock(sim):
    sim(MEEK, *BLOCKING_CALLS, expect=0)
    sim(HOSTILE, "nothing", expect=0)


@pytest.mark.parametrize("call", BLOCKING_CALLS)
def test_g12_a_deadlock_names_the_call_that_blocks(sim, check, call):
    run = sim(["--hostile"], call, expect=1)
    assert re.search(rf"deadlock in hostile mode: in process \d+, {call} .* on GPU 0", run.stderr)
    assert not run.survivors
    findings = check(run.folder / "trace")["findings"]
    assert all(1 not in finding["culprits"] for finding in findings)


def test_i5_hooks_are_reentered_and_each_call_is_recorded_once(sim, check):
    assert "re-entered: 0" in sim([], "reentry", expect=0).stdout
    run = sim(["--hostile"], "reentry", expect=0)
    assert "re-entered: 3" in run.stdout
    assert check(run.folder / "trace")["calls"] == 1


def test_pytorch_is_told_that_the_mode_is_not_for_it(ranktape, job_python):
    job = [job_python, "-c", "import torch; torch.ones(1, device='cuda')"]
    run = ranktape("sim", "--gpus", 1, *HOSTILE, "--", *job, expect=1)
    assert "Leave out --hostile" in run.stderr


LOADER = """
import ctypes, sys
module = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
assert not hasattr(ctypes.CDLL(None), "ncclGetVersion"), "NCCL is in the global scope"
sys.exit(module.main(2, (ctypes.c_char_p * 2)(b"", b"1")))
"""


def test_i1_i2_versioned_local_libraries_give_the_preloaded_ones_run(
    ranktape, sim, check, build_dir
):
    libraries = build_dir / "tests" / "local_libraries"
    recorder = build_dir / "lib" / "ranktape" / "libranktape_record.so"
    job = ["env", f"LD_PRELOAD={recorder}", f"LD_LIBRARY_PATH={libraries}", sys.executable]
    job += ["-c", LOADER, libraries / "libdigest_module.so"]
    runs = [
        ranktape("sim", "--gpus", 4, "-o", "trace", "--hostile", "--", *job, expect=0),
        sim([], 1, name="virtual_digest", expect=0),
    ]
    local, preloaded = (
        (re.search(r"digest: +(\w+)", run.stderr)[1], check(run.folder / "trace")["calls"])
        for run in runs
    )
    assert local == preloaded
