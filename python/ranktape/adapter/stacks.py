"""Turns Python's frames into the recorder's."""

import functools
import itertools
import linecache
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

import torch

from . import library
from .hooks import CACHE_SIZE
from .library import Ref

_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_BACKWARD = torch.autograd.graph._engine_run_backward.__code__.co_name

# By the code's id and the instruction. The reference tells when the id has been reused.
_frames: dict[tuple[int, int], tuple[Ref, "weakref.ref[CodeType]"]] = {}


class Place(NamedTuple):
    """A frame as plain data, which can be pickled."""

    file: str
    line: int
    function: str
    is_user: bool
    source: str = ""
    column_begin: int = 0
    column_end: int = 0


def current_stack() -> Ref:
    return name_stack()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def name_stack() -> Ref:
    frames: list[Ref] = []
    _add_frames(sys._getframe(), frames)
    if not is_python_thread(threading.get_ident()):
        _add_frames(_backward_caller(), frames)
    return _define_stack(tuple(frames))


def define_stack(places: list[Place]) -> Ref:
    return _define_stack(tuple(map(_define_frame, places)))


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def entries_of(traceback: TracebackType | None) -> list[TracebackType]:
    """Innermost first."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries[::-1]


def places_of_traceback(entries: list[TracebackType]) -> list[Place]:
    places = (_place(entry.tb_frame.f_code, entry.tb_lasti, entry.tb_lineno) for entry in entries)
    return [place for place in places if place]


def places_of_callers(frame: FrameType | None) -> list[Place]:
    places = (_place(each.f_code, each.f_lasti, each.f_lineno) for each in callers(frame))
    return [place for place in places if place]


def _add_frames(frame: FrameType | None, frames: list[Ref]) -> None:
    while frame is not None:
        code = frame.f_code
        key = (id(code), frame.f_lasti)
        known = _frames.get(key)
        if known is None or known[1]() is not code:
            if len(_frames) >= CACHE_SIZE:
                _frames.clear()
            place = _place(code, frame.f_lasti, frame.f_lineno)
            known = _frames[key] = (_define_frame(place) if place else 0, weakref.ref(code))
        if known[0]:
            frames.append(known[0])
        frame = frame.f_back


def is_python_thread(ident: int) -> bool:
    # Not current_thread(), which would register one of PyTorch's threads as a side effect.
    thread = threading._active.get(ident)  # type: ignore[attr-defined]
    return thread is not None and not isinstance(thread, threading._DummyThread)


def _backward_caller() -> FrameType | None:
    """Where a Python thread entered the autograd engine. The main thread is asked first."""
    main = threading.main_thread().ident
    for ident, top in sorted(sys._current_frames().items(), key=lambda item: item[0] != main):
        if is_python_thread(ident):
            for frame in callers(top):
                if frame.f_code.co_name == _BACKWARD:
                    return frame
    return None


@functools.lru_cache(CACHE_SIZE)
def _define_stack(frames: tuple[Ref, ...]) -> Ref:
    return library.define_stack(*library.refs(frames)) if frames else 0


def _define_frame(place: Place) -> Ref:
    fields = (library.utf8(field) if isinstance(field, str) else field for field in place)
    ref: Ref = library.define_frame(*fields)
    return ref


def _place(code: CodeType, instruction: int, line: int | None) -> Place | None:
    """None for ranktape's own code."""
    file = _absolute(code.co_filename)
    if file.startswith(_OWN_FOLDER):
        return None
    function = getattr(code, "co_qualname", code.co_name)
    line = max(line or 0, 0)
    if not _is_user_file(file):
        return Place(file, line, function, is_user=False)
    source = linecache.getline(file, line).rstrip("\n")
    return Place(file, line, function, True, source, *_columns(code, instruction, line, source))


@functools.lru_cache(CACHE_SIZE)
def _absolute(file: str) -> str:
    try:
        return file if file.startswith("<") else os.path.abspath(file)
    except OSError:  # the working folder is gone
        return file


def _columns(code: CodeType, instruction: int, line: int, source: str) -> tuple[int, int]:
    if sys.version_info < (3, 11) or instruction < 0:
        return 0, 0
    positions = itertools.islice(code.co_positions(), instruction // 2, None)
    first_line, last_line, begin, end = next(positions, (None,) * 4)
    length = len(library.utf8(source))
    if first_line != line or begin is None or end is None or begin >= length:
        return 0, 0
    return begin, min(end, length) if last_line == line else length


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), os.path.dirname(torch.__file__)]
    folders += [sysconfig.get_path("scripts"), os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")]
    return tuple(os.path.abspath(folder) + os.sep for folder in folders if folder)


def _is_user_file(file: str) -> bool:
    if file.startswith(("<", *_installed_folders())):
        return False
    return not any(
        part in ("site-packages", "dist-packages") or part.startswith("torchinductor_")
        for part in file.split(os.sep)[:-1]
    )
