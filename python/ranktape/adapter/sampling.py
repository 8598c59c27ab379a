"""When replicas are fingerprinted, and which of their tensors.

Ranks cannot agree on the moments by talking. They go by the one count that they share in any
correct job, even under Join: the collectives of the replicas' group.
"""

import collections
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from . import library
from .replicas import Replica
from .tensors import define_names

if TYPE_CHECKING:
    from .groups import Group

EARLY_STEPS = 32
_LONGEST_GAP_BITS = 12
_IS_VIRTUAL = bool(os.environ.get("RANKTAPE_GPUS"))


def _round_down(count: int) -> int:
    """To a scale whose marks are a quarter to an eighth apart, and 4,096 at most."""
    shift = min(max(count.bit_length() - 3, 0), _LONGEST_GAP_BITS)
    return count >> shift << shift


class Schedule:
    """Chooses among the steps of one optimizer on one group's replicas."""

    def __init__(self, group: "Group") -> None:
        self.group = group
        self._steps = 0
        self._silent_steps = 0  # since the group's latest collective
        self._collectives = self._scaled = self._stride = self._reductions = 0

    def takes_next_step(self) -> bool:
        group = self.group
        stride = group.collective_count - self._collectives
        self._steps += 1
        self._silent_steps = 0 if stride else self._silent_steps + 1
        # Local steps may end in an averaging, and only a sample right after it shows that.
        may_have_averaged = group.reduction_count == self._reductions and stride != self._stride
        scaled = _round_down(group.collective_count)
        is_due = (
            self._steps <= EARLY_STEPS
            or may_have_averaged
            or scaled != self._scaled
            or 0 < self._silent_steps == _round_down(self._silent_steps)
        )
        self._collectives, self._reductions = group.collective_count, group.reduction_count
        self._scaled, self._stride = scaled, stride
        return is_due and not group.is_closed


class Sample:
    """Replicas that one group holds."""

    def __init__(self, model: int, replicas: list[Replica], *, is_final: bool = False) -> None:
        self._model = model
        self._replicas = replicas
        self._is_final = is_final

    def take_parameters(self) -> None:
        tensors = ((each.name, each.parameter) for each in self._replicas)
        self._take(library.SUBJECT_PARAMETERS, tensors)

    def take_gradients(self) -> None:
        leaves = (each for each in self._replicas if each.parameter.is_leaf)  # others would warn
        self._take(library.SUBJECT_GRADIENTS, ((each.name, each.parameter.grad) for each in leaves))

    def take_state(self, states: list[Any]) -> None:
        def tensors() -> Iterator[tuple[str, Any]]:
            for state in states:
                for name, parameter, _ in self._replicas if isinstance(state, dict) else ():
                    own = state.get(parameter)
                    for key, value in own.items() if isinstance(own, Mapping) else ():
                        yield f"{key} of {name}", value

        self._take(library.SUBJECT_OPTIMIZER_STATE, tensors())

    def _take(self, subject: int, tensors: Iterable[tuple[str, Any]]) -> None:
        by_device: dict[int, tuple[list[str], list[int]]] = collections.defaultdict(
            lambda: ([], [])
        )
        for name, value in tensors:
            if place := locate(value):
                names, regions = by_device[place[0]]
                names.append(name)
                regions += place[1:]
        for device, (names, regions) in by_device.items():
            if device == library.ON_HOST or self._can_read(device):
                group = self._replicas[0].group.number
                stream = torch._C._cuda_getCurrentRawStream(device) if device >= 0 else None
                defined = define_names(tuple(names))
                sample = library.Sample(
                    self._model, group, subject, defined, self._is_final, device, stream
                )
                library.fingerprint(sample, library.sizes(regions)[0], len(names))

    def _can_read(self, device: int) -> bool:
        if not _IS_VIRTUAL:
            return True
        from ..virtual import runtime

        # At a step, the job's next op would wait just so. At the end it might never.
        if self._is_final:
            return not runtime.has_pending()
        try:
            runtime.wait_to_compute(device)
        except RuntimeError:  # the job will meet that itself
            return False
        return not runtime.is_looking_ahead()


def locate(value: Any) -> tuple[int, int, int] | None:
    """The device, address and length of the one piece of memory that holds its local elements."""
    module = sys.modules.get("torch.distributed.tensor")
    dtensor: Any = getattr(module, "DTensor", ())
    if isinstance(value, dtensor):
        # A replica's partial gradient differs by design.
        if any(placement.is_partial() for placement in value.placements):
            return None
        value = value._local_tensor
    if not isinstance(value, torch.Tensor):
        return None
    tensor = value
    is_plain = (
        (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        and torch._C._has_storage(tensor)
    )
    if not is_plain or not tensor.numel() or not _is_dense(tensor):
        return None
    # Offloading frees a storage and leaves its tensors standing.
    end = (int(tensor.storage_offset()) + tensor.numel()) * tensor.element_size()
    if end > tensor.untyped_storage().nbytes() or not tensor.data_ptr():
        return None
    return tensor.get_device(), tensor.data_ptr(), tensor.nbytes


def _is_dense(tensor: torch.Tensor) -> bool:
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True
