"""The kernel that stands at an op's CUDA dispatch key."""

import enum
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from . import host_waits, randomness, runtime, stand_ins
from .operands import Operands, UnsupportedResultError
from .stand_ins import precision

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
_NO_KERNEL = (
    "PyTorch has no CPU kernel for it. Use another op, or give it a function on CPU tensors with "
    "ranktape.virtual.run_on_host"
)
_NOT_DENSE = (
    "its result is sparse, nested or quantized. Use dense tensors, or move its operands to the CPU"
)


class Route(enum.IntEnum):
    """What the piece in C++ does with an op's plain calls."""

    PYTHON = 1
    CPU_KERNEL = 2
    STAND_IN = 3
    STAND_IN_FOR_HALVES = 4


# With the op's name, its device, and the tensors that it reads and that it writes.
OpObserver = Callable[[str, int, Sequence[Tensor], Sequence[Tensor]], None]
# With the target and the source, just before a copy that leaves or enters a device.
CopyObserver = Callable[[Tensor, Tensor], None]

_op_observer: OpObserver | None = None
_copy_observer: CopyObserver | None = None


piece: Any = None  # native/virtual, where it has been built


def observe(ops: OpObserver, copies: CopyObserver, ops_in_cpp: object = None) -> None:
    """Call it before any op has run. Without `ops_in_cpp`, a capsule, all ops stay in Python."""
    global _op_observer, _copy_observer, piece
    _op_observer, _copy_observer = ops, copies
    if ops_in_cpp is None:
        piece = None
    elif piece is not None:
        piece.observe(ops_in_cpp)


def find_op(name: str) -> Any:
    """From "aten::add.Tensor" to its overload."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _has_cpu_kernel(name: str) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU")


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
        self.is_foreach = op._opname.startswith("_foreach_")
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
        self._original = None
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CUDA"):
            self._original = torch._C._dispatch_get_computed_kernel_for_dispatch_key(
                name, _Key.CUDA
            )

    # A job uses few of the ops, so each is studied at its first call.
    @cached_property
    def _signature(self) -> _Signature:
        return _Signature(find_op(self._name))

    @cached_property
    def _body(self) -> Callable[..., Any]:
        if self._stand_in is not None:
            return self._stand_in
        if not _has_cpu_kernel(self._name):
            raise self._cannot_run(_NO_KERNEL)
        body: Callable[..., Any] = find_op(self._name)._op
        return body

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            # The job's modes and autocast have had their say, and must not see the host's ops.
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
                return self._run(self._signature.wrap_numbers(args), kwargs)
        except (RuntimeError, IndexError) as error:
            runtime.halt_if_looking_ahead()
            error.__traceback__ = None  # PyTorch's errors end at the caller's line, as on a GPU
            raise

    def route(self) -> Route:
        if piece is None or self._signature.waits is not None:
            return Route.PYTHON
        if self._stand_in is not None:
            is_for_halves = self._stand_in is stand_ins.FOR_HALVES.get(self._name)
            return Route.STAND_IN_FOR_HALVES if is_for_halves else Route.STAND_IN
        has_kernel = _has_cpu_kernel(self._name)
        return Route.CPU_KERNEL if has_kernel and not self._signature.is_random else Route.PYTHON

    def run_lowered(self, *args: Any, **kwargs: Any) -> Any:
        """For the piece in C++, which has lowered the operands and made their device current."""
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
                host_args = list(self._signature.wrap_numbers(args))
                if self._signature.is_random:
                    self._seed(torch._C._cuda_getDevice(), host_args, kwargs)
                return self._body(*host_args, **kwargs)
        except (RuntimeError, IndexError) as error:
            error.__traceback__ = None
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
            if written and not may_grow and "not resizable" in str(error):
                return self._run(args, kwargs, may_grow=True)
            if not precision.is_refusal(error):
                raise
            is_done, result = self._ask_original(args, kwargs)
            if is_done:
                return result
            twins = list(signature.written_tensors(host_args, host_kwargs))
            result = precision.run_in_float(self._body, host_args, host_kwargs, twins)
        for tensor in written:
            operands.write_back(tensor)
        if (
            signature.is_foreach
        ):  # their CUDA kernels do for themselves what autograd does for others
            torch._C._increment_version(written)
        try:
            result = operands.lift(result)
        except UnsupportedResultError:
            raise self._cannot_run(_NOT_DENSE) from None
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
        """Lets PyTorch's CUDA kernel judge devices and types, and raise its own error.

        If it gets as far as a launch, they are legal. If it needs none, it has done the work.
        """
        if self._original is None:
            return False, None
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
