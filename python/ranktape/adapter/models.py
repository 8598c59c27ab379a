"""The wrapped models of this process, and the layout that the tape last gave each."""

import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from . import hot, library, process, stacks
from .library import Ref
from .tensors import Form, define_form, define_name, define_tensor, form_of


class Entry(NamedTuple):
    name: str
    form: Form
    is_buffer: bool
    requires_grad: bool


class Model:
    """Holds no tensor, not even weakly, since swap_tensors refuses a tensor that has a weakref."""

    def __init__(self, wrapper: Module, is_replicated: Callable[[Entry], bool]) -> None:
        key = id(wrapper)
        self._wrapper = weakref.ref(wrapper, lambda _: _models.pop(key, None))
        self._is_replicated = is_replicated
        self._entries: list[Entry] = []
        self._packed: list[int] = []  # the entries, as ranktape_layout_entry
        self._positions: dict[int, int] = {}  # by the parameter's id
        self._layout: Ref = 0
        self._unwritten_stack: Ref | None = None
        self._survey: bytes | None = None  # equal surveys mean equal scans
        self.module_ids: set[int] = set()
        self.number = 0
        self.has_trained = False
        self.input_ids: list[int] | None = None  # a forward pass's tensors, until scattered

    def write_wrapped(self, wrapper_name: str, group: int) -> None:
        self._scan()
        self._layout = self._define_layout()
        self.number = library.model_wrapped(
            wrapper_name.encode(), group, self._layout, stacks.current_stack()
        )

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """As Module.named_modules, but faster. A name that is not empty ends in a dot."""
        pending: list[tuple[str, Any]] = [("", self._root())]
        seen = set()
        while pending:
            prefix, module = pending.pop()
            if module is not None and id(module) not in seen:
                seen.add(id(module))
                yield prefix, module
                if children := module._modules:
                    pending += [(f"{prefix}{key}.", child) for key, child in children.items()][::-1]

    def compare(self, *, has_cause: bool) -> None:
        """Writes any change. `has_cause` means that the running line made it."""
        if self._unwritten_stack is not None:
            self.flush()
        if self._scan():
            self._write(stacks.current_stack() if has_cause else 0)

    def holds(self, parameter: torch.Tensor) -> bool:
        return id(parameter) in self._positions

    def update(self, parameter: torch.Tensor) -> None:
        """The running line changed one parameter.

        A loop over all of them would write a whole layout for each, so the changes of one line are
        gathered until another line changes something, or until `flush`.
        """
        position = self._positions[id(parameter)]
        name = self._entries[position].name
        entry = Entry(name, form_of(parameter), False, parameter.requires_grad)
        if entry == self._entries[position] or self._find(name) is not parameter:
            return
        stack = stacks.current_stack()
        if stack != self._unwritten_stack:
            self.flush()
        self._entries[position] = entry
        self._packed[3 * position : 3 * position + 3] = self._pack(entry)
        self._unwritten_stack = stack
        self._survey = None
        unwritten.add(self.number)

    def flush(self) -> None:
        stack, self._unwritten_stack = self._unwritten_stack, None
        if stack is not None:
            self._write(stack)

    def _write(self, stack: Ref) -> None:
        layout = self._define_layout()
        if layout != self._layout:
            self._layout = layout
            library.model_changed(self.number, layout, stack)

    def _root(self) -> Module | None:
        wrapper = self._wrapper()
        return None if wrapper is None else wrapper._modules.get("module")

    def _find(self, name: str) -> Any:
        *path, key = f"module.{name}".split(".")
        module: Any = self._wrapper()
        for step in path:
            module = _get(module._modules, step) if module is not None else None
        return None if module is None else _get(module._parameters, key)

    def _scan(self) -> bool:
        """Returns whether the entries changed."""
        survey = hot.piece.survey(self._root()) if hot.piece else None
        if survey is not None and survey == self._survey:
            return False
        modules = list(self.named_modules())
        # Plain tuples equal the entries, and are quicker to make.
        found: list[tuple[str, Form, bool, bool]] = []
        positions: dict[int, int] = {}
        for prefix, module in modules:
            for key, tensor in module._parameters.items():
                if isinstance(tensor, torch.Tensor) and id(tensor) not in positions:
                    positions[id(tensor)] = len(found)
                    found.append((prefix + key, form_of(tensor), False, tensor.requires_grad))
        buffers = set()
        for prefix, module in modules:
            for key, buffer in module._buffers.items():
                if isinstance(buffer, torch.Tensor) and id(buffer) not in buffers:
                    buffers.add(id(buffer))
                    found.append((prefix + key, form_of(buffer), True, buffer.requires_grad))
        self.module_ids = {id(self._wrapper()), *(id(module) for _, module in modules)}
        has_changed = found != self._entries
        if has_changed:
            self._entries = [Entry(*fields) for fields in found]
            self._packed = [word for entry in self._entries for word in self._pack(entry)]
        self._positions, self._survey = positions, survey
        return has_changed

    def _pack(self, entry: Entry) -> tuple[int, int, int]:
        flags = (
            library.ENTRY_IS_BUFFER * entry.is_buffer
            | library.ENTRY_REQUIRES_GRAD * entry.requires_grad
            | library.ENTRY_IS_REPLICATED * self._is_replicated(entry)
        )
        return define_name(entry.name), define_form(entry.form), flags

    def _define_layout(self) -> Ref:
        words, count = library.refs(self._packed)
        ref: Ref = library.define_layout(words, count // 3)
        return ref


_models: dict[int, Model] = {}  # by the wrapper's id
unwritten: set[int] = set()  # the numbers of those that may await `flush`
os.register_at_fork(after_in_child=_models.clear)


def add(wrapper: Module, name: str, group: int, is_replicated: Callable[[Entry], bool]) -> Model:
    process.introduce()
    model = Model(wrapper, is_replicated)
    model.write_wrapped(name, group)
    _models[id(wrapper)] = model
    return model


def model_of(wrapper: Module) -> Model | None:
    return _models.get(id(wrapper))


def all_models() -> list[Model]:
    return list(_models.values())


def write_input(model: int, tensors: list[torch.Tensor], is_training: bool, syncs: bool) -> None:
    write = library.model_input if syncs else library.model_input_unsynced
    refs = library.refs([define_tensor(tensor) for tensor in tensors])
    write(model, *refs, is_training, torch.is_grad_enabled(), stacks.current_stack())


def flush() -> None:
    unwritten.clear()
    for model in all_models():
        model.flush()


def _get(members: Any, key: str) -> Any:
    # A ScriptModule's members are in a wrapper that has no get().
    return members[key] if key in members else None  # noqa: SIM401
