"""PyTorch settings that suit virtual GPUs."""

import functools
import os
import re
import sys
import threading
import warnings
from collections.abc import Sized
from pathlib import Path
from typing import Any

import torch

_DUMP_REQUESTS = (
    "TORCH_NCCL_DUMP_ON_TIMEOUT",
    "TORCH_FR_DUMP_TEMP_FILE",
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
)


def quieten_watchdog() -> None:
    """After an error, NCCL's watchdog would dump into ~/.cache and wait a minute for its peers."""
    if not any(name in os.environ for name in _DUMP_REQUESTS):
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = "0"
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100")


def avoid_expandable_segments() -> None:
    """They need the driver's virtual memory calls, and change nothing but fragmentation."""

    def apply() -> None:
        given = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
        settings, count = re.subn(r"(expandable_segments\s*:\s*)True", r"\1False", given or "")
        if count:
            torch._C._accelerator_setAllocatorSettings(settings)

    # Scripts often set the variable after their imports, so look when CUDA starts.
    torch.cuda._lazy_call(apply)  # type: ignore[no-untyped-call]


def avoid_nested_tensors() -> None:
    """In inference, nn.TransformerEncoder's fast path would turn a padded batch into one."""
    torch.backends.mha.set_fastpath_enabled(False)


def avoid_inductor() -> None:
    """Neither Triton's kernels nor CUDA graphs can run. The captured graph's own ops can."""
    for wrapper in (torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper):
        _fall_back_to_eager(wrapper)


def _fall_back_to_eager(wrapper: Any) -> None:
    compile_as_asked = wrapper.__call__

    def compile_graph(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        is_on_gpu = any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)
        if not is_on_gpu or self.compiler_name not in ("inductor", "aotinductor", "cudagraphs"):
            return compile_as_asked(self, graph, inputs, **options)
        _tell_once(
            "compile",
            f"on virtual GPUs, torch.compile uses the aot_eager backend, not {self.compiler_name}",
        )
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    wrapper.__call__ = compile_graph


@functools.cache
def _tell_once(topic: str, text: str) -> None:
    """For the whole job, whose processes share the private folder of the coordinator's socket."""
    try:
        Path(os.environ["RANKTAPE_COORDINATOR"]).with_name(f"told-{topic}").touch(exist_ok=False)
    except FileExistsError:
        return
    except (KeyError, OSError):
        pass  # then each process says it
    sys.stderr.write(f"ranktape: {text}\n")


def avoid_splits_among_members_alone() -> None:
    """With use_local_synchronization, PyTorch promises that only a group's members take part.

    Yet it splits the default group's communicator if that has a device, which needs every rank.
    """
    c10d: Any = torch.distributed.distributed_c10d
    new_group, find_split_source = c10d._new_group_with_tag, c10d._get_split_source
    this_thread = threading.local()

    @functools.wraps(new_group)
    def note_who_takes_part(ranks: Any = None, *args: Any, **options: Any) -> Any:
        this_thread.leaves_ranks_out = (
            options.get("use_local_synchronization")
            and isinstance(ranks, Sized)
            and len(ranks) < c10d.get_world_size()
        )
        try:
            return new_group(ranks, *args, **options)
        finally:
            this_thread.leaves_ranks_out = False

    def split_source(*args: Any, **options: Any) -> Any:
        source = find_split_source(*args, **options)
        if source is None or not getattr(this_thread, "leaves_ranks_out", False):
            return source
        warnings.warn(
            "ranktape: on virtual GPUs, new_group(use_local_synchronization=True) makes a fresh "
            f"communicator. On real ones, PyTorch {torch.__version__} calls ncclCommSplit here, "
            "which hangs unless the ranks outside the group create one of their own meanwhile",
            stacklevel=1,
        )
        return None

    c10d._new_group_with_tag, c10d._get_split_source = note_who_takes_part, split_source
