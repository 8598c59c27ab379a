"""Writes the exception that ends a process, wherever Python or a launcher hides it."""

import multiprocessing
import multiprocessing.util
import os
import re
import sys
import threading
from types import TracebackType
from typing import Any, NamedTuple

from torch._utils import ExceptionWrapper

from . import library, models, process, stacks, steps, works
from .hooks import Function, guarded, replace
from .layers import FailedLayer, failed_layer
from .stacks import Place

_MESSAGE_LIMIT = 4000
_ORIGIN = "_ranktape_origin"

# By name, as some of their modules are not imported. The last three report a child's failure.
_COMMUNICATION_TYPES = {
    "DistBackendError",
    "DistNetworkError",
    "DistStoreError",
    "ChildFailedError",
    "ProcessExitedException",
    "ProcessRaisedException",
}
# Gloo's errors are plain RuntimeErrors.
_GLOO_TRANSPORT = r"gloo/(transport|rendezvous)/|Gloo connectFullMesh failed|monitoredBarrier"


class _Failure(NamedTuple):
    type: str
    message: str
    places: list[Place]  # innermost first
    is_communication: bool
    layer: FailedLayer | None


_failed_processes: set[int] = set()


def install() -> None:
    replace(sys, "excepthook", _hook_excepthook)
    # The job may replace that hook. This runs next, before Python waits for other threads.
    threading._register_atexit(_write_uncaught)  # type: ignore[attr-defined]
    replace(sys.modules["torch.multiprocessing.spawn"], "_wrap", _hook_spawn_entry)
    replace(multiprocessing.process.BaseProcess, "_bootstrap", _hook_process_entry)
    if multiprocessing.parent_process() is not None:
        # The process is past its entry. Finalizers run while its exception is being handled.
        multiprocessing.util.Finalize(None, _finish_started_child, exitpriority=sys.maxsize)
    replace(ExceptionWrapper, "__init__", _hook_exception_wrapper)


@guarded
def finish_process() -> None:
    """Writes what was left for later."""
    models.flush()
    works.poll_all()
    if os.getpid() not in _failed_processes:
        steps.finish_models()


def note_unwinding() -> None:
    """A collective in a `finally` block can hang before the exception is ever printed."""
    _, error, traceback = sys.exc_info()
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        library.unwinding(
            library.utf8(type(error).__name__),
            library.utf8(_message_of(error)[:_MESSAGE_LIMIT]),
            stacks.define_stack(stacks.places_of_traceback(stacks.entries_of(traceback))),
        )


def _hook_excepthook(original: Function) -> Function:
    def excepthook(*args: Any) -> None:
        _write_uncaught()
        original(*args)

    return excepthook


@guarded
def _write_uncaught() -> None:
    error = getattr(sys, "last_value", None)
    traceback = getattr(sys, "last_traceback", None)
    # Consoles and pytest set these too, for exceptions that they caught.
    if error is None or traceback is None or hasattr(sys, "ps1") or sys.flags.inspect:
        return
    if traceback.tb_frame.f_back is None:
        _write(error, traceback)


def _watched(entry: Function) -> Function:
    def run(*args: Any) -> Any:
        try:
            return entry(*args)
        except BaseException as error:
            _write(error, error.__traceback__)
            raise
        finally:
            finish_process()  # a forked child skips atexit

    return run


def _hook_spawn_entry(original: Function) -> Function:
    def wrap(entry: Function, *args: Any) -> Any:
        return original(_watched(entry), *args)

    return wrap


def _hook_process_entry(original: Function) -> Function:
    def bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        def run() -> None:
            del self.run  # a process may pickle itself for a child of its own
            _watched(self.run)()

        if "run" not in vars(self):
            self.run = run
        return original(self, *args, **kwargs)

    return bootstrap


def _finish_started_child() -> None:
    _, error, traceback = sys.exc_info()
    if error is not None:
        _write(error, traceback)
    finish_process()


def _hook_exception_wrapper(original: Function) -> Function:
    """DataParallel and DataLoader pass on their workers' exceptions as text."""

    def __init__(self: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
        original(self, exc_info, *args, **kwargs)
        _keep_origin(self, exc_info or sys.exc_info())

    return __init__


@guarded
def _keep_origin(wrapper: Any, exc_info: Any) -> None:
    _, error, traceback = exc_info
    if isinstance(error, BaseException):
        setattr(wrapper, _ORIGIN, _describe(error, traceback))


@guarded
def _write(error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, SystemExit) or os.getpid() in _failed_processes:
        return
    if not library.has_tape() and "RANK" not in os.environ:
        return
    _failed_processes.add(os.getpid())
    process.introduce()
    works.poll_all()
    for model in models.all_models():
        model.compare(has_cause=False)
    failure = _describe(error, traceback)
    callers = stacks.places_of_callers(traceback.tb_frame.f_back if traceback else None)
    library.exception(
        library.utf8(failure.type),
        library.utf8(failure.message),
        stacks.define_stack(failure.places + callers),
        failure.is_communication,
        isinstance(error, KeyboardInterrupt),
        failure.layer.define() if failure.layer else 0,
    )


def _describe(error: BaseException, traceback: TracebackType | None) -> _Failure:
    entries = stacks.entries_of(traceback)
    origin = _origin_of(entries)
    if origin is not None:
        return origin._replace(places=origin.places + stacks.places_of_traceback(entries[1:]))
    return _Failure(
        type(error).__name__,
        _message_of(error)[:_MESSAGE_LIMIT],
        stacks.places_of_traceback(entries),
        _is_communication(error),
        failed_layer([entry.tb_frame for entry in entries]),
    )


def _origin_of(entries: list[TracebackType]) -> _Failure | None:
    if entries and entries[0].tb_frame.f_code is ExceptionWrapper.reraise.__code__:
        return getattr(entries[0].tb_frame.f_locals.get("self"), _ORIGIN, None)
    return None


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the user's __str__
        return ""


def _is_communication(error: BaseException) -> bool:
    """Also for an exception that such an error led to, as in a failed clean-up."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        entries = stacks.entries_of(link.__traceback__)
        if (
            any(kind.__name__ in _COMMUNICATION_TYPES for kind in type(link).__mro__)
            or (isinstance(link, RuntimeError) and re.search(_GLOO_TRANSPORT, _message_of(link)))
            or (entries and works.is_wait(entries[0].tb_frame.f_code))
        ):
            return not isinstance(error, KeyboardInterrupt)
        link = link.__cause__ or link.__context__
    return False
