"""DistributedDataParallel and DataParallel: what they wrap, and what enters them."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.nn import DataParallel
from torch.nn.parallel import DistributedDataParallel

from . import changes, ddp_replicas, library, models, tensors, works
from .hooks import Function, guarded, replace
from .models import Entry, Model
from .tensors import define_tensor, tensors_in


def install() -> None:
    # The constructor's first steps after it has checked its arguments, and before it communicates.
    for name in ("_register_delay_all_reduce_hook", "_build_params_for_reducer"):
        replace(DistributedDataParallel, name, _hook_ddp_construction)
    replace(DataParallel, "__init__", _hook_data_parallel_constructor)
    # Never `forward` itself: torch.compile decides what to do by the file that holds it.
    replace(DistributedDataParallel, "_pre_forward", _hook_forward)
    replace(DataParallel, "_call_impl", _hook_forward)
    replace(DataParallel, "scatter", _hook_scatter)


def _hook_ddp_construction(original: Function) -> Function:
    def construction_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        _add_ddp(self, sys._getframe(1))
        return original(self, *args, **kwargs)

    return construction_step


@guarded
def _add_ddp(ddp: Any, constructor: FrameType) -> None:
    from . import groups

    if models.model_of(ddp) or not isinstance(ddp.process_group, torch.distributed.ProcessGroup):
        return
    group = groups.group_of(ddp.process_group)
    if not group.is_fake:
        changes.install()
        rule = _replication_rule(ddp, constructor.f_locals)
        model = models.add(ddp, "DistributedDataParallel", group.number, rule)
        ddp_replicas.add(ddp, model.number, group)


def _replication_rule(ddp: Any, settings: dict[str, Any]) -> Callable[[Entry], bool]:
    """Which entries DDP verifies, reduces or broadcasts (P6, P7)."""
    ignored = frozenset(ddp.parameters_to_ignore)
    delayed = {id(parameter) for parameter in ddp._delay_all_reduce_params}
    syncs_at_start = settings.get("init_sync", False)  # unpickling does not
    # The second name is the first one's predecessor.
    syncs_buffers = vars(ddp).get("forward_sync_buffers", vars(ddp).get("broadcast_buffers"))

    # The parameters are fixed now, but the buffers are looked up again for each broadcast.
    names = {
        name
        for name, parameter in ddp.module.named_parameters()
        if id(parameter) in delayed
        or (name not in ignored and (syncs_at_start or parameter.requires_grad))
    }
    if syncs_at_start and settings.get("init_sync_buffers", syncs_buffers):
        names.update(name for name, _ in ddp.module.named_buffers() if name not in ignored)
    return lambda entry: (
        entry.name in names or bool(entry.is_buffer and syncs_buffers and entry.name not in ignored)
    )


def _hook_data_parallel_constructor(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _add_data_parallel(self)

    return __init__


@guarded
def _add_data_parallel(wrapper: Any) -> Model:
    changes.install()
    return models.add(wrapper, "DataParallel", 0, lambda _: False)


def _hook_forward(original: Function) -> Function:
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _note_input(self, args, kwargs)
        return original(self, *args, **kwargs)

    return forward


@guarded
def _note_input(wrapper: Any, args: Any, kwargs: Any) -> None:
    model = models.model_of(wrapper)
    if model is None and isinstance(wrapper, DataParallel):  # copied or unpickled
        model = _add_data_parallel(wrapper)
    if model is None:
        return
    works.poll_some()
    model.compare(has_cause=False)
    inputs = tensors.list_tensors((args, kwargs))
    model.input_ids = list(map(id, inputs))
    if not model.has_trained and torch.is_grad_enabled():
        model.has_trained = True
        ddp_replicas.note_training(wrapper)
    syncs = vars(wrapper).get("require_backward_grad_sync", True)
    models.write_input(model.number, inputs, bool(wrapper.module.training), bool(syncs))


def _hook_scatter(original: Function) -> Function:
    def scatter(self: Any, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
        input_ids = _begin_scatter(self, inputs, kwargs)
        scattered = original(self, inputs, kwargs, device_ids)
        _note_scattered(self, input_ids, scattered)
        return scattered

    return scatter


@guarded
def _begin_scatter(wrapper: Any, args: Any, kwargs: Any) -> list[int]:
    input_ids = [id(tensor) for tensor in tensors_in((args, kwargs))]
    model = models.model_of(wrapper)
    if model is None or model.input_ids != input_ids:
        _note_input(wrapper, args, kwargs)  # `forward` was called directly, or given other tensors
    return input_ids


@guarded
def _note_scattered(wrapper: Any, input_ids: list[int] | None, scattered: Any) -> None:
    model = models.model_of(wrapper)
    if model is None or input_ids is None:
        return
    model.input_ids = None
    by_device = [list(tensors_in(arguments)) for arguments in zip(*scattered, strict=False)]
    for index, pieces in enumerate(zip(*by_device, strict=False)):
        # A tensor inside an object that scatter does not know goes to every device whole.
        if id(pieces[0]) not in input_ids:
            refs = library.refs([define_tensor(piece) for piece in pieces])
            library.input_scattered(model.number, index, wrapper.dim, *refs)
