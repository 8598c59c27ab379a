"""Stand-ins for the ops that PyTorch's CUDA path uses and its CPU kernels do not cover."""

from collections.abc import Callable
from typing import Any

from . import attention, factoring, general, normalization, packed_attention, precision, recurrent

# Called with host tensors in place of the CPU kernel. A random one also gets `generator`.
ON_HOST: dict[str, Callable[..., Any]] = {
    **attention.ON_HOST,
    **factoring.ON_HOST,
    **general.ON_HOST,
    **normalization.ON_HOST,
    **packed_attention.ON_HOST,
    **precision.ON_HOST,
}

# Likewise, but no more than the CPU kernel unless an operand has half precision.
FOR_HALVES = precision.FOR_HALVES

# Called with the CUDA tensors before autograd sees the op, so they need no backward.
ABOVE_AUTOGRAD: dict[str, Callable[..., Any]] = general.ABOVE_AUTOGRAD | recurrent.ABOVE_AUTOGRAD
