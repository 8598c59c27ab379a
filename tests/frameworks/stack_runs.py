"""The training stacks under test, and how each is run."""

import json
import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).resolve().parent / "programs"
# `./dev test-frameworks` sets this. CI runs only the tests without this mark.
slow = pytest.mark.skipif(
    not os.environ.get("RANKTAPE_ALL_STACKS"), reason="./dev test-frameworks runs it"
)


@dataclass(frozen=True)
class Stack:
    name: str
    code: str  # of the finding for its planted fault
    line: str  # words of the line that the finding must cite
    says: str = ""  # more words of that finding's JSON
    rank_at_line: int = 0
    fails_on_cpu: bool = True  # the fault is one there too
    script: str = "torch_stacks.py"
    ranks: int = 2
    launcher: str = ""  # of a framework that is installed apart from PyTorch
    can_fork: bool = True
    twin: str = ""  # the stack whose losses it has on the CPU, if it cannot run there
    tolerance: float = 1e-5
    warns_of: str = ""  # a library with a race of its own


MISMATCH = "collective-mismatch"
LIGHTNING = {"script": "lightning_job.py", "launcher": "itself", "warns_of": "lightning"}
HUGGING_FACE = {"script": "transformers_job.py", "tolerance": 1e-4}
STACKS = {
    stack.name: stack
    for stack in (
        Stack("fsdp1", MISMATCH, "model.state_dict()"),
        Stack("fsdp2", MISMATCH, "dcp.async_save("),
        Stack("tensor_parallel", MISMATCH, "full_tensor()", ranks=4),
        Stack("pipeline", MISMATCH, "dist.broadcast("),
        Stack("functional_collectives", MISMATCH, "functional.all_reduce("),
        Stack("sync_batch_norm", MISMATCH, "inner(inputs)", fails_on_cpu=False),
        Stack("bfloat16", "replica-drift", "scaler.step(", tolerance=1e-2),
        Stack("float16", "replica-drift", "scaler.step(", tolerance=2e-3),
        Stack(
            "activation_checkpointing",
            MISMATCH,
            "dist.all_reduce(largest",
            "checkpoint the same layers",
        ),
        Stack("data_loader", MISMATCH, "loss.backward()", rank_at_line=1),
        Stack(
            "lightning_ddp",
            MISMATCH,
            "self.log_dict(",
            "metric high on rank 0 was paired with metric low",
            **LIGHTNING,
        ),
        Stack("lightning_ddp_spawn", MISMATCH, "save_checkpoint(", can_fork=False, **LIGHTNING),
        Stack(
            "lightning_fsdp",
            MISMATCH,
            '"largest"',
            "metric largest",
            twin="lightning_ddp",
            fails_on_cpu=False,
            **LIGHTNING,
        ),
        Stack(
            "trainer",
            MISMATCH,
            "own.train()",
            "-> Trainer.evaluate",
            launcher="torchrun",
            **HUGGING_FACE,
        ),
        Stack("accelerate", MISMATCH, "accelerator.gather(", launcher="accelerate", **HUGGING_FACE),
    )
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def losses_of(folder, name):
    """By rank."""
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}.*.json"))]


def trace_of(folder, name):
    """One job's share of a trace of several: the tapes of its ranks, and the launcher's."""
    if not any(folder.glob("*.pid")):
        return folder / "trace"
    own = folder / f"{name}.trace"
    if not own.exists():
        own.mkdir()
        pids = [path.suffixes[-2][1:] for path in folder.glob(f"{name}.*.pid")]
        assert pids, f"{name} did not start"
        for pattern in ("launcher-*", *(f"*-{pid}-*" for pid in pids)):
            for tape in (folder / "trace").glob(pattern):
                shutil.copy(tape, own)
    return own
