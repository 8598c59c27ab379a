"""RNNs: whole layers avoid cuDNN, and the fused cells that PyTorch then uses are spelt out."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# The switch is global, and DataParallel runs a thread for each GPU.
_switch_lock = threading.Lock()
_layers_running = 0
_was_cudnn_enabled = True


def _count_layer(change: int) -> None:
    global _layers_running, _was_cudnn_enabled
    with _switch_lock:
        if _layers_running == 0:
            _was_cudnn_enabled = torch._C._get_cudnn_enabled()
        _layers_running += change
        torch._C._set_cudnn_enabled(_was_cudnn_enabled and _layers_running == 0)


def _without_cudnn(name: str, overload: str) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        _count_layer(+1)
        try:
            return getattr(getattr(torch.ops.aten, name), overload).decompose(*args)
        finally:
            _count_layer(-1)

    return run


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates.detach()


def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    from_input = _biased(input_gates, input_bias).chunk(3, dim=1)
    from_hidden = _biased(hidden_gates, hidden_bias).chunk(3, dim=1)
    reset = torch.sigmoid(from_input[0] + from_hidden[0])
    keep = torch.sigmoid(from_input[1] + from_hidden[1])
    candidate = torch.tanh(from_input[2] + reset * from_hidden[2])
    return (hidden - candidate) * keep + candidate, keep.detach()


# A cell's last result is a workspace for its fused backward, which is never called.
ABOVE_AUTOGRAD: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    **{
        f"aten::{name}.{overload}": _without_cudnn(name, overload)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for overload in ("input", "data")
    },
}
