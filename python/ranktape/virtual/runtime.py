"""The calls into the virtual CUDA runtime."""

import ctypes
import threading

import torch

# The process's global symbols, so that the recorder sees what a job's own call would show it.
_blocking = ctypes.CDLL(None)  # releases the GIL
_instant = ctypes.PyDLL(None)

_NOT_READY = 600
_looking_ahead = threading.Event()

if not hasattr(_instant, "ranktape_virtual_gpus"):
    raise RuntimeError(
        "ranktape: the virtual GPUs are not loaded in this process; something between "
        "`ranktape sim` and it removed LD_PRELOAD"
    )

_blocking.ranktape_virtual_wait_or_look_ahead.argtypes = [ctypes.c_int, ctypes.c_void_p]
_blocking.cudaStreamSynchronize.argtypes = [ctypes.c_void_p]
_instant.cudaGetErrorString.restype = ctypes.c_char_p


def has_pending() -> bool:
    return bool(_instant.ranktape_virtual_has_pending())


def wait_to_compute(device: int) -> None:
    """Lets the current stream's work finish. A GPU's host would not wait here."""
    if _instant.ranktape_virtual_has_pending():
        stream = torch._C._cuda_getCurrentRawStream(device)
        note_wait(_blocking.ranktape_virtual_wait_or_look_ahead(device, stream))


def note_wait(status: int) -> None:
    if status == _NOT_READY:
        _looking_ahead.set()
    else:
        _check(status)


def is_looking_ahead() -> bool:
    """The job is stuck, and runs on with void values to show where a GPU's host would block."""
    return _looking_ahead.is_set()


def halt_if_looking_ahead() -> None:
    """After an op has failed. Void values may be the cause, and are not the job's."""
    if is_looking_ahead():
        threading.Event().wait()


def synchronize(device: int) -> None:
    """Waits for the current stream where a GPU's host would too, so a deadlock is the job's own."""
    with torch.cuda.device(device):
        _check(_blocking.cudaStreamSynchronize(torch._C._cuda_getCurrentRawStream(device)))


def take_error() -> bool:
    """Clears this thread's last CUDA error, and says whether there was one."""
    return bool(_instant.cudaGetLastError())


def _check(status: int) -> None:
    if status:
        take_error()
        raise RuntimeError(f"CUDA error: {_instant.cudaGetErrorString(status).decode()}")
