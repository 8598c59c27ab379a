"""The one GPU that the suite runs on: a real one, or a virtual one in CI."""

import json
import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

# O2: ranks with a host id each may share a GPU, and talk through sockets on loopback.
SHARING = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MULTI_RANK_GPU_ENABLE": None,
}
ON_GPU_0 = 'NCCL_HOSTID=rank-$RANK LOCAL_RANK=0 exec "$@"'

COMMAND_SECONDS = 90


@dataclass(frozen=True)
class Machine:
    is_real: bool
    run_command: object  # the `run` fixture
    ranktape: Path
    python: Path
    tapes: Path | None = None  # where traces are kept, to become fixtures
    deadline: float | None = None  # for the whole suite, by time.monotonic

    def run(self, *command, is_hostile=False, **options):
        """Runs a command on the GPU, with nothing recorded."""
        if not self.is_real:
            mode = ["--hostile"] if is_hostile else []
            sim = [self.ranktape, "sim", "--gpus", 1, *mode, "--no-check", "--"]
            command = [*sim, "env", "-u", "RANKTAPE_TRACE", *command]
        return self._run(*command, **options)

    def record(self, name, *command, flags=(), **options):
        """Records a command. The trace is in the result's folder, as "trace"."""
        verb = ["record"] if self.is_real else ["sim", "--gpus", 1]
        result = self._run(self.ranktape, *verb, *flags, "-o", "trace", "--", *command, **options)
        if self.tapes:
            shutil.rmtree(self.tapes / name, ignore_errors=True)
            shutil.copytree(result.folder / "trace", self.tapes / name)
            (self.tapes / f"{name}.log").write_text(str(result))
        return result

    def replay(self, trace, flags=("--seed", 1), expect=0):
        """The report of a replay on the GPU."""
        command = [self.ranktape, "replay", trace, "--on", "gpu", "--json", *flags]
        result = self.run(*command, is_hostile=True, expect=expect)
        assert result.survivors == []
        return json.loads(result.stdout)

    def virtual_twin(self):
        return replace(self, is_real=False, tapes=None)

    def sharing_python(self):
        """torchrun's arguments for a Python whose ranks all use GPU 0."""
        return ["--no-python", "sh", "-c", ON_GPU_0, "sh", self.python]

    def _run(self, *command, **options):
        # `replay --on gpu` takes its libraries from the wheels of the PyTorch under test.
        env = {**SHARING, "VIRTUAL_ENV": self.python.parent.parent}
        if self.is_real:
            env["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        if self.deadline:
            options["timeout"] = min(COMMAND_SECONDS, self.deadline - time.monotonic())
            if options["timeout"] <= 0:
                pytest.fail("the suite has used up its time", pytrace=False)
        return self.run_command(*command, env=env, **options)
