"""Follows the updates of replicated models, and samples them on the way."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import library, replicas, stacks, writes
from .replicas import Replica, Replicated
from .sampling import Sample, Schedule

if TYPE_CHECKING:
    from .groups import Group


class _Training:
    """What has happened to one model."""

    def __init__(self) -> None:
        # Its optimizers, each with the mark that its latest step left.
        self.marks: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
        self.groups: set[Group] = set()
        self.has_stepped = False
        self.has_news = False  # since its latest final sample
        self.backward_schedules: list[Schedule] | None = None

    def may_be_written(self) -> bool:
        """Since its latest steps."""
        marks = list(self.marks.items())
        return not marks or any(not mark or mark != writes.mark_of(each) for each, mark in marks)


_trainings: dict[int, _Training] = {}  # by the model's number
_is_sampling = False
os.register_at_fork(after_in_child=_trainings.clear)


def install() -> None:
    global _is_sampling
    _is_sampling = library.enable_fingerprints()


def _training_of(model: Replicated) -> _Training:
    if model.number not in _trainings:
        _trainings[model.number] = _Training()
        if not _is_sampling and len(_trainings) == 1:
            library.notice(b"replica drift: fingerprints were turned off")
    return _trainings[model.number]


def _by_group(found: list[Replica]) -> dict["Group", list[Replica]]:
    groups: dict[Group, list[Replica]] = {}
    for replica in found:
        if replica.group.number and len(replica.group.members) > 1:
            groups.setdefault(replica.group, []).append(replica)
    return groups


class Updates:
    """The models that one optimizer updates."""

    def __init__(self) -> None:
        self._studied: object = None
        self._schedules: dict[int, dict[Group, Schedule]] = {}  # by the model's number

    def begin_step(self, optimizer: Any, number: int) -> Callable[[], None] | None:
        """Returns what to call once the gradients are there; None if it updates no replica.

        Parameters are sampled before a step and not after it, when a sharded optimizer has yet to
        spread its results.
        """
        models = replicas.watched()
        self._study(optimizer, models)
        models = [model for model in models if model.number in self._schedules]
        samples = []
        for model in models:
            training = _training_of(model)
            training.marks[optimizer] = None
            training.has_stepped = training.has_news = True
            training.groups.update(self._schedules[model.number])
            schedules = self._schedules[model.number].values()
            due = [each.group for each in schedules if each.takes_next_step() and _is_sampling]
            held = _held_by(optimizer, model) if due else {}
            samples += [Sample(model.number, held[group]) for group in due if group in held]
        for sample in samples:
            sample.take_parameters()
            sample.take_state([getattr(optimizer, "state", None)])
        stack = stacks.current_stack() if models else 0

        def finish() -> None:
            for sample in samples:
                sample.take_gradients()
            for model in models:
                library.optimizer_step(number, model.number, stack)

        return finish if models else None

    def end_step(self, optimizer: Any) -> None:
        if self._schedules and _is_sampling:
            mark = writes.mark_of(optimizer)
            for number in self._schedules.keys() & _trainings.keys():
                _trainings[number].marks[optimizer] = mark

    def _study(self, optimizer: Any, models: list[Replicated]) -> None:
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        situation = (os.getpid(), [model.number for model in models], sizes)
        if situation == self._studied:
            return
        self._studied = situation
        known, self._schedules = self._schedules, {}
        for model in models:
            if replicas.is_retired(model) and model.number not in known:
                continue
            old = known.get(model.number, {})
            if groups := _held_by(optimizer, model):
                self._schedules[model.number] = {
                    group: old.get(group) or Schedule(group) for group in groups
                }


def _held_by(optimizer: Any, model: Replicated) -> dict["Group", list[Replica]]:
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    return _by_group([replica for replica in model.replicas() if id(replica.parameter) in held])


def note_backward() -> None:
    """For a model that is updated by hand or through master copies, passes stand for steps."""
    for model in replicas.watched():
        training = _training_of(model)
        if training.has_stepped or not _is_sampling or replicas.is_retired(model):
            continue
        if training.backward_schedules is None:
            training.backward_schedules = [Schedule(group) for group in _by_group(model.replicas())]
        training.has_news = True
        for schedule in training.backward_schedules:
            training.groups.add(schedule.group)
            if schedule.takes_next_step():
                _sample_parameters(model, schedule.group)


def note_agreement(model: Replicated) -> None:
    """The framework has just made the replicas equal."""
    if _is_sampling:
        _sample_parameters(model, None)


def _sample_parameters(model: Replicated, only: "Group | None") -> None:
    for group, found in _by_group(model.replicas()).items():
        if only in (None, group):
            Sample(model.number, found).take_parameters()


def finish_model(model: Replicated, only: "Group | None" = None) -> None:
    training = _trainings.get(model.number)
    is_failing = isinstance(sys.exc_info()[1], Exception | KeyboardInterrupt)
    if training is None or not training.has_news or not _is_sampling or is_failing:
        return
    if not any(only in (None, group) and not group.is_closed for group in training.groups):
        return
    for group, found in _by_group(model.replicas()).items():
        if only in (None, group) and not group.is_closed:
            if training.may_be_written():
                library.weights_loaded(model.number, 0)
            sample = Sample(model.number, found, is_final=True)
            sample.take_parameters()
            sample.take_gradients()
            sample.take_state([getattr(each, "state", None) for each in training.marks])
    training.has_news = only is not None


def finish_models(only: "Group | None" = None) -> None:
    for model in replicas.watched():
        finish_model(model, only)
