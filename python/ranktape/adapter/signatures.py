"""What the arguments of each c10d operator mean, counted as NCCL counts (M8)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import library
from .hooks import CACHE_SIZE
from .library import NO_PEER, UNKNOWN_COUNT, Ref
from .tensors import Form, define_form, form_of, tensors_in, type_name


class Operator(NamedTuple):
    name: str  # as the user calls it
    function: str
    inputs: int | None  # positions among the arguments
    outputs: int | None

    @property
    def is_point_to_point(self) -> bool:
        return self.function in ("send", "recv")

    @property
    def blocks_inside(self) -> bool:
        return self.name == "monitored_barrier"


OPERATORS = {
    "allreduce_": Operator("all_reduce", "all_reduce", 0, 0),
    "allreduce_coalesced_": Operator("all_reduce_coalesced", "all_reduce", 0, 0),
    "broadcast_": Operator("broadcast", "broadcast", 0, 0),
    "reduce_": Operator("reduce", "reduce", 0, 0),
    "allgather_": Operator("all_gather", "all_gather", 1, 0),
    "_allgather_base_": Operator("all_gather_into_tensor", "all_gather", 1, 0),
    "allgather_coalesced_": Operator("all_gather_coalesced", "all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": Operator(
        "all_gather_into_tensor_coalesced", "all_gather", 1, 0
    ),
    "reduce_scatter_": Operator("reduce_scatter", "reduce_scatter", 1, 0),
    "_reduce_scatter_base_": Operator("reduce_scatter_tensor", "reduce_scatter", 1, 0),
    "reduce_scatter_tensor_coalesced_": Operator(
        "reduce_scatter_tensor_coalesced", "reduce_scatter", 1, 0
    ),
    "gather_": Operator("gather", "gather", 1, 0),
    "gather_into_tensor_": Operator("gather_into_tensor", "gather", 1, 0),
    "scatter_": Operator("scatter", "scatter", 1, 0),
    "alltoall_": Operator("all_to_all", "all_to_all", 1, 0),
    "alltoall_base_": Operator("all_to_all_single", "all_to_all", 1, 0),
    "send": Operator("send", "send", 0, None),
    "recv_": Operator("recv", "recv", None, 0),
    "recv_any_source_": Operator("recv", "recv", None, 0),
    "barrier": Operator("barrier", "barrier", None, None),
    "monitored_barrier_": Operator("monitored_barrier", "barrier", None, None),
}

_REDUCTIONS = {
    "SUM": b"sum",
    "AVG": b"avg",
    "PRODUCT": b"prod",
    "MIN": b"min",
    "MAX": b"max",
    "BAND": b"band",
    "BOR": b"bor",
    "BXOR": b"bxor",
    "PREMUL_SUM": b"premul_sum",
}


class Arguments(NamedTuple):
    """All that distinguishes one operation from another."""

    operator: Operator
    group: int
    group_size: int
    inputs: tuple[Form, ...]
    outputs: tuple[Form, ...]
    reduction: int | None
    peer: int
    tag: int
    input_splits: tuple[int, ...]  # all_to_all_single's, in rows
    output_splits: tuple[int, ...]


class Operation(NamedTuple):
    ref: Ref
    signature: library.Signature


def describe(
    operator: Operator,
    args: Sequence[Any],
    named: dict[str, Any],
    group: int,
    group_size: int,
    has_tags: bool,
) -> Operation:
    inputs = _forms_at(args, operator.inputs)
    outputs = inputs if operator.outputs == operator.inputs else _forms_at(args, operator.outputs)
    reduction = named.get("reduce_op")
    arguments = Arguments(
        operator,
        group,
        group_size,
        inputs,
        outputs,
        None if reduction is None else reduction.op(),
        named.get("root_rank", named.get("dst", named.get("src", NO_PEER))),
        named.get("tag", 0) if has_tags else 0,  # NCCL ignores them (P5)
        tuple(named.get("input_split_sizes", ())),
        tuple(named.get("output_split_sizes", ())),
    )
    return _define(arguments)


def _forms_at(args: Sequence[Any], position: int | None) -> tuple[Form, ...]:
    return () if position is None else tuple(map(form_of, tensors_in(args[position])))


@functools.lru_cache(CACHE_SIZE)
def _define(arguments: Arguments) -> Operation:
    operator = arguments.operator
    counted = _counted_tensors(arguments)
    types = {dtype for dtype, *_ in counted}
    send_counts, receive_counts = _counts_by_rank(arguments)
    signature = library.Signature(
        operator.function.encode(),
        type_name(types.pop()) if len(types) == 1 else None,
        _reduction_name(arguments.reduction),
        arguments.peer,
        arguments.tag,
        UNKNOWN_COUNT if send_counts or receive_counts else _count(operator, counted),
    )
    ref = library.define_operation(
        operator.name.encode(),
        arguments.group,
        signature,
        *library.refs([define_form(form) for form in arguments.inputs]),
        *library.refs([define_form(form) for form in arguments.outputs]),
        *library.sizes(send_counts),
        *library.sizes(receive_counts),
    )
    return Operation(ref, signature)


def _reduction_name(number: int | None) -> bytes | None:
    kinds: Any = torch.distributed.ReduceOp.RedOpType
    names = {int(kind): name for name, kind in kinds.__members__.items()}
    return None if number is None else _REDUCTIONS.get(names.get(number, ""))


def _counted_tensors(arguments: Arguments) -> tuple[Form, ...]:
    """The side that every rank has, with one rank's share in it."""
    receives_share = arguments.operator.function in ("reduce_scatter", "scatter", "recv")
    return arguments.outputs if receives_share else arguments.inputs


def _elements(form: Form) -> int:
    return math.prod(form[2])


def _count(operator: Operator, counted: tuple[Form, ...]) -> int:
    is_sparse = any(len(shape) != len(strides) for _, _, shape, strides in counted)
    if not counted or is_sparse:
        return UNKNOWN_COUNT
    if operator.name.endswith("_coalesced"):
        return sum(map(_elements, counted))
    return _elements(counted[0])


def _counts_by_rank(arguments: Arguments) -> tuple[list[int], list[int]]:
    """Elements sent to and received from each rank, where one count cannot say it."""
    name, size = arguments.operator.name, arguments.group_size
    inputs = [_elements(form) for form in arguments.inputs]
    outputs = [_elements(form) for form in arguments.outputs]
    # Also when they are even: one rank's even split may meet another's uneven one.
    if name == "all_to_all":
        return inputs, outputs
    if name == "all_to_all_single" and inputs and outputs:
        return (
            _split(arguments.inputs[0], arguments.input_splits, size),
            _split(arguments.outputs[0], arguments.output_splits, size),
        )
    if name == "all_gather" and len(set(outputs)) > 1:
        return inputs[:1] * size, outputs
    if name == "reduce_scatter" and len(set(inputs)) > 1:
        return inputs, outputs[:1] * size
    return [], []


def _split(form: Form, rows_by_rank: tuple[int, ...], group_size: int) -> list[int]:
    if not rows_by_rank:
        return [_elements(form) // group_size] * group_size
    row = math.prod(form[2][1:])
    return [rows * row for rows in rows_by_rank]
