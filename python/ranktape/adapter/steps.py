"""Follows the updates of replicated models, and samples them on the way."""

import os
import sys
import weakref
from typing import TYPE_CHECKING, Any

from . import library, replicas, writes
from .library import Ref
from .replicas import Replica, Replicated
from .sampling import Sample, Schedule

if TYPE_CHECKING:
    from .groups import Group


class _Training:
    """What has happened to one model."""

    def __init__(self) -> None:
        self.courses: weakref.WeakKeyDictionary[Any, _Course] = weakref.WeakKeyDictionary()
        self.groups: set[Group] = set()
        self.has_news = False  # since its latest final sample
        self.backward_schedules: list[Schedule] | None = None

    def may_be_written(self) -> bool:
        """Since its latest steps."""
        marks = [(optimizer, course.mark) for optimizer, course in list(self.courses.items())]
        return not marks or any(not mark or mark != writes.mark_of(each) for each, mark in marks)


class _Course:
    """One optimizer's updates of one model."""

    def __init__(self, training: _Training, schedules: dict["Group", Schedule]) -> None:
        self.training = training
        self.schedules = schedules
        self.mark: object = None  # that its latest step left


_trainings: dict[int, _Training] = {}  # by the model's number
_stepped: set[int] = set()  # the numbers of those that an optimizer has updated
_is_sampling = False
os.register_at_fork(after_in_child=_trainings.clear)
os.register_at_fork(after_in_child=_stepped.clear)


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
        self._courses: dict[int, _Course] = {}  # by the model's number

    def begin_step(self, optimizer: Any) -> list[Sample] | None:
        """Returns the samples that await the gradients; None if it updates no replica.

        Parameters are sampled before a step and not after it, when a sharded optimizer has yet to
        spread its results.
        """
        situation = ([*replicas.living], [len(group["params"]) for group in optimizer.param_groups])
        if situation != self._studied:
            self._studied = situation
            self._study(optimizer)
        samples = []
        for number, course in self._courses.items():
            course.mark = None
            course.training.has_news = True
            due = []
            for group, schedule in course.schedules.items():
                if schedule.takes_next_step() and _is_sampling:
                    due.append(group)
            if due and (model := replicas.find(number)):
                held = _held_by(optimizer, model)
                samples += [Sample(number, held[group]) for group in due if group in held]
        for sample in samples:
            sample.take_parameters()
            sample.take_state([getattr(optimizer, "state", None)])
        return samples if self._courses else None

    def write_step(self, optimizer: int, samples: list[Sample], stack: Ref) -> None:
        for sample in samples:
            sample.take_gradients()
        for model in self._courses:
            library.optimizer_step(optimizer, model, stack)

    def end_step(self, optimizer: Any) -> None:
        if self._courses and _is_sampling:
            mark = writes.mark_of(optimizer)
            for course in self._courses.values():
                course.mark = mark

    def _study(self, optimizer: Any) -> None:
        known, self._courses = self._courses, {}
        for model in replicas.watched():
            if replicas.is_retired(model) and model.number not in known:
                continue
            old = known[model.number].schedules if model.number in known else {}
            if groups := _held_by(optimizer, model):
                training = _training_of(model)
                schedules = {group: old.get(group) or Schedule(group) for group in groups}
                course = _Course(training, schedules)
                self._courses[model.number] = training.courses[optimizer] = course
                training.groups.update(groups)
                _stepped.add(model.number)


def _held_by(optimizer: Any, model: Replicated) -> dict["Group", list[Replica]]:
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    return _by_group([replica for replica in model.replicas() if id(replica.parameter) in held])


def note_backward() -> None:
    """For a model that is updated by hand or through master copies, passes stand for steps."""
    if _stepped.issuperset(replicas.living):
        return
    for model in replicas.watched():
        training = _training_of(model)
        if model.number in _stepped or not _is_sampling or replicas.is_retired(model):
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
            sample.take_state([getattr(each, "state", None) for each in training.courses])
    training.has_news = only is not None


def finish_models(only: "Group | None" = None) -> None:
    for model in replicas.watched():
        finish_model(model, only)
