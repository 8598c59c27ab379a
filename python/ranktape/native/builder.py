"""Builds a piece, in this process's time or in the background."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from . import cache
from .recipe import PIECES, Recipe, Unavailable

_STEP_SECONDS_MAX = 1800
_RETRY_SECONDS = 24 * 3600  # after a failure, whose cause may pass, as a full disk does


def build(recipe: Recipe) -> Path:
    """Waits for a build that is under way."""
    recipe.command()
    claimed = cache.claim(recipe, wait=True)
    assert claimed is not None
    folder, lock = claimed
    try:
        return cache.find(recipe) or _build_locked(recipe, folder, lock)
    finally:
        os.close(lock)


def start(recipe: Recipe) -> None:
    """Returns at once. Of the processes that call it together, one starts a build."""
    recipe.command()
    claimed = cache.claim(recipe, wait=False)
    if claimed is None:
        return
    folder, lock = claimed
    try:
        log = _log_of(recipe, folder)
        if log.exists() and time.time() - log.stat().st_mtime < _RETRY_SECONDS:
            raise _failure(log)
        # The shell leaves at once, so the job has no child that it does not know of.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *_python("_in_background", recipe, folder, lock)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=_environment(),
            pass_fds=[lock],
            check=False,
        )
    finally:
        os.close(lock)


def _in_background(name: str, folder: str, lock: str) -> None:
    os.nice(19)
    with contextlib.suppress(OSError):  # where memory runs out, the kernel ends this first
        Path("/proc/self/oom_score_adj").write_text("1000")
    recipe = Recipe(name)
    if not cache.find(recipe):
        _build_locked(recipe, Path(folder), int(lock))


def _try_loading(name: str, library: str) -> None:
    import torch  # noqa: F401

    Recipe(name).load(Path(library))


def _build_locked(recipe: Recipe, folder: Path, lock: int) -> Path:
    library, work = folder / f"{recipe.stem}.so", folder / f"{recipe.stem}.work"
    log = _log_of(recipe, folder)
    shutil.rmtree(work, ignore_errors=True)  # what a killed build left
    work.mkdir(0o700)
    try:
        draft = work / library.name
        _run([*recipe.command(), "-o", str(draft)], work, lock, log)
        # A library that cannot be loaded may crash whoever tries, and that must not be a job.
        _run(_python("_try_loading", recipe, draft), work, lock, log)
        draft.chmod(0o755)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(library)
        log.unlink(missing_ok=True)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return library


def _run(command: list[str], work: Path, lock: int, log: Path) -> None:
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=work,
            env={**_environment(), "TMPDIR": str(work)},
            pass_fds=[lock],
            timeout=_STEP_SECONDS_MAX,
            check=False,
        )
        status, output = result.returncode, result.stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        status, output = 1, f"{error}\n"
    if status in (-2, -9, -15):  # as when the job ends first, which says nothing of the next try
        raise Unavailable(f"its build was ended by signal {-status}")
    if status != 0:
        log.write_text(f"{' '.join(command)}\n{output}status {status}\n", errors="replace")
        raise _failure(log)


def _log_of(recipe: Recipe, folder: Path) -> Path:
    return folder / f"{recipe.stem}.log"


def _failure(log: Path) -> Unavailable:
    return Unavailable(f"its build failed; see {log}")


def _python(function: str, recipe: Recipe, *arguments: object) -> list[str]:
    """The command that calls a function of this file in a new process."""
    if not os.path.basename(sys.executable or "").startswith("python"):
        raise Unavailable(f"{sys.executable!r} is no Python to build it with")
    # This ranktape, but none of its neighbours, which may include another PyTorch.
    code = f"import sys; sys.path[:0] = [{str(PIECES.parent.parent)!r}]; import ranktape; "
    code += f"del sys.path[0]; from {__name__} import {function}; {function}(*sys.argv[1:])"
    return [sys.executable, "-c", code, recipe.name, *map(str, arguments)]


def _environment() -> dict[str, str]:
    """Finds this PyTorch, and is no part of the recorded job."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name != "LD_PRELOAD" and not name.startswith("RANKTAPE_")
    }
    kept["RANKTAPE_BUILDS_PIECE"] = "1"  # so that the launcher does not end it with the job
    return {**kept, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path[1:]))}
