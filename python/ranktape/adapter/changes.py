"""Catches the lines that change a wrapped model's layout.

Only Module and Parameter are hooked, and only once a model is wrapped, so other tensors cost
nothing. What gets past the hooks is noticed at the next forward pass.
"""

import functools
import threading
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Parameter

from . import library, models, stacks, writes
from .hooks import Function, guarded, hide_from_compiler, replace
from .models import Model
from .tensors import form_of


class _State(threading.local):
    # Inside a call that may make many changes: the models to compare when it ends.
    touched: set[Model] | None = None


_this_thread = _State()


@functools.cache
def install() -> None:
    for name in ("_apply", "load_state_dict", "requires_grad_"):
        replace(Module, name, _hook_whole_module)
    replace(Module, "load_state_dict", _hook_loading)
    for name in ("__delattr__", "register_parameter", "register_buffer", "add_module"):
        replace(Module, name, _hook_member)
    replace(Module, "__setattr__", _hook_setattr)
    for name in ("data", "requires_grad"):
        _hook_parameter_attribute(name)
    replace(Parameter, "requires_grad_", _hook_parameter_method)


def _models_with(module: Module) -> list[Model]:
    return [model for model in models.all_models() if id(module) in model.module_ids]


def _compare(touched: list[Model]) -> None:
    if _this_thread.touched is not None:
        _this_thread.touched.update(touched)
    else:
        for model in sorted(touched, key=lambda model: model.number):
            model.compare(has_cause=True)


# ---- Calls that go through a whole module, and write one event ----


def _hook_whole_module(original: Function) -> Function:
    def change_module(self: Module, *args: Any, **kwargs: Any) -> Any:
        is_outermost = _enter(self)
        try:
            return original(self, *args, **kwargs)
        finally:
            if is_outermost:
                _leave()

    return change_module


@guarded
def _enter(module: Module) -> bool:
    is_outermost = _this_thread.touched is None
    if is_outermost:
        _this_thread.touched = set()
    _compare(_models_with(module))
    return is_outermost


@guarded
def _leave() -> None:
    touched, _this_thread.touched = _this_thread.touched, None
    _compare(list(touched or ()))


def _hook_loading(original: Function) -> Function:
    def load_state_dict(self: Module, *args: Any, **kwargs: Any) -> Any:
        _note_loading(self)
        return original(self, *args, **kwargs)

    return load_state_dict


@guarded
def _note_loading(module: Module) -> None:
    inside = {id(each) for each in module.modules()}
    for model in models.all_models():
        if not inside.isdisjoint(model.module_ids):
            library.weights_loaded(model.number, stacks.current_stack())


# ---- Replacing one parameter, buffer or submodule ----


def _hook_setattr(original: Function) -> Function:
    set_member = _hook_member(original)
    hide_from_compiler(set_member)

    def __setattr__(self: Module, name: str, value: Any) -> None:
        if is_dynamo_compiling() or not (
            value is None or isinstance(value, (torch.Tensor, Module))
        ):
            original(self, name, value)
        else:
            set_member(self, name, value)

    return __setattr__


def _hook_member(original: Function) -> Function:
    def change_member(self: Module, /, name: str, *args: Any, **kwargs: Any) -> Any:
        before = _enter_member(self, name)
        if before is None:
            return original(self, name, *args, **kwargs)
        try:
            return original(self, name, *args, **kwargs)
        finally:
            _leave_member(self, name, before)

    return change_member


@guarded
def _enter_member(module: Module, name: str) -> tuple[Any, bool] | None:
    if not isinstance(name, str) or not _models_with(module):
        return None
    is_outermost = _this_thread.touched is None
    if is_outermost:
        _this_thread.touched = set()
    return _describe_member(module, name), is_outermost


@guarded
def _leave_member(module: Module, name: str, entered: tuple[Any, bool]) -> None:
    before, is_outermost = entered
    if _describe_member(module, name) != before:
        _compare(_models_with(module))
    if is_outermost:
        _leave()


def _describe_member(module: Module, name: str) -> Any:
    """Stays the same when a buffer gets new values, as many do in every forward pass."""
    members = vars(module)
    if name in members.get("_buffers", ()):
        buffer = module._buffers[name]
        return (form_of(buffer), buffer.requires_grad) if isinstance(buffer, torch.Tensor) else None
    for kind in ("_parameters", "_modules"):
        if name in members.get(kind, ()):
            return id(members[kind][name])
    return None


# ---- Changing one parameter in place ----


def _hook_parameter_attribute(name: str) -> None:
    original: Any = getattr(Parameter, name)

    def set_attribute(self: Parameter, value: Any) -> None:
        original.__set__(self, value)
        get(self)  # counts as a write
        _note_parameter(self)

    hide_from_compiler(set_attribute)
    get = writes.counted(original.__get__) if name == "data" else original.__get__  # both in C
    setattr(Parameter, name, property(get, set_attribute, original.__delete__))


def _hook_parameter_method(original: Function) -> Function:
    def change_parameter(self: Parameter, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _note_parameter(self)
        return result

    return change_parameter


@guarded
def _note_parameter(parameter: Parameter) -> None:
    for model in models.all_models():
        if model.holds(parameter):
            if _this_thread.touched is None:
                model.update(parameter)
            else:
                _this_thread.touched.add(model)
