"""What keeps a hook from changing the job.

A hook calls PyTorch's original function itself, and does all else in `guarded` functions.
"""

import functools
import os
import signal
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from . import library

Function = Callable[..., Any]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# How many answers a cache of definitions keeps. The recorder knows the evicted ones again.
CACHE_SIZE = 1 << 16

_is_enabled = False


def enable() -> None:
    """Comes after the last hook is in place: some of them alone would tell half a story."""
    global _is_enabled
    _is_enabled = True


def hide_from_compiler(function: Function, *, with_callees: bool = False) -> None:
    """Under torch.compile, Dynamo compiles every frame that starts, unless told not to."""
    frames: Any = torch._C._dynamo.eval_frame
    action = frames._FrameAction
    callees = action.SKIP if with_callees else action.DEFAULT
    strategy = frames._FrameExecStrategy(action.SKIP, callees)
    frames.set_code_exec_strategy(function.__code__, strategy)


def guarded(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
    """Returns None unless recording, and turns an error into the end of the recording."""

    def guard(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
        if is_dynamo_compiling() or not _is_enabled:
            return None
        try:
            return call_if_active(function, *args, **kwargs)
        except Exception as error:
            if is_from_signal(error):
                raise
            frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
            place = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
            library.stop(library.utf8(f"the PyTorch adapter failed at {place}: {error!r}"))
            return None

    hide_from_compiler(guard, with_callees=True)
    return guard


def call_if_active(
    function: Callable[..., _Result], /, *args: Any, **kwargs: Any
) -> _Result | None:
    if not library.is_active():
        return None
    # Looking at tensors must not run the job's __torch_function__ code.
    with torch._C.DisableTorchFunction():
        return function(*args, **kwargs)


def is_jobs_error(error: BaseException) -> bool:
    """Whether `guarded` lets it through."""
    return not isinstance(error, Exception) or is_from_signal(error)


def is_from_signal(error: BaseException) -> bool:
    """The job's handlers run in the middle of any Python code, and what they raise is the job's."""
    if isinstance(error, KeyboardInterrupt):
        return True
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = set(map(_code_of, handlers))
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _code_of(handler: Any) -> object:
    function = getattr(handler, "func", handler)  # a partial
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def replace(owner: Any, name: str, make_hook: Callable[[Function], Function]) -> None:
    """Sets `owner.name` to `make_hook(owner.name)`."""
    original = getattr(owner, name)
    hook = make_hook(original)
    hide_from_compiler(hook)
    setattr(owner, name, functools.update_wrapper(hook, original))
