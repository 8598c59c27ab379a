"""The kernel that stands at an op's CUDA dispatch key."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from . import host_waits, randomness, runtime
from .operands import Operands, UnsupportedResultError

_Key = torch._C.DispatchKey
_CUDA = torch._C.DispatchKeySet(_Key.CUDA)
_NUMBERS = (int, float, complex)
# How PyTorch's own CUDA code fails once it tries to compute.
_REFUSALS = (
    "ranktape's virtual GPUs do not support",
    "CUBLAS",
    "CUDNN",
    "cusolver",
    "cuFFT",
    "CUDA driver error",
)


# With the op's name, its device, and the tensors that it reads and that it writes.
OpObserver = Callable[[str, int, Sequence[Tensor], Sequence[Tensor]], None]
# With the target and the source, just before a copy that leaves or enters a device.
CopyObserver = Callable[[Tensor, Tensor], None]

_op_observer: OpObserver | None = None
_copy_observer: CopyObserver | None = None


def observe(ops: OpObserver, copies: CopyObserver) -> None:
    global _op_observer, _copy_observer
    _op_observer, _copy_observer = ops, copies


def find_op(name: str) -> Any:
    """From "aten::add.Tensor" to its overload."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


class _Signature:
    """What an op's schema means for redirecting it."""

    def __init__(self, op: Any) -> None:
        arguments = op._schema.arguments
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        names = [argument.name for argument in arguments]
        self.generator_position = names.index("generator") if "generator" in names else None
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        self.is_pointwise = torch.Tag.pointwise in op.tags
        self.waits = host_waits.predicate(op)
        # A scalar that C++ wrapped in a tensor reaches Python as a number, which few ops accept.
        accepts_numbers = torch._C._should_allow_numbers_as_tensors(op._opname)
        self.needs_tensors = [
            position
            for position, argument in enumerate(arguments)
            if isinstance(argument.type, torch.TensorType) and not accepts_numbers
        ]

    def written_tensors(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
        for position, name in self.written:
            value = args[position] if position < len(args) else kwargs.get(name)
            for tensor in value if isinstance(value, list) else (value,):
                if isinstance(tensor, Tensor):
                    yield tensor

    def wrap_numbers(self, args: Sequence[Any]) -> Sequence[Any]:
        for position in self.needs_tensors:
            if position < len(args) and isinstance(number := args[position], _NUMBERS):
                partner = next(value for value in args if isinstance(value, Tensor))
                dtype = torch.result_type(partner, number)
                wrapped = torch.scalar_tensor(number, dtype=dtype, device="cpu")
                args = [*args[:position], wrapped, *args[position + 1 :]]
        return args


class HostKernel:
    """Runs an op's CPU kernel, or its stand-in, over the memory of its CUDA operands."""

    def __init__(self, name: str, stand_in: Callable[..., Any] | None) -> None:
        self._name = name
        self._stand_in = stand_in
        self._original = torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, _Key.CUDA)

    # A job uses few of the ops, so each is studied at its first call.
    @cached_property
    def _signature(self) -> _Signature:
        return _Signature(find_op(self._name))

    @cached_property
    def _body(self) -> Callable[..., Any]:
        if self._stand_in is not None:
            return self._stand_in
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(self._name, "CPU"):
            raise self._cannot_run("PyTorch has no CPU kernel for it")
        body: Callable[..., Any] = find_op(self._name)._op
        return body

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            # The job's modes and autocast have had their say, and must not see the host's ops.
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
                return self._run(self._signature.wrap_numbers(args), kwargs)
        except (RuntimeError, IndexError) as error:
            if runtime.is_looking_ahead():  # void values may be the cause, and are not the job's
                threading.Event().wait()
            error.__traceback__ = None  # PyTorch's errors end at the caller's line, as on a GPU
            raise

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], may_grow: bool = False) -> Any:
        signature = self._signature
        operands = Operands()
        written = list(signature.written_tensors(args, kwargs)) if signature.written else []
        for tensor in written:
            if tensor.is_cuda and (may_grow or not tensor.numel()):
                operands.make_growable(tensor)
        host_args = [operands.lower(value) for value in args]
        host_kwargs = {name: operands.lower(value) for name, value in kwargs.items()}

        if self._mixes_devices(operands, written):
            is_done, result = self._ask_original(args, kwargs)
            if is_done:
                return result
        waits = signature.waits is not None and signature.waits(args, kwargs)
        if waits:  # a GPU reads the operands first, and its host waits for that
            self._tell(operands, operands.read_tensors(written), [])
        for device in operands.devices:
            if waits:
                runtime.synchronize(device)
            runtime.wait_to_compute(device)
        if signature.is_random:
            self._seed(operands.devices[0], host_args, host_kwargs)

        try:
            result = self._body(*host_args, **host_kwargs)
        except RuntimeError as error:
            if may_grow or not written or "not resizable" not in str(error):
                raise
            return self._run(args, kwargs, may_grow=True)
        for tensor in written:
            operands.write_back(tensor)
        try:
            result = operands.lift(result)
        except UnsupportedResultError:
            raise self._cannot_run("its result is sparse, nested or quantized") from None
        self._tell(
            operands, [] if waits else operands.read_tensors(written), written + operands.results
        )
        return result

    def _tell(self, operands: Operands, read: list[Tensor], written: list[Tensor]) -> None:
        if _op_observer is not None and len(operands.devices) == 1:
            _op_observer(self._name, operands.devices[0], read, written)

    def _mixes_devices(self, operands: Operands, written: list[Tensor]) -> bool:
        if len(operands.devices) > 1:
            return True
        if not operands.host_tensors:
            return False
        # A GPU takes scalars from the host for pointwise ops, but cannot write to one.
        takes_scalars = self._signature.is_pointwise and all(tensor.is_cuda for tensor in written)
        return not takes_scalars or any(tensor.dim() for tensor in operands.host_tensors)

    def _ask_original(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        """Lets PyTorch's CUDA kernel judge a mix of devices, and raise its own error.

        If it gets as far as a launch, the mix is legal. If it needs none, it has done the work.
        """
        try:
            result = self._original.call_boxed(_CUDA, *args, **kwargs)
        except RuntimeError as error:
            runtime.take_error()
            if not any(refusal in str(error) for refusal in _REFUSALS):
                raise
            return False, None
        return not runtime.take_error(), result

    def _seed(self, device: int, args: list[Any], kwargs: dict[str, Any]) -> None:
        position = self._signature.generator_position
        if position is not None and position < len(args):
            args[position] = randomness.host_generator(device, args[position])
        elif position is not None or self._stand_in is not None:
            kwargs["generator"] = randomness.host_generator(device, kwargs.get("generator"))

    def _cannot_run(self, reason: str) -> NotImplementedError:
        return NotImplementedError(f"ranktape's virtual GPUs cannot run {self._name}: {reason}")


class CopyKernel(HostKernel):
    """`copy_` computes only within a device.

    Between devices, or to and from the host, PyTorch's own code does it all with the runtime's
    copies, events and synchronisations, so the recorder and the machine see what a GPU would.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target, source = args[:2]
        with torch._C.DisableTorchFunction():
            if isinstance(source, Tensor) and source.device == target.device:
                return super().__call__(*args, **kwargs)
            if _copy_observer is not None and isinstance(source, Tensor):
                _copy_observer(target, source)
            # Unlike `call_boxed`, this releases the GIL.
            return torch.ops.aten.copy_.default._op_dk(
                _Key.CompositeExplicitAutograd, *args, **kwargs
            )
