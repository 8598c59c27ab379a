"""Process groups: who joins them, and the gloo communicators behind them."""

import collections
import contextlib
import inspect
import os
import sys
import threading
import urllib.parse
import weakref
from collections.abc import Iterator, Sequence
from ctypes import c_int32
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.distributed import ProcessGroup, distributed_c10d

from . import hot, library, process, rendezvous, stacks, steps, works
from .hooks import Function, guarded, replace

c10d: Any = distributed_c10d  # much of what is needed here is private


@dataclass(eq=False)
class Group:
    name: str
    members: tuple[int, ...]  # global ranks
    rank: int  # within the group
    backends: dict[str, str]  # by device type
    meeting_place: int = rendezvous.UNKNOWN
    number: int = 0  # 0 if it is not on the tape
    comm: int = 0  # gloo's communicator
    has_ended: bool = False  # gloo's communicator
    is_closed: bool = False
    collective_count: int = 0
    reduction_count: int = 0  # the collectives inside backward passes

    @property
    def identity(self) -> tuple[object, ...]:
        """The same on every member."""
        return self.meeting_place, self.name, self.members

    @property
    def is_fake(self) -> bool:
        return set(self.backends.values()) == {"fake"}

    @property
    def needs_comm(self) -> bool:
        return bool(self.number) and not self.comm and "gloo" in self.backends.values()

    @property
    def is_gloo_only(self) -> bool:
        return set(self.backends.values()) == {"gloo"}


class _State(threading.local):
    at_rendezvous: Group | None = None  # the default group, before PyTorch builds it
    being_built: Group | None = None


_groups: "weakref.WeakKeyDictionary[ProcessGroup, Group]" = weakref.WeakKeyDictionary()
_comms_made: collections.Counter[tuple[object, ...]] = collections.Counter()
_identities_written: list[tuple[int, int, int]] = []  # rank, world size, rendezvous
_this_thread = _State()


def install() -> None:
    replace(c10d, "rendezvous", _hook_rendezvous)
    replace(c10d, "_new_process_group_helper", _hook_new_group)
    replace(ProcessGroup, "split_group", _hook_split)
    replace(ProcessGroup, "shutdown", _hook_shutdown)
    replace(ProcessGroup, "abort", _hook_abort)
    if torch.distributed.is_gloo_available():
        replace(c10d.ProcessGroupGloo, "__init__", _hook_gloo_constructor)
    os.register_at_fork(after_in_child=_forget_parent)


def _forget_parent() -> None:
    _groups.clear()
    _comms_made.clear()
    _identities_written.clear()


def group_of(process_group: ProcessGroup) -> Group:
    group = _groups.get(process_group)
    if group is None:
        group = _groups[process_group] = _adopt(process_group)
    return group


def meeting_place() -> int | None:
    """Where the default group met. None if this process has joined no group."""
    return _identities_written[-1][-1] if _identities_written else None


def _adopt(process_group: ProcessGroup) -> Group:
    """A group that was made in some other way, such as by shrink_group, joins at its first use."""
    world = c10d._world
    ranks = world.pg_group_ranks.get(process_group)
    if ranks is None or process_group not in world.pg_backend_config:
        backend = process_group.name().lower()
        backends = collections.defaultdict(lambda: backend, cpu=backend)
        return Group("", tuple(range(process_group.size())), process_group.rank(), backends)
    members = sorted(ranks, key=ranks.__getitem__)
    name, backend = process_group.group_name, world.pg_backend_config[process_group]
    group = _join(name, process_group.group_desc, backend, members, process_group.rank())
    _note_made(group)
    return group


def _join(
    name: str,
    description: str | None,
    backend: str,
    members: Sequence[int],
    rank: int,
    meeting_place: int | None = None,  # given for the default group
) -> Group:
    config = c10d.BackendConfig(backend)
    backends = {device: str(each) for device, each in config.get_device_backend_map().items()}
    group = Group(name, tuple(members), rank, backends)
    if group.is_fake:
        return group
    if meeting_place is not None:
        _write_identity(rank, len(members), meeting_place)
    elif not _identities_written:
        _write_identity(members[rank], c10d.get_world_size(), rendezvous.UNKNOWN)
    group.meeting_place = _identities_written[-1][-1]
    process.introduce()
    group.number = library.group_join(
        library.utf8(name),
        library.utf8(description or ""),
        library.utf8(str(config) if backend == "undefined" else str(backend)),
        *library.array(c_int32, members),
        name.isdigit() and len(name) < 20,  # the other names are SHA-1 hashes
        stacks.current_stack(),
    )
    return group


def _write_identity(rank: int, world_size: int, meeting_place: int) -> None:
    _identities_written.append((rank, world_size, meeting_place))
    library.identity(rank, world_size, meeting_place)


# ---- Gloo's communicators ----


@guarded
def _begin_comm(group: Group | None) -> Group | None:
    if group is None or not group.needs_comm:
        return None
    key = rendezvous.key_of(group.identity, _comms_made[group.identity])
    group.comm = library.gloo_create(key, len(group.members), group.rank, stacks.current_stack())
    _note_changed()
    return group


def _note_changed() -> None:
    """A group is no longer what earlier operations took it for."""
    if hot.piece:
        hot.piece.forget_plans()


@guarded
def _finish_comm(group: Group | None, raised: bool) -> None:
    if group is not None:
        library.call_return(raised)
        if not raised:  # a rank that tries again must meet those that try for the first time
            _comms_made[group.identity] += 1


class _MakingComm:
    """Not a generator, which would put contextlib's frames on the stack."""

    def __init__(self, group: Group | None) -> None:
        self._group = group

    def __enter__(self) -> None:
        self._group = _begin_comm(self._group)

    def __exit__(self, error_type: object, *_: object) -> None:
        _finish_comm(self._group, raised=error_type is not None)


def _note_made(group: Group) -> None:
    """For a communicator whose making could not be told apart from NCCL's."""
    _finish_comm(_begin_comm(group), raised=False)


def _hook_gloo_constructor(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        with _MakingComm(_this_thread.being_built):
            original(self, *args, **kwargs)

    return __init__


# ---- Making groups ----


def _hook_rendezvous(original: Function) -> Function:
    def meet(*args: Any, **kwargs: Any) -> Any:
        steps = original(*args, **kwargs)  # a generator, which has not waited yet
        _this_thread.at_rendezvous = _join_at_rendezvous(sys._getframe(1))
        return steps

    return meet


@guarded
def _join_at_rendezvous(caller: FrameType) -> Group | None:
    """Ranks first wait for each other at the store, before PyTorch has worked out who they are."""
    if caller.f_code.co_name != "init_process_group":
        return None
    given = caller.f_locals
    query = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(given["init_method"]).query))

    def setting(name: str) -> int:
        if given[name] != -1:
            return int(given[name])
        text = query.get(name, os.environ.get(name.upper(), ""))
        return int(text) if text.isdecimal() else -1

    rank, size = setting("rank"), setting("world_size")
    if not 0 <= rank < size:
        return None
    place = rendezvous.of_url(given["init_method"])
    return _join(given["group_name"], "default_pg", given["backend"], range(size), rank, place)


def _hook_new_group(original: Function) -> Function:
    def new_process_group_helper(*args: Any, **kwargs: Any) -> Any:
        group = _this_thread.being_built = _join_new_group(original, args, kwargs)
        try:
            made = original(*args, **kwargs)
        finally:
            _this_thread.being_built = None
        _remember(made[0], group)
        return made

    return new_process_group_helper


@guarded
def _join_new_group(helper: Function, args: Any, kwargs: Any) -> Group | None:
    given = inspect.signature(helper).bind(*args, **kwargs).arguments
    name, rank, size = given["group_name"], given["group_rank"], given["group_size"]
    members, tag = given["global_ranks_in_group"], given.get("pg_tag")
    early, _this_thread.at_rendezvous = _this_thread.at_rendezvous, None
    if rank is None or not 0 <= rank < size:  # not a member, or MPI, which assigns ranks later
        return None
    if tag and c10d._find_pg_by_ranks_and_tag(tag, members):  # it will be reused
        return None
    if early and (early.name, early.rank, len(early.members)) == (name, rank, size):
        return early
    description, backend = given.get("group_desc"), given["backend"]
    if members:
        return _join(name, description, backend, members, rank)
    return _join(name, description, backend, range(size), rank, rendezvous.of_store(given["store"]))


@guarded
def _remember(process_group: Any, group: Group | None) -> None:
    if group is not None and isinstance(process_group, ProcessGroup):
        _groups[process_group] = group
        _note_changed()
        _note_made(group)


def _hook_split(original: Function) -> Function:
    # Hooks of virtual methods keep the method's name and `self`: that is how pybind11 tells them
    # from the overrides of a Python subclass.
    def split_group(self: ProcessGroup, *args: Any, **kwargs: Any) -> Any:
        group = _join_split(self, args, kwargs)
        with _MakingComm(group if group and group.is_gloo_only else None):
            made = original(self, *args, **kwargs)
        _remember(made, group)
        return made

    return split_group


@guarded
def _join_split(process_group: ProcessGroup, args: Any, kwargs: Any) -> Group | None:
    parent = group_of(process_group)
    name = kwargs.get("group_name")
    if not (args and name and parent.number) or parent.rank not in args[0]:
        return None
    ranks = list(args[0])
    if not all(rank in range(len(parent.members)) for rank in ranks):  # PyTorch will refuse
        return None
    devices = [device.type for device in kwargs.get("device_types") or ()] or parent.backends
    backend = ",".join(f"{device}:{parent.backends[device]}" for device in devices)
    members = [parent.members[rank] for rank in ranks]
    return _join(name, kwargs.get("group_desc"), backend, members, ranks.index(parent.rank))


# ---- Ending groups ----


def _hook_shutdown(original: Function) -> Function:
    def shutdown(self: ProcessGroup) -> Any:
        with _ending(self, is_abort=False):
            return original(self)

    return shutdown


def _hook_abort(original: Function) -> Function:
    def abort(self: ProcessGroup) -> Any:
        with _ending(self, is_abort=True):
            return original(self)

    return abort


@contextlib.contextmanager
def _ending(process_group: ProcessGroup, is_abort: bool) -> Iterator[None]:
    needs_return = _begin_ending(process_group, is_abort)
    raised = True
    try:
        yield
        raised = False
    finally:
        if needs_return:
            library.call_return(raised)


@guarded
def _begin_ending(process_group: ProcessGroup, is_abort: bool) -> bool:
    group = _groups.get(process_group)
    if group is not None and not group.is_closed:
        if not is_abort:
            steps.finish_models(group)
        group.is_closed = True
    if group is None or not group.comm or group.has_ended:
        return False
    group.has_ended = True
    works.poll_all()
    library.gloo_destroy(group.comm, is_abort)
    if not group.is_gloo_only:  # NCCL's own calls follow, and calls do not nest
        library.call_return(False)
    return group.is_gloo_only
