"""Finds the layer that was running when an exception was raised."""

import inspect
from types import FrameType
from typing import Any, NamedTuple

from torch import nn

from . import library, models
from .library import Ref
from .tensors import Form, define_form, form_of, tensors_in

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_CALL = "_call_impl"  # Module's, between its caller and `forward`


class FailedLayer(NamedTuple):
    model: int
    name: str
    description: str
    inputs: list[Form]
    expected_size: int
    expected_dimension: int

    def define(self) -> Ref:
        ref: Ref = library.define_failed_layer(
            self.model,
            library.utf8(self.name),
            library.utf8(self.description),
            *library.refs([define_form(form) for form in self.inputs]),
            self.expected_size,
            self.expected_dimension,
        )
        return ref


def failed_layer(frames: list[FrameType]) -> FailedLayer | None:
    """`frames` are the traceback's, innermost first."""
    running = [
        (frame, frame.f_locals["self"])
        for frame in frames
        if frame.f_code.co_name in ("forward", _CALL)
        and isinstance(frame.f_locals.get("self"), nn.Module)
    ]
    if not running or isinstance(running[0][1], _WRAPPERS):
        return None
    innermost, layer = running[0]
    # `forward` may have assigned to its arguments, but its caller still has them as they came.
    calls = (frame for frame, owner in running if owner is layer and frame.f_code.co_name == _CALL)
    inputs = [form_of(tensor) for tensor in tensors_in(_arguments_of(next(calls, innermost)))]
    dimensions = len(inputs[0][2]) if inputs else 0
    return FailedLayer(*_locate(layer), _describe(layer), inputs, *_expectation(layer, dimensions))


def _arguments_of(frame: FrameType) -> list[Any]:
    names, variadic, keywords, values = inspect.getargvalues(frame)
    return [values.get(name) for name in (*names, variadic, keywords) if name]


def _locate(layer: nn.Module) -> tuple[int, str]:
    # DataParallel's replicas are shallow copies, which share their original's table of hooks.
    is_replica = vars(layer).get("_is_replica", False)
    for model in models.all_models():
        for prefix, module in model.named_modules():
            if module is layer or (is_replica and module._forward_hooks is layer._forward_hooks):
                return model.number, prefix.removesuffix(".")
    return 0, ""


def _describe(layer: nn.Module) -> str:
    try:
        settings = " ".join(layer.extra_repr().split())
    except Exception:  # the user's code, on a layer that just failed
        settings = ""
    return f"{type(layer).__name__}({settings})"


def _expectation(layer: nn.Module, dimensions: int) -> tuple[int, int]:
    """The size that the layer needs in one dimension of its input, and that dimension."""

    def channels(size: int, spatial_dimensions: int) -> tuple[int, int]:
        is_batched = dimensions == spatial_dimensions + 2
        return size, 1 if is_batched else -spatial_dimensions - 1

    if isinstance(layer, nn.Linear):
        return layer.in_features, -1
    if isinstance(layer, nn.modules.conv._ConvNd):
        return channels(layer.in_channels, len(layer.kernel_size))
    for spatial, kind in enumerate((nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d), 1):
        if isinstance(layer, kind):
            return channels(layer.num_features, spatial)
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        return layer.num_features, 1
    if isinstance(layer, nn.GroupNorm):
        return layer.num_channels, 1
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm) and layer.normalized_shape:
        return layer.normalized_shape[-1], -1
    if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
        return layer.input_size, -1
    return -1, 0
