"""On virtual GPUs, tells the recorder which memory each tensor op reads and writes."""

import array
import bisect
import functools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from . import hot, library, stacks
from .hooks import guarded
from .library import Ref
from .tensors import define_name

# These touch only the elements of their first operand that an index or a mask picks.
_INDEXING = (
    "embedding",
    "gather",
    "grid_sampler",
    "index",
    "masked",
    "nll_loss",
    "put",
    "scatter",
    "searchsorted",
    "take",
)
_NAMES = {"_local_scalar_dense": "item"}
# Of a view whose rows lie apart, so many are recorded: the first, the last, and some between.
_RUNS_MAX = 8

_is_enabled = False


class _Allocations:
    """Which tensor the tape last gave each range of memory."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._starts: list[int] = []
        self._owners: dict[int, tuple[int, object]] = {}  # the end, and the storage's token

    def note(self, tensor: Tensor, touches: list[int]) -> None:
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        # PyTorch keeps a storage's attributes for as long as the storage lives.
        owner = (start + storage.nbytes(), vars(storage).setdefault("_ranktape_token", object()))
        if self._owners.get(start) == owner or not start:
            return
        with self._lock:
            first = bisect.bisect_left(self._starts, start)
            if first and self._owners[self._starts[first - 1]][0] > start:
                first -= 1
            last = bisect.bisect_left(self._starts, max(owner[0], start + 1))
            for evicted in self._starts[first:last]:
                del self._owners[evicted]
            self._starts[first:last] = [start]
            self._owners[start] = owner
        touches += (start, owner[0] - start, library.TOUCH_IS_ALLOCATION)


_allocations = _Allocations()


def install() -> None:
    global _is_enabled
    if not os.environ.get("RANKTAPE_GPUS") or os.environ.get("RANKTAPE_NO_RACES"):
        return
    if torch.version.cuda is not None:
        from ..virtual import kernel

        kernel.observe(*(_observers_in_cpp() if hot.piece else (_note_op, _note_copy)))
        _is_enabled = True


def _observers_in_cpp() -> Any:
    python = SimpleNamespace(
        study_op=guarded(_study),
        name_copy=guarded(_name_copy),
        current_stream=torch._C._cuda_getCurrentRawStream,
        runs_max=_RUNS_MAX,
    )
    return hot.piece.follow_accesses(python)


def note_buffers(tensors: Iterable[Tensor]) -> None:
    """Before a collective, which may be the first to use them."""
    if not _is_enabled:
        return
    touches: list[int] = []
    for tensor in filter(_has_device_memory, tensors):
        _allocations.note(tensor, touches)
    if touches:
        _write(0, library.ON_HOST, touches, 0)


@guarded
def _note_op(op: str, device: int, read: Sequence[Tensor], written: Sequence[Tensor]) -> None:
    name, is_indexing, is_in_place = _study(op)
    touches: list[int] = []
    indexed = (written if is_in_place else read)[:1] if is_indexing else ()
    for tensors, flags in ((read, 0), (written, library.TOUCH_WRITES)):
        for tensor in tensors:
            is_partial = any(tensor is each for each in indexed)
            _add_touches(tensor, flags | is_partial * library.TOUCH_IS_PARTIAL, touches)
    if touches:
        _write(name, device, touches, stacks.current_stack())


@guarded
def _note_copy(target: Tensor, source: Tensor) -> None:
    touches: list[int] = []
    _add_touches(source, 0, touches)
    _add_touches(target, library.TOUCH_WRITES, touches)
    if touches:
        _write(_name_copy(target.is_cuda), library.ON_HOST, touches, stacks.current_stack())


def _name_copy(is_to_gpu: bool) -> Ref:
    return define_name("a copy to " + ("a GPU" if is_to_gpu else "the host"))


def _write(name: int, device: int, touches: list[int], stack: int) -> None:
    stream = None if device == library.ON_HOST else torch._C._cuda_getCurrentRawStream(device)
    packed = array.array("Q", touches).tobytes()
    library.access(name, device, stream, packed, len(touches) // 3, stack)


@functools.cache
def _study(op: str) -> tuple[Ref, bool, bool]:
    """From "aten::add_.Tensor" to "add_", whether it indexes, and whether it works in place."""
    name = op.partition("::")[2].partition(".")[0]
    is_indexing = name.lstrip("_").startswith(_INDEXING)
    return define_name(_NAMES.get(name, name)), is_indexing, name.endswith("_")


def _has_device_memory(tensor: Tensor) -> bool:
    return tensor.is_cuda and tensor.layout is torch.strided and tensor.numel() > 0


def _add_touches(tensor: Tensor, flags: int, touches: list[int]) -> None:
    if not _has_device_memory(tensor):
        return
    _allocations.note(tensor, touches)
    address = tensor.data_ptr()
    if tensor.is_contiguous():
        touches += (address, tensor.nbytes, flags)
        return
    runs = list(_runs_of(tensor))
    if flags & library.TOUCH_IS_PARTIAL:
        runs = [(0, sum(runs[-1]))]
    size = tensor.element_size()
    for offset, length in runs:
        touches += (address + offset * size, length * size, flags)


def _runs_of(tensor: Tensor) -> Iterator[tuple[int, int]]:
    """Offsets and lengths, in elements, of stretches that belong to the view without a gap."""
    dimensions = sorted(
        (step, size)
        for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        if size > 1 and step > 0
    )
    length = 1
    while dimensions and dimensions[0][0] <= length:
        step, size = dimensions.pop(0)
        length += step * (size - 1)
    count = math.prod(size for _, size in dimensions)
    kept = min(count, _RUNS_MAX)
    for place in range(kept):
        number = place * (count - 1) // max(kept - 1, 1)
        offset = 0
        for step, size in dimensions:
            number, index = divmod(number, size)
            offset += index * step
        yield offset, length
