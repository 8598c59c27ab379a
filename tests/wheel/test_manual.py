"""The README's and the tutorial's commands, run as they are written.

A `sh` block holds commands. A `console` block holds commands after "$ ", each with lines that its
output must have in that order; "..." stands for any text. A command that is meant to fail ends in
"# exits with N".
"""

import re
import shutil

import pytest

# The fixtures stand for these, and the last test holds them against the build.
INSTALLING = ("sudo apt-get install ", "python3 -m venv ", "pip install ", "./dev ")


def steps_of(page):
    """Each command, with the lines that it must print."""
    steps = []
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", page, re.M | re.S):
        for line in block.replace("\\\n", "").splitlines():
            if kind == "sh" or line.startswith("$ "):
                steps.append((line.removeprefix("$ "), []))
            elif line.strip():
                steps[-1][1].append(line)
    return steps


def follow(page, shell, folder):
    steps = [step for step in steps_of(page) if not step[0].startswith(INSTALLING)]
    assert any(lines for _, lines in steps)
    for command, lines in steps:
        status = re.search(r"# exits with (\d+)$", command)
        # doctor may have C++ to build.
        run = shell(f"exec 2>&1; {command}", cwd=folder, timeout=900)
        assert (run.status, run.survivors) == (int(status[1]) if status else 0, []), str(run)
        printed = iter(run.stdout.splitlines())
        for line in lines:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in printed), f"no {line!r}: {run}"


@pytest.fixture
def folder(root, tmp_path):
    shutil.copytree(root / "examples", tmp_path / "examples")
    return tmp_path


def test_the_readme(shell, root, folder):
    page = (root / "README.md").read_text()
    shutil.copy(folder / "examples/uneven_batches/fixed.py", folder / "train.py")
    follow(page, shell, folder)

    table = re.findall(r"^\| `(ranktape .*?)` \|", page, re.M)
    assert table
    for command in table:
        gpus = "ranktape sim --gpus 4 --no-check -- " if "--on gpu" in command else ""
        before = set(folder.iterdir())
        run = shell(gpus + command, cwd=folder)
        assert run.status in (0, 1), str(run)  # the trace has a fault
        assert run.stdout or set(folder.iterdir()) > before, str(run)


def test_the_tutorial(shell, root, folder):
    follow((root / "docs/tutorial.md").read_text(), shell, folder)


def test_the_readme_installs_what_the_build_asks_for(root):
    commands = [command for command, _ in steps_of((root / "README.md").read_text())]
    (apt,) = [command for command in commands if command.startswith(INSTALLING[0])]
    needs = (root / "cmake/Dependencies.cmake").read_text()
    packages = re.findall(r"^ranktape_needs\(\w+ (\S+)\)", needs, re.M)
    assert "libfmt-dev" in packages
    assert set(packages) <= set(apt.split())
