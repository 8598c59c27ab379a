"""fully_shard, and the `replicate` that is built on it."""

import functools
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch.nn import Module

from .. import library
from ..groups import Group
from ..hooks import Function
from ..replicas import Replica
from . import layouts, names, units
from .imports import replace_exported, replace_private, tolerant
from .layouts import Entry

_WRAPPER = "fully_shard"
_PARAM_GROUP = "torch.distributed.fsdp._fully_shard._fsdp_param_group"


class _Unit(units.Unit):
    """Its owner is an FSDPParamGroup."""

    # A unit that ran twice reaches post_backward twice, and has its gradients only once.
    has_visits_left = False
    reduced_in: int | None = None  # autograd's number of the latest pass that reduced it

    def homes(self, owner: Any) -> list[tuple[Module, str]]:
        return [(p._module_info.module, p._module_info.param_name) for p in owner.fsdp_params]

    def entries(self, owner: Any) -> Iterator[Entry]:
        sharding, replicating = _groups_of(owner)
        for name, each in zip(self.names, owner.fsdp_params, strict=True):
            tensor = each.sharded_param
            shard = f"Shard({each.fsdp_placement.dim})"
            for group, placement in ((sharding, shard), (replicating, "Replicate")):
                if group is not None:
                    placed = units.placed(placement, self.name)
                    yield layouts.entry_of(tensor, name, _WRAPPER, group, owner.device.type, placed)
            if each.is_dtensor:  # it was one before, as under tensor parallelism
                for entry in layouts.entries_of_dtensor(tensor, name):
                    if entry.group not in (sharding, replicating):
                        yield entry

    def replicas(self, owner: Any) -> Iterator[Replica]:
        for name, each in zip(self.names, owner.fsdp_params, strict=True):
            yield from layouts.replicas_of_dtensor(each.sharded_param, name)


class _State(threading.local):
    reducing: _Unit | None = None  # in post_backward, and yet to reduce


_this_thread = _State()


def install(package: ModuleType) -> None:
    names.install()
    replace_exported(package, "fully_shard", _hook_wrapper)


def install_replicate(module: ModuleType) -> None:
    replace_exported(module, "replicate", _hook_wrapper)


@functools.cache
def _install_private() -> None:
    replace_private(_PARAM_GROUP, "FSDPParamGroup.unshard", _hook_unshard)
    # Without this one, every unit would seem to be left out.
    if replace_private(_PARAM_GROUP, "foreach_reduce", _hook_reduce):
        replace_private(_PARAM_GROUP, "FSDPParamGroup.post_backward", _hook_post_backward)


def _groups_of(owner: Any) -> tuple[Group | None, Group | None]:
    """Those that shard and that replicate the unit."""
    return (
        layouts.shared_group(getattr(owner.mesh_info, "shard_process_group", None)),
        layouts.shared_group(getattr(owner.mesh_info, "replicate_process_group", None)),
    )


def _hook_wrapper(original: Function) -> Function:
    def fully_shard(*args: Any, **kwargs: Any) -> Any:
        with layouts.Wrapping():
            wrapped = original(*args, **kwargs)
        _add_model(wrapped)
        return wrapped

    return fully_shard


@tolerant
def _add_model(wrapped: Any) -> None:
    _install_private()
    roots = [wrapped] if isinstance(wrapped, Module) else list(wrapped)
    sharded_type = sys.modules["torch.distributed.fsdp"].FSDPModule
    found = [
        _Unit(owner, module)
        for _, module in names.walk(roots)
        if isinstance(module, sharded_type)
        for owner in _param_groups(module._get_fsdp_state())
    ]
    units.add_model(roots, found)


def _param_groups(state: Any) -> list[Any]:
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    return [state._fsdp_param_group] if state._fsdp_param_group else []


def _hook_unshard(original: Function) -> Function:
    def unshard(self: Any, *args: Any, **kwargs: Any) -> Any:
        units.note_use(self)
        return original(self, *args, **kwargs)

    return unshard


# ---- Parameters that get no gradient ----


def _hook_post_backward(original: Function) -> Function:
    def post_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
        _begin_post_backward(self)
        result = original(self, *args, **kwargs)
        _end_post_backward()
        return result

    return post_backward


def _hook_reduce(original: Function) -> Function:
    def foreach_reduce(*args: Any, **kwargs: Any) -> Any:
        _note_reduced(args)
        return original(*args, **kwargs)

    return foreach_reduce


@tolerant
def _begin_post_backward(owner: Any) -> None:
    unit = units.unit_of(owner)
    _this_thread.reducing = None
    if isinstance(unit, _Unit) and owner.reduce_grads:
        is_reached = owner._training_state.name == "PRE_BACKWARD"
        unit.has_visits_left = is_reached and bool(owner._post_forward_indices)
        _this_thread.reducing = unit


@tolerant
def _note_reduced(args: Any) -> None:
    unit, _this_thread.reducing = _this_thread.reducing, None
    if unit is not None:
        unit.reduced_in = torch._C._current_graph_task_id()
        _write_left_out(unit, args[0])


@tolerant
def _end_post_backward() -> None:
    unit, _this_thread.reducing = _this_thread.reducing, None
    if unit and not unit.has_visits_left and unit.reduced_in != torch._C._current_graph_task_id():
        _write_left_out(unit, [])


def _write_left_out(unit: _Unit, reduced: list[Any]) -> None:
    owner: Any = unit.owner()
    if len(reduced) == len(unit.names) or unit.model is None:
        return
    present = set(map(id, reduced))
    missing = [
        layouts.define_text(name)
        for name, each in zip(unit.names, owner.fsdp_params, strict=True)
        if id(each) not in present and each.sharded_param.requires_grad
    ]
    if not missing:
        return
    defined = library.define_names(*library.refs(missing))
    sharding, replicating = _groups_of(owner)
    if sharding and (apart := getattr(owner.mesh_info, "reduce_scatter_process_group", None)):
        sharding = layouts.shared_group(apart)
    for group in (sharding, replicating if owner.all_reduce_grads else None):
        if group is not None:
            library.gradients_missing(unit.model.number, group.number, defined, True)
