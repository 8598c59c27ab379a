"""FullyShardedDataParallel."""

import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch.nn import Module

from .. import stacks
from ..hooks import Function, replace
from ..replicas import Replica
from . import layouts, names, units
from .imports import replace_private, tolerant
from .layouts import Entry

_WRAPPER = "FullyShardedDataParallel"
_PACKAGE = "torch.distributed.fsdp"


class _Unit(units.Unit):
    """Its owner is a FlatParamHandle, and its module the wrapper."""

    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper._handle, wrapper)
        self._strategy = wrapper.sharding_strategy.name
        self._group = layouts.shared_group(wrapper.process_group)
        self._across = layouts.shared_group(vars(wrapper).get("_inter_node_pg"))

    def homes(self, owner: Any) -> list[tuple[Module, str]]:
        return [(info.module, info.param_name) for info in owner.flat_param._param_infos]

    def entries(self, owner: Any) -> Iterator[Entry]:
        flat = owner.flat_param
        originals = flat._params or [flat] * len(self.names)
        # A tensor-parallel parameter is flattened as its local part, whose size is the rank's own.
        specs = flat._param_extensions
        for name, shape, spec, tensor in zip(
            self.names, flat._shapes, specs, originals, strict=True
        ):
            whole = tuple(getattr(spec, "shape", shape))
            form = (whole, owner._orig_param_dtype, owner.device.type, tensor.requires_grad)
            for group in (self._group, self._across):
                if group is not None:
                    placement = units.placed(self._strategy, self.name)
                    yield Entry(_WRAPPER, group, name, *form, placement)

    def replicas(self, owner: Any) -> Iterator[Replica]:
        groups = (self._group if self._strategy == "NO_SHARD" else None, self._across)
        flat = owner.flat_param
        flat_name = [f"{self.name}_flat_param"]
        held = (self.names, flat._params) if flat._params else (flat_name, [flat])
        for name, tensor in zip(*held, strict=True):
            if tensor.requires_grad:
                yield from (Replica(name, tensor, group) for group in groups if group)


def install(package: ModuleType) -> None:
    names.install()
    replace(package.FullyShardedDataParallel, "__init__", _hook_constructor)


@tolerant
@functools.cache
def _install_private() -> None:
    replace_private(f"{_PACKAGE}._init_utils", "_sync_module_params_and_buffers", _hook_sync)
    replace_private(f"{_PACKAGE}._flat_param", "FlatParamHandle.unshard", _hook_unshard)
    # In the first pass, FSDP compares the ranks' orders before it gathers.
    order = "_ExecOrderData.record_pre_forward"
    replace_private(f"{_PACKAGE}._exec_order_utils", order, _hook_order_check)


def _hook_constructor(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        _install_private()
        with layouts.Wrapping():
            original(self, *args, **kwargs)
        _add_model(self)

    return __init__


@tolerant
def _add_model(wrapper: Module) -> None:
    wrapper_type = sys.modules[_PACKAGE].FullyShardedDataParallel
    found = [
        _Unit(module)
        for _, module in names.walk([wrapper])
        if isinstance(module, wrapper_type) and module._handle is not None
    ]
    units.add_model([wrapper], found)


def _hook_unshard(original: Function) -> Function:
    def unshard(self: Any, *args: Any, **kwargs: Any) -> Any:
        units.note_use(self)
        return original(self, *args, **kwargs)

    return unshard


def _hook_order_check(original: Function) -> Function:
    def record_pre_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        units.note_use(args[0] if args else None)
        return original(self, *args, **kwargs)

    return record_pre_forward


def _hook_sync(original: Function) -> Function:
    def sync_module_params_and_buffers(*args: Any, **kwargs: Any) -> Any:
        _note_sync(*args)
        return original(*args, **kwargs)

    return sync_module_params_and_buffers


@tolerant
def _note_sync(module: Module, parameters: list[Any], process_group: Any, *_: Any) -> None:
    """sync_module_states broadcasts each unit as it is made, after it has left the meta device."""
    group = layouts.shared_group(process_group)
    if group is None:
        return
    synced_mark = sys.modules[f"{_PACKAGE}._init_utils"].FSDP_SYNCED
    placement = units.placed("Broadcast", names.locate(module)[1])
    parameter_names: dict[int, str] = {}
    buffers: dict[int, tuple[str, Any]] = {}
    for prefix, each in names.walk([module]):
        for key, tensor in each._parameters.items():
            parameter_names.setdefault(id(tensor), prefix + key)
        for key, buffer in each._buffers.items():
            if buffer is not None and not getattr(buffer, synced_mark, False):
                buffers.setdefault(id(buffer), (prefix + key, buffer))
    named = [(parameter_names[id(tensor)], tensor) for tensor in parameters]
    entries = [
        layouts.entry_of(tensor, name, _WRAPPER, group, tensor.device.type, placement)._replace(
            is_buffer=id(tensor) in buffers
        )
        for name, tensor in (*named, *buffers.values())
    ]
    layouts.write(0, entries, stacks.current_stack(), must_agree=True)
