"""Puts a span around every c10d operator, whether Python or C++ calls it.

Each gets a kernel at BackendSelect. That key is in every dispatch, is otherwise unused by c10d, and
lies below autograd, tensor subclasses and dispatch modes, so the kernel sees what really runs.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed import ProcessGroup, Work

from . import groups, library, models, process, signatures, stacks, works
from .hooks import Function, guarded, hide_from_compiler
from .signatures import OPERATORS, Operator
from .tensors import tensors_in

_C: Any = torch._C
_BELOW = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
_META = _C.DispatchKey.Meta


class _Span(NamedTuple):
    operator: Operator
    gloo_call: int | None
    is_from_any_source: bool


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
        if "process_group" in parameters:
            operator = OPERATORS.get(name, Operator(name.strip("_"), "unknown", None, None))
            kernel = _make_kernel(operator, parameters, handle.redispatch_boxed)
            registration.impl(full_name, kernel, "BackendSelect", with_keyset=True)


def _make_kernel(operator: Operator, parameters: list[str], redispatch: Function) -> Function:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        span = _begin(operator, parameters, keys, args)
        try:
            result = redispatch(keys & _BELOW, *args, **kwargs)  # releases the GIL
        except BaseException:
            _fail(span)
            raise
        _finish(span, result)
        return result

    hide_from_compiler(kernel)
    return kernel


@guarded
def _begin(
    operator: Operator, parameters: list[str], keys: Any, args: Sequence[Any]
) -> _Span | None:
    if _this_thread.is_in_span or keys.has(_META):
        return None
    named = dict(zip(parameters, args, strict=False))  # trailing defaults are left out
    group = groups.group_of(ProcessGroup.unbox(named["process_group"]))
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
    models.flush()
    works.poll_some()

    library.span_begin(operation.ref, stacks.current_stack())
    _this_thread.is_in_span = True
    call = library.gloo_call(group.comm, operation.signature) if is_gloo else None
    if call is not None and _blocks_inside(operator):
        library.gloo_wait(call)
    return _Span(operator, call, operator.function == "recv" and "src" not in named)


def _blocks_inside(operator: Operator) -> bool:
    return operator.name == "monitored_barrier"


@guarded
def _fail(span: _Span | None) -> None:
    if span is not None:
        _this_thread.is_in_span = False
        if span.gloo_call is not None:
            library.call_return(True)
        library.span_end(True)


@guarded
def _finish(span: _Span | None, result: Any) -> None:
    if span is None:
        return
    _this_thread.is_in_span = False
    if span.gloo_call is not None:
        if _blocks_inside(span.operator):
            library.gloo_complete(span.gloo_call, library.NO_PEER)
            library.call_return(False)
        elif work := Work.unbox(result[-1] if isinstance(result, tuple) else result):
            works.follow(
                work,
                span.gloo_call,
                is_point_to_point=span.operator.is_point_to_point,
                is_from_any_source=span.is_from_any_source,
            )
    library.span_end(False)
