"""Finds the `ranktape` command and runs it."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..__main__ import IN_WHEEL

StrPath = str | os.PathLike[str]

_VERDICT_STATUSES = (0, 1, 3)
# For the launcher to take its last stacks, end the job and check the trace.
_STOP_PATIENCE_SECONDS = 60


class CommandError(RuntimeError):
    """The command is missing, or could not use its arguments or its input."""


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: str
    stderr: str
    timed_out: bool

    def as_error(self) -> CommandError:
        return CommandError(self.stderr.strip() or f"ranktape ended with status {self.status}")


def find_command() -> str:
    if chosen := os.environ.get("RANKTAPE_COMMAND"):
        if found := shutil.which(chosen):
            return os.path.abspath(found)
        raise CommandError(f"RANKTAPE_COMMAND is {chosen!r}, which is no program")
    if os.access(IN_WHEEL, os.X_OK):
        return IN_WHEEL
    # CMake installs this package as PREFIX/lib/ranktape/python/ranktape.
    beside = os.path.normpath(os.path.join(os.path.dirname(__file__), "../../../../../bin"))
    is_in_prefix = Path(__file__).match("lib/ranktape/python/ranktape/api/*")
    own_folder = beside if is_in_prefix else sysconfig.get_path("scripts")
    if found := shutil.which("ranktape", path=own_folder) or shutil.which("ranktape"):
        return os.path.abspath(found)
    raise CommandError(
        f"the ranktape command is neither in {own_folder} nor on PATH; "
        "install it, or name it in RANKTAPE_COMMAND"
    )


def options(**values: object) -> list[str]:
    """`hang_after=2` becomes --hang-after=2, and True a flag. None and False are left out."""
    words = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value == "":
            words += [flag, ""]  # after a bare =, the command would take the next word
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words


def path_word(path: StrPath) -> str:
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def run(
    words: Sequence[str],
    *,
    timeout: float | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> Ended:
    """However this returns or raises, the command and its job have been told to end."""
    # Files, since a process that the job left behind would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            [find_command(), *words],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        timed_out = False
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            timed_out = True
        finally:
            _stop(process)
        stdout.seek(0)
        stderr.seek(0)
        texts = [file.read().decode(errors="replace") for file in (stdout, stderr)]
    return Ended(process.returncode, texts[0], texts[1], timed_out)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_STOP_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def answer(*words: str) -> str:
    """What a command that gives a verdict prints."""
    ended = run(words)
    if ended.status not in _VERDICT_STATUSES:
        raise ended.as_error()
    return ended.stdout
