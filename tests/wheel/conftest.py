"""An installed ranktape, as a user has it. `./dev test-wheel` builds the wheel and runs these.

RANKTAPE_INSTALL names something else for pip to install.
"""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def wheel(root):
    (path,) = (root / "dist").glob("ranktape-*.whl")
    return path


@pytest.fixture(scope="session")
def venv(request, run, tmp_path_factory):
    """A new environment that holds ranktape alone."""
    folder = tmp_path_factory.mktemp("user") / "my venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder, expect=0)
    chosen = os.environ.get("RANKTAPE_INSTALL")
    source = [chosen] if chosen else ["--no-index", request.getfixturevalue("wheel")]
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", *source, expect=0, timeout=3600)
    return folder


def shell_of(run, venv):
    environment = {
        "PATH": f"{venv}/bin:/usr/bin:/bin",
        **dict.fromkeys(["PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "RANKTAPE_COMMAND"]),
        # torchrun's, to stay on loopback and off its fixed port.
        "PET_STANDALONE": 1,
        "PET_LOCAL_ADDR": "127.0.0.1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    return lambda line, env=None, **options: run(
        "bash", "-c", line, env={**environment, **(env or {})}, **options
    )


@pytest.fixture(scope="session")
def bare_shell(run, venv):
    """bare_shell(LINE, ...): `run` for a line of bash, with that environment active."""
    return shell_of(run, venv)


@pytest.fixture(scope="session")
def shell(run, venv, tmp_path_factory):
    """Likewise in a copy with PyTorch and pytest, which are linked to spare their 6 GB."""
    copy = tmp_path_factory.mktemp("user") / "my venv"
    run("cp", "-a", venv, copy, expect=0)
    command = copy / "bin/ranktape"
    command.write_text(command.read_text().replace(str(venv), str(copy)))
    (site,) = copy.glob("lib/python*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith("ranktape") and not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    for name, module in {"torchrun": "torch.distributed.run", "pytest": "pytest"}.items():
        python = shlex.quote(str(copy / "bin/python"))
        (copy / "bin" / name).write_text(f'#!/bin/sh\nexec {python} -m {module} "$@"\n')
        (copy / "bin" / name).chmod(0o755)
    return shell_of(run, copy)
