"""PyTorch's CUDA build on virtual GPUs, in one process, held against its CPU."""

import collections
import json
import re
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "programs" / "virtual_ops.py"
PROBES = re.findall(r"^def probe_(\w+)", PROGRAM.read_text(), re.MULTILINE)


# A few of each kind. `./dev test-ops` runs them all.
OPINFO_SAMPLE = """
    abs add addmm arange argsort bmm cat clamp cumsum div.floor_rounding fft.rfft flip gather
    index_add index_put ldexp linalg.lstsq linalg.vector_norm log_softmax masked_fill
    max.reduction_with_dim mode native_layer_norm nn.functional.avg_pool3d nn.functional.batch_norm
    nn.functional.conv2d nn.functional.cross_entropy nn.functional.embedding nn.functional.gelu
    nn.functional.rms_norm nonzero remainder scatter_add sum topk unique var_mean where
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def probed(ranktape, job_python):
    """The probes' run with the kernel in C++, and with the one in Python."""
    settings = ["CUDA_VISIBLE_DEVICES=2,0", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]
    job = ["sim", "--gpus", 3, "--no-check", "-o", "trace", "--", "env", *settings]
    return [
        ranktape(*job, job_python, PROGRAM, env={"RANKTAPE_NO_NATIVE": is_python}, expect=0)
        for is_python in (None, 1)
    ]


@pytest.mark.parametrize("probe", PROBES)
def test_probe(probed, probe):
    for result, kernel in zip(probed, ("C++", "Python"), strict=True):
        if failure := json.loads(result.stdout)[f"probe_{probe}"]:
            pytest.fail(f"with the kernel in {kernel}: {failure}", pytrace=False)


def test_both_kernels_record_the_same_accesses(probed, events):
    # Autograd does not add gradients in place where Python has looked at their storage.
    def accesses(result):
        return collections.Counter(
            (event["name"], *((r["bytes"], r["is_written"], r["is_partial"]) for r in regions))
            for event in events(result.folder / "trace")
            if (regions := event.get("regions")) and event["name"] not in ("add", "add_")
        )

    assert "slower Python code" not in probed[0].stderr
    in_cpp, in_python = map(accesses, probed)
    assert in_cpp.total() > 1000
    assert (in_cpp - in_python, in_python - in_cpp) == ({}, {})


def test_pytorchs_own_samples_agree_with_the_cpu(ranktape, job_python, programs):
    job = [job_python, programs / "opinfo_sweep.py", "float32:4,bfloat16:2", *OPINFO_SAMPLE]
    result = ranktape("sim", "--gpus", 1, "--no-check", "--no-races", "--", *job, expect=0)
    assert f"float32: {len(OPINFO_SAMPLE)} of {len(OPINFO_SAMPLE)} ops agree" in result.stdout


def test_the_tape_shows_the_waits_that_a_gpu_has_and_no_others(
    ranktape, job_python, programs, events
):
    expected = {
        "x + x": [],
        "x[x.long()]": [],
        "x[x > 0]": ["Synchronize"],
        "x.nonzero()": ["Synchronize"],
        "torch.equal(x, x)": ["Synchronize"],
        "x.cpu()": ["Copy", "Synchronize"],
        "x.copy_(host)": ["Copy", "Synchronize"],
        "x.copy_(host, non_blocking=True)": ["Copy"],
        "x.to('cuda:1')": ["StreamWait", "Copy", "StreamWait"],
    }
    job = [job_python, programs / "virtual_host_waits.py", *expected]
    result = ranktape("sim", "--gpus", 2, "--no-check", "-o", "trace", "--", *job, expect=0)
    stretches = [[]]
    for event in events(result.folder / "trace"):
        if event["event"] == "Synchronize" and event["target"] == "device":
            stretches.append([])
        elif event["event"] in ("Synchronize", "Copy", "StreamWait"):
            stretches[-1].append(event["event"])
    assert dict(zip(expected, stretches[1:-1], strict=True)) == expected


def test_every_runtime_call_that_pytorch_imports_is_defined(run, job_python, build_dir):
    """One that is not would reach the real runtime, which blames the driver's version."""

    def runtime_symbols(kind, *libraries):
        listing = run("nm", "--dynamic", kind, *libraries, expect=0).stdout
        return set(re.findall(r" ((?:__)?cuda[A-Z]\w*)", listing))

    find_torch = "import importlib.util as u; print(u.find_spec('torch').origin)"
    torch = Path(run(job_python, "-c", find_torch, expect=0).stdout.strip()).parent
    imported = runtime_symbols("--undefined-only", *torch.glob("lib/*.so"))
    defined = runtime_symbols("--defined-only", build_dir / "lib/ranktape/libranktape_virtual.so")
    assert "cudaMalloc" in imported
    assert sorted(imported - defined) == []


def test_a_cpu_only_pytorch_is_told_so_once(ranktape, job_python, tmp_path):
    (tmp_path / "torch.py").write_text(
        "import types\n__version__ = '2.10.0+cpu'\nversion = types.SimpleNamespace(cuda=None)\n"
    )
    child = "import torch; print('ran')"
    parent = f"import subprocess, sys, torch; subprocess.run([sys.executable, '-c', {child!r}])"
    result = ranktape(
        "sim", "--gpus", 1, "--no-check", "--", job_python, "-c", parent, cwd=tmp_path
    )
    assert (result.status, result.stdout) == (0, "ran\n")
    assert result.stderr.count("PyTorch 2.10.0+cpu was built without CUDA") == 1
