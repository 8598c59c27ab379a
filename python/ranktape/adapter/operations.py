"""Puts a span around every c10d operator, whether Python or C++ calls it.

Each gets a kernel at BackendSelect. That key is in every dispatch, is otherwise unused by c10d, and
lies below autograd, tensor subclasses and dispatch modes, so the kernel sees what really runs.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed import ProcessGroup, Work

from . import accesses, exceptions, groups, hot, library, models, process, signatures, stacks, works
from .hooks import Function, guarded, hide_from_compiler, is_from_signal
from .signatures import OPERATORS, Operator
from .tensors import tensors_in

_C: Any = torch._C
_BELOW = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
_META = _C.DispatchKey.Meta


class _Plan(NamedTuple):
    group: groups.Group
    process_group: "weakref.ref[ProcessGroup]"
    operation: signatures.Operation
    signature_address: int
    gloo_comm: int  # 0 on other backends


class _Span:
    """Says how far an operation got, since a signal handler can raise at any point of it."""

    is_open: bool = False
    gloo_call: int | None = None
    needs_return: bool = False  # if it fails


class _State(threading.local):
    is_in_span = False


_this_thread = _State()
_registrations: list[torch.library.Library] = []  # a kernel lasts as long as its library


def install() -> None:
    registration: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
    _registrations.append(registration)
    for full_name in _C._dispatch_get_all_op_names():
        if not full_name.startswith("c10d::"):
            continue
        name, _, overload = full_name.removeprefix("c10d::").partition(".")
        handle = _C._dispatch_find_schema_or_throw(f"c10d::{name}", overload)
        parameters = [parameter.name for parameter in handle.schema().arguments]
        if "process_group" not in parameters:
            continue
        operator = OPERATORS.get(name, Operator(name.strip("_"), "unknown", None, None))
        if hot.piece:
            make_plan = guarded(functools.partial(_plan, operator, parameters))
            hot.piece.add_kernel(f"c10d::{name}", overload, operator, make_plan)
        else:
            kernel = _make_kernel(operator, parameters, handle.redispatch_boxed)
            registration.impl(full_name, kernel, "BackendSelect", with_keyset=True)


def _make_kernel(operator: Operator, parameters: list[str], redispatch: Function) -> Function:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        span = _Span()
        has_reached_backend = False
        try:
            _begin(span, operator, parameters, keys, args)
            has_reached_backend = True
            result = redispatch(keys & _BELOW, *args, **kwargs)  # releases the GIL
            _finish(span, operator, "src" not in parameters, result)
        except BaseException as error:
            _fail(span, operator, error, has_reached_backend)
            raise
        return result

    hide_from_compiler(kernel)
    return kernel


def _plan(operator: Operator, parameters: list[str], args: Sequence[Any]) -> _Plan | None:
    """None if there is nothing to record. The piece in C++ keeps plans, by the arguments."""
    named = dict(zip(parameters, args, strict=False))  # trailing defaults are left out
    process_group = ProcessGroup.unbox(named["process_group"])
    group = groups.group_of(process_group)
    first = next(tensors_in(args), None)
    try:
        backend = group.backends["cpu" if first is None else first.device.type]
    except KeyError:
        backend = None  # PyTorch is about to refuse the tensor
    if backend == "fake":
        return None

    is_gloo = backend == "gloo" and group.comm != 0 and operator.function != "unknown"
    if backend is not None and not is_gloo and not backend.startswith("nccl"):
        kind = backend if group.number else f"a {backend} group unknown to torch.distributed"
        process.note_unmodelled(f"{operator.name} on {kind}")
    size = len(group.members)
    operation = signatures.describe(operator, args, named, group.number, size, has_tags=is_gloo)
    address = ctypes.addressof(operation.signature)
    return _Plan(group, weakref.ref(process_group), operation, address, group.comm * is_gloo)


@guarded
def _begin(
    span: _Span, operator: Operator, parameters: list[str], keys: Any, args: Sequence[Any]
) -> None:
    if _this_thread.is_in_span or keys.has(_META):
        return
    plan = _plan(operator, parameters, args)
    if plan is None:
        return
    models.flush()
    works.poll_some()
    accesses.note_buffers(tensors_in(args))
    stack = stacks.current_stack()
    exceptions.note_unwinding()
    if not operator.is_point_to_point:
        plan.group.collective_count += 1
        plan.group.reduction_count += _C._current_graph_task_id() != -1

    # Python looks for signals after a call, so each flag is set before the call that it notes.
    span.is_open = _this_thread.is_in_span = True
    library.span_begin(plan.operation.ref, stack)
    if plan.gloo_comm:
        span.needs_return = True
        span.gloo_call = library.gloo_call(plan.gloo_comm, plan.operation.signature)
        if operator.blocks_inside:
            library.gloo_wait(span.gloo_call)


@guarded
def _finish(span: _Span, operator: Operator, has_no_source: bool, result: Any) -> None:
    if span.gloo_call is not None:
        if operator.blocks_inside:
            library.gloo_complete(span.gloo_call, library.NO_PEER)
            span.needs_return = False
            library.call_return(False)
        elif work := Work.unbox(result[-1] if isinstance(result, tuple) else result):
            works.follow(
                work,
                span.gloo_call,
                is_point_to_point=operator.is_point_to_point,
                is_from_any_source=operator.function == "recv" and has_no_source,
            )
    _close(span, raised=False)


@guarded
def _fail(span: _Span, operator: Operator, error: BaseException, has_reached_backend: bool) -> None:
    # The backend does not look for signals, so one that came meanwhile did not stop the call.
    was_issued = has_reached_backend and is_from_signal(error)
    if span.needs_return and (operator.blocks_inside or not was_issued):
        library.call_return(True)
    _close(span, raised=not was_issued)


def _close(span: _Span, raised: bool) -> None:
    if span.is_open:
        span.is_open = _this_thread.is_in_span = False
        library.span_end(raised)
