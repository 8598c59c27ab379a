"""Moves an op's operands to the host, and its results back."""

import ctypes
from typing import Any

import torch
from torch import Tensor

_CPU = torch.device("cpu")
_borrow_storage = torch._C._construct_storage_from_data_pointer


class UnsupportedResultError(Exception):
    pass


def _span(tensor: Tensor) -> int:
    """The elements from the tensor's first to its last, with the gaps between them."""
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.numel()
    return 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _copy_memory(target: Tensor, source: Tensor) -> None:
    ctypes.memmove(target.data_ptr(), source.data_ptr(), _span(source) * source.element_size())


class Operands:
    """The operands of one call. Lowering gives CPU tensors over the device's own memory."""

    __slots__ = ("_lowered", "_originals", "_storages", "devices", "host_tensors", "results")

    def __init__(self) -> None:
        self.devices: list[int] = []
        self.host_tensors: list[Tensor] = []
        self.results: list[Tensor] = []  # the new tensors that `lift` made
        # Aliasing survives lowering, since kernels check for it and take short cuts on it.
        self._lowered: dict[int, Tensor] = {}
        self._storages: dict[int, Any] = {}
        self._originals: dict[int, Tensor] = {}

    def lower(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if not value.is_cuda:
                self.host_tensors.append(value)
                self._originals[id(value)] = value
                return value
            lowered = self._lowered.get(id(value))
            return self._pair(value, self._alias(value)) if lowered is None else lowered
        if isinstance(value, list):
            return [self.lower(item) for item in value]
        if isinstance(value, torch.device) and value.type == "cuda":
            self._note_device(torch.cuda.current_device() if value.index is None else value.index)
            return _CPU
        return value

    def read_tensors(self, written: list[Tensor]) -> list[Tensor]:
        """The operands, but for these."""
        excluded = set(map(id, written))
        return [tensor for tensor in self._originals.values() if id(tensor) not in excluded]

    def make_growable(self, tensor: Tensor) -> None:
        """Borrowed memory cannot grow, so this tensor is lowered to a copy with its own."""
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU)
        _copy_memory(copy, tensor)
        self._pair(tensor, copy)

    def write_back(self, tensor: Tensor) -> None:
        """Gives a written tensor the shape and the values that the kernel left in its twin."""
        twin = self._lowered.get(id(tensor), tensor)
        if twin.shape != tensor.shape or twin.stride() != tensor.stride():
            tensor.resize_(_span(twin)).as_strided_(twin.shape, twin.stride())
        if twin.data_ptr() != tensor.data_ptr():
            _copy_memory(tensor, twin)
        if twin.is_conj() != tensor.is_conj():
            torch._C._set_conj(tensor, twin.is_conj())

    def lift(self, value: Any) -> Any:
        """New results go into PyTorch's caching allocator, as they would on a GPU."""
        if isinstance(value, Tensor):
            original = self._originals.get(id(value))
            return self._to_device(value) if original is None else original
        if isinstance(value, (list, tuple)):
            return [self.lift(item) for item in value]
        return value

    def _note_device(self, device: int) -> None:
        if device not in self.devices:
            self.devices.append(device)

    def _pair(self, tensor: Tensor, twin: Tensor) -> Tensor:
        self._note_device(tensor.get_device())
        self._lowered[id(tensor)] = twin
        self._originals[id(twin)] = tensor
        return twin

    def _alias(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        borrowed = self._storages.get(storage._cdata)
        if borrowed is None:
            borrowed = _borrow_storage(storage.data_ptr(), _CPU, storage.nbytes())
            self._storages[storage._cdata] = borrowed
        alias = torch.empty(0, dtype=tensor.dtype, device=_CPU)
        try:
            alias.set_(borrowed, tensor.storage_offset(), tensor.shape, tensor.stride())
        except RuntimeError:
            raise RuntimeError(
                f"CUDA error: an illegal memory access: a tensor of shape {list(tensor.shape)} "
                f"has a storage of {storage.nbytes()} bytes; was it freed?"
            ) from None
        if tensor.is_conj():
            torch._C._set_conj(alias, True)
        if tensor.is_neg():
            torch._C._set_neg(alias, True)
        return alias

    def _to_device(self, result: Tensor) -> Tensor:
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            raise UnsupportedResultError
        if result.is_conj() or result.is_neg():
            result = result.resolve_conj().resolve_neg()
        lifted = torch.empty_strided(
            result.shape,
            result.stride(),
            dtype=result.dtype,
            device=torch.device("cuda", self.devices[0]),
        )
        _copy_memory(lifted, result)
        self.results.append(lifted)
        return lifted
