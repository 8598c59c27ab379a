"""Where built pieces are kept. Jobs run that code, so nobody else may be able to write there."""

import errno
import fcntl
import os
import stat
from pathlib import Path

from .recipe import Recipe, Unavailable


def _folders() -> list[Path]:
    """The user's cache, and a place for when that is read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    temporary = os.environ.get("TMPDIR") or "/tmp"
    folders = [Path(home, "ranktape", "native"), Path(temporary, f"ranktape-native-{os.geteuid()}")]
    return [folder for folder in folders if folder.is_absolute()]


def _is_private(path: Path) -> bool:
    """Root's files count too, as in a container's image."""
    try:
        status = path.lstat()  # a link looks writable by all
    except OSError:
        return False
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def find(recipe: Recipe) -> Path | None:
    for folder in _folders():
        library = folder / f"{recipe.stem}.so"
        if _is_private(folder) and _is_private(library):
            return library
    return None


def claim(recipe: Recipe, *, wait: bool) -> tuple[Path, int] | None:
    """The folder to build in, and a locked descriptor. None if another process is building.

    The lock goes with the last process that holds it, so a killed build leaves nothing to undo.
    """
    troubles = []
    for folder in _folders():
        try:
            return folder, _lock(folder, f"{recipe.stem}.lock", wait)
        except BlockingIOError:
            return None
        except OSError as error:
            troubles.append(f"{folder} ({error.strerror})")
    raise Unavailable("there is no folder to build in: " + ", ".join(troubles))


def _lock(folder: Path, name: str, wait: bool) -> int:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        raise PermissionError(errno.EPERM, "others can write to it")
    lock = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BaseException:
        os.close(lock)
        raise
    return lock
