"""Models whose parameters are DTensors, outside FSDP."""

import fnmatch
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch.nn import Module

from .. import replicas, stacks
from ..hooks import Function, replace
from ..library import Ref
from ..replicas import Replica
from . import layouts, names, units
from .imports import replace_exported, tolerant
from .layouts import Entry

_PACKAGE = "torch.distributed.tensor"
# Other styles may leave a module's parameters to each rank.
_SCATTERING_STYLES = ("ColwiseParallel", "RowwiseParallel")


class _State(threading.local):
    scattered: tuple[object, ...] | None = None  # what the latest distribute_tensor sent round


_this_thread = _State()
_origins: names.ByModule[Ref] = names.ByModule()  # where a module was given its DTensors
_unwatched: names.ByModule[bool] = names.ByModule()
_models: "names.ByModule[_Model]" = names.ByModule()  # by root
for _each in (_origins, _unwatched, _models):
    os.register_at_fork(after_in_child=_each.clear)


def install(package: ModuleType) -> None:
    names.install()
    replace_exported(package, "distribute_module", _hook_distribute_module)
    replace_exported(package, "distribute_tensor", _hook_distribute_tensor)
    torch.nn.modules.module.register_module_parameter_registration_hook(_note_parameter)
    replace(torch.optim.Optimizer, "add_param_group", _hook_add_param_group)


def install_parallel(package: ModuleType) -> None:
    replace_exported(package, "parallelize_module", _hook_parallelize_module)


def _is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, sys.modules[_PACKAGE].DTensor)


# ---- Distributing a module ----


def _hook_parallelize_module(original: Function) -> Function:
    def parallelize_module(*args: Any, **kwargs: Any) -> Any:
        _note_plan(original, args, kwargs)
        with layouts.Wrapping():
            return original(*args, **kwargs)

    return parallelize_module


def _hook_distribute_module(original: Function) -> Function:
    def distribute_module(*args: Any, **kwargs: Any) -> Any:
        _note_distribution(original, args, kwargs)
        with layouts.Wrapping():
            return original(*args, **kwargs)

    return distribute_module


def _arguments(function: Function, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """None for a call within a wrapper, and for one that PyTorch will refuse."""
    if layouts.is_wrapping():
        return None
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return None
    bound.apply_defaults()
    given = dict(bound.arguments)
    if given["device_mesh"] is None:
        entered = sys.modules["torch.distributed.device_mesh"]._mesh_resources.mesh_stack
        given["device_mesh"] = entered[-1] if entered else None
    return given if given["device_mesh"] is not None else None


@tolerant
def _note_plan(function: Function, args: Any, kwargs: Any) -> None:
    if given := _arguments(function, args, kwargs):
        root = given["module"]
        prefixes = {id(module): prefix for prefix, module in names.walk([root])}
        planned = [
            (prefixes[id(module)] + key, tensor, style, False)
            for module, style in _resolve(root, given["parallelize_plan"])
            for key, tensor in module._parameters.items()
        ]
        is_sent = given["src_data_rank"] is not None
        _write_before("parallelize_module", planned, given["device_mesh"], is_sent)


def _resolve(module: Module, plan: Any) -> Iterator[tuple[Module, str]]:
    """The modules whose parameters the plan will scatter, in that order, each with its style."""
    if not isinstance(plan, dict):
        if type(plan).__name__ in _SCATTERING_STYLES and type(plan).__module__.startswith(_PACKAGE):
            yield module, type(plan).__name__
        return
    for path, style in plan.items():
        reached = [module]
        for pattern in path.split(".") if path else ():
            children = (item for each in reached for item in each.named_children())
            reached = [child for key, child in children if fnmatch.fnmatch(key, pattern)]
        for each in reached:
            yield from _resolve(each, style)


@tolerant
def _note_distribution(function: Function, args: Any, kwargs: Any) -> None:
    if given := _arguments(function, args, kwargs):
        # A partition function may start from each rank's own shard, and place it as it likes.
        is_plain = given["partition_fn"] is None
        tensors = [
            (prefix + key, tensor, "Replicate" if is_plain else "", members is module._buffers)
            for prefix, module in names.walk([given["module"]])
            for members in (module._parameters, module._buffers)
            for key, tensor in members.items()
        ]
        _write_before("distribute_module", tensors, given["device_mesh"], is_plain)


def _write_before(
    wrapper: str, tensors: list[tuple[str, Any, str, bool]], mesh: Any, is_sent: bool
) -> None:
    """`tensors` holds names, tensors, placements, and whether they are buffers."""
    tensors = [each for each in tensors if each[1] is not None and not _is_dtensor(each[1])]
    entries = [
        layouts.entry_of(tensor, name, wrapper, group, mesh.device_type, placement)._replace(
            is_buffer=is_buffer
        )
        for _, group in layouts.groups_of_mesh(mesh)
        for name, tensor, placement, is_buffer in tensors
    ]
    is_sent = is_sent and not any(tensor.is_meta for _, tensor, _, _ in tensors)
    layouts.write(0, entries, stacks.current_stack(), must_agree=is_sent)


# ---- Parameters that are made one by one ----


def _hook_distribute_tensor(original: Function) -> Function:
    def distribute_tensor(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        _note_scattered(made, kwargs.get("src_data_rank", 0))
        return made

    return distribute_tensor


def _outline(tensor: Any) -> tuple[object, ...]:
    return id(tensor.device_mesh), tensor.placements, tensor.size()


@tolerant
def _note_scattered(tensor: Any, source: int | None) -> None:
    is_sent = source is not None and _is_dtensor(tensor) and not tensor.is_meta
    _this_thread.scattered = _outline(tensor) if is_sent and not layouts.is_wrapping() else None


@tolerant
def _note_parameter(module: Module, key: str, parameter: Any) -> None:
    # A DTensor that replaces another comes from a checkpoint, or from FSDP in each pass.
    if not _is_dtensor(parameter) or units.is_managed(module):
        return
    was_scattered = _this_thread.scattered == _outline(parameter)
    _this_thread.scattered = None
    if _is_dtensor(module._parameters.get(key)):
        return
    stack = _origins[module] = stacks.current_stack()
    _unwatched[module] = True
    if not layouts.is_wrapping():
        wrapper = "distribute_tensor" if was_scattered else layouts.DTENSOR
        entries = layouts.entries_of_dtensor(parameter, names.locate(module)[1] + key, wrapper)
        layouts.write(0, entries, stack, must_agree=was_scattered)


# ---- Training ----


class _Model:
    """The DTensors under one root, once an optimizer holds any of them."""

    def __init__(self, root: Module) -> None:
        self._root = weakref.ref(root)
        entries: list[Entry] = []
        stack = 0
        for name, tensor, module, is_buffer in self._tensors():
            stack = stack or _origins.get(module) or 0
            found = layouts.entries_of_dtensor(tensor, name)
            entries += [entry._replace(is_buffer=is_buffer) for entry in found]
            _unwatched.discard(module)
        self.number = layouts.write(0, entries, stack, must_agree=True)

    def replicas(self) -> list[Replica]:
        return self._list_replicas() or []

    @tolerant
    def _list_replicas(self) -> list[Replica]:
        return [
            replica
            for name, tensor, _, is_buffer in self._tensors()
            if not is_buffer
            for replica in layouts.replicas_of_dtensor(tensor, name)
        ]

    def _tensors(self) -> Iterator[tuple[str, Any, Module, bool]]:
        """Copies, such as one rank's moving average, have no origin and are left out."""
        root = self._root()
        seen = set()
        for prefix, module in names.walk([] if root is None else [root]):
            if _origins.get(module) is None or units.is_managed(module):
                continue
            for members in (module._parameters, module._buffers):
                for key, tensor in members.items():
                    if _is_dtensor(tensor) and id(tensor) not in seen:
                        seen.add(id(tensor))
                        yield prefix + key, tensor, module, members is module._buffers


def _hook_add_param_group(original: Function) -> Function:
    def add_param_group(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _note_trained(self)
        return result

    return add_param_group


@tolerant
def _note_trained(optimizer: Any) -> None:
    modules = _unwatched.modules()
    held = set(map(id, optimizer.param_groups[-1]["params"])) if modules else set()
    for module in modules:
        if units.is_managed(module):
            _unwatched.discard(module)
        elif _unwatched.get(module) and held.intersection(map(id, module._parameters.values())):
            root, _ = names.locate(module)
            model = _models[root] = _Model(root)
            _unwatched.discard(module)
            if model.number:
                replicas.watch(model)
