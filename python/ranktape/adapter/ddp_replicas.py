"""What DDP promises: each parameter gets a gradient, and replicas stay equal."""

import os
import re
import sys
import weakref
from typing import TYPE_CHECKING, Any

from torch.nn.parallel import DistributedDataParallel

from . import library, replicas, steps
from .hooks import Function, guarded, hide_from_compiler, replace
from .replicas import Replica
from .tensors import define_names

if TYPE_CHECKING:
    from .groups import Group

_UNMARKED = re.compile(r"Parameter indices which did not receive grad for rank \d+: ([\d ]+)")
_LOCAL_HOOKS = ("post_localSGD_hook", "noop_hook")  # PyTorch's, which leave replicas apart


class _Replicated:
    """Outlives the wrapper, since to drop it and train on is one way of bypassing it."""

    def __init__(self, ddp: Any, number: int, group: "Group") -> None:
        key = id(ddp.module)
        self.number = number
        self.group = group
        self.wrapper = weakref.ref(ddp)
        self._module = weakref.ref(ddp.module, lambda _: _models.pop(key, None))
        self._ignored = frozenset(ddp.parameters_to_ignore)
        self._reduced: list[tuple[str, int]] = []  # names and ids, in the reducer's order
        self.has_trained = False
        self.promises_equality = True
        self._lacks_gradients = False

    def replicas(self) -> list[Replica]:
        module = self._module()
        if module is None or not self.promises_equality:
            return []
        return [
            Replica(name, parameter, self.group)
            for name, parameter in module.named_parameters()
            if parameter.requires_grad and name not in self._ignored
        ]

    def set_reduced(self, module: Any, parameters: list[Any]) -> None:
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        self._reduced = [(names.get(id(each), "?"), id(each)) for each in parameters]

    def note_missing_gradients(self) -> None:
        """Asks the reducer, which costs nothing for each parameter."""
        reducer = vars(self.wrapper() or self).get("reducer")
        missing: list[str] = []
        try:
            if reducer is not None:
                reducer._check_reducer_finalized()
        except RuntimeError as error:
            listed = _UNMARKED.search(str(error))
            indexes = map(int, listed[1].split() if listed else ())
            module: Any = self._module()
            live = set(map(id, module.parameters()))
            awaited = [self._reduced[at] for at in indexes if at < len(self._reduced)]
            missing = [name if key in live else f"{name} (replaced)" for name, key in awaited]
        if missing or self._lacks_gradients:
            names = define_names(tuple(missing)) if missing else 0
            library.gradients_missing(self.number, self.group.number, names, False)
        self._lacks_gradients = bool(missing)


_models: dict[int, _Replicated] = {}  # by the inner module's id
os.register_at_fork(after_in_child=_models.clear)


def install() -> None:
    replace(DistributedDataParallel, "_ddp_init_helper", _hook_reducer)
    replace(DistributedDataParallel, "register_comm_hook", _hook_comm_hook)
    replace(DistributedDataParallel, "_sync_final_model", _hook_join)
    is_finalizing = sys.is_finalizing  # by then, this module's names may be gone

    def __del__(self: Any) -> None:
        if not is_finalizing():
            _note_dropped(self)

    if not hasattr(DistributedDataParallel, "__del__"):
        hide_from_compiler(__del__)
        DistributedDataParallel.__del__ = __del__  # type: ignore[attr-defined]


def add(ddp: Any, number: int, group: "Group") -> None:
    model = _models[id(ddp.module)] = _Replicated(ddp, number, group)
    replicas.watch(model)


def note_training(ddp: Any) -> None:
    if model := _model_of(ddp):
        model.has_trained = True


def note_missing_gradients() -> None:
    for model in list(_models.values()):
        model.note_missing_gradients()


def _model_of(ddp: Any) -> _Replicated | None:
    model = _models.get(id(vars(ddp).get("_modules", {}).get("module")))
    return model if model is not None and model.wrapper() is ddp else None


def _hook_reducer(original: Function) -> Function:
    def init_helper(self: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        _note_reducer(self, parameters)
        return original(self, parameters, *args, **kwargs)

    return init_helper


@guarded
def _note_reducer(ddp: Any, parameters: list[Any]) -> None:
    if model := _model_of(ddp):
        model.set_reduced(ddp.module, parameters)


def _hook_comm_hook(original: Function) -> Function:
    def register_comm_hook(self: Any, state: object, hook: Any) -> Any:
        _note_comm_hook(self, hook)
        return original(self, state, hook)

    return register_comm_hook


@guarded
def _note_comm_hook(ddp: Any, hook: Any) -> None:
    name = getattr(hook, "__name__", "")
    if name in _LOCAL_HOOKS and (model := _model_of(ddp)):
        model.promises_equality = False
        library.notice(f"replica drift: {name} lets replicas differ".encode())


def _hook_join(original: Function) -> Function:
    def sync_final_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _note_joined(self)
        return result

    return sync_final_model


@guarded
def _note_joined(ddp: Any) -> None:
    if model := _model_of(ddp):
        steps.note_agreement(model)


@guarded
def _note_dropped(ddp: Any) -> None:
    if model := _model_of(ddp):
        steps.finish_model(model)
        if model.has_trained:
            replicas.retire(model)
