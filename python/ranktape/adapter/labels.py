"""Says what a framework's collectives carry, and which of the user's lines asked for them."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import library, stacks
from .hooks import CACHE_SIZE, Function, guarded, is_from_signal, replace
from .imports import when_imported
from .library import Ref

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")

# By hook and name: where the metric was first logged, which fixes its turn at the end of an epoch.
_logged_at: dict[tuple[str, str], Ref] = {}


def install() -> None:
    for package in _LIGHTNING:
        module = f"{package}.trainer.connectors.logger_connector.result"
        when_imported(module, functools.partial(_attempt, _watch_metrics))
    module = "torch.distributed.checkpoint._async_thread_executor"
    when_imported(module, functools.partial(_attempt, _watch_async_saves))


def _attempt(action: Callable[..., None], *args: Any) -> None:
    """All of these names are private, and one that a release drops must cost only its label."""
    try:
        action(*args)
    except Exception as error:
        if is_from_signal(error):
            raise
        _notice(f"{type(error).__name__}: {error}")


_tolerate = guarded(_attempt)


@functools.cache
def _notice(cause: str) -> None:
    library.notice(library.utf8(f"a framework's metrics or saves are not labelled: {cause}"))


def _watch_metrics(module: ModuleType) -> None:
    def hook_init(original: Function) -> Function:
        def init(metric: Any, *args: Any, **kwargs: Any) -> None:
            original(metric, *args, **kwargs)
            _tolerate(_remember_line, metric)

        return init

    def hook_sync(original: Function, *, is_deferred: bool) -> Function:
        def sync(metric: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                _tolerate(_label_metric, metric, is_deferred)
                return original(metric, *args, **kwargs)
            finally:
                _tolerate(library.label, None, 0)

        return sync

    replace(module._ResultMetric, "__init__", hook_init)
    replace(module._ResultMetric, "update", functools.partial(hook_sync, is_deferred=False))
    replace(module._ResultMetric, "compute", functools.partial(hook_sync, is_deferred=True))


def _remember_line(metric: Any) -> None:
    if len(_logged_at) >= CACHE_SIZE:
        _logged_at.clear()
    _logged_at[metric.meta.fx, metric.meta.name] = stacks.current_stack()


def _label_metric(metric: Any, is_deferred: bool) -> None:
    meta = metric.meta
    origin = _logged_at.get((meta.fx, meta.name), 0) if is_deferred else 0
    library.label(library.utf8(f"metric {meta.name}"), origin)


def _watch_async_saves(module: ModuleType) -> None:
    def hook_save(original: Function) -> Function:
        def execute_save(saver: Any, *args: Any, **kwargs: Any) -> Any:
            _tolerate(_lend_stack, saver)
            return original(saver, *args, **kwargs)

        return execute_save

    replace(module._ThreadBasedAsyncCheckpointExecutor, "execute_save", hook_save)


def _lend_stack(saver: Any) -> None:
    """Each save has a pool of one thread, which ends with it."""
    saver._executor.submit(library.label, None, stacks.current_stack())
