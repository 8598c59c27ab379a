"""What the wheel holds and needs, and what works before PyTorch is there."""

import re
import signal
import sys
import zipfile
from pathlib import Path

# What every manylinux system has.
SYSTEM = r"ld-linux-x86-64|libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|libz"


def test_the_wheel_needs_only_a_manylinux_system(run, wheel):
    said = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel, expect=0).stdout.split())
    (tag,) = re.findall(r'is consistent with the following platform tag: "(.*?)"', said)
    assert tag.startswith("manylinux_")
    assert tag in wheel.name


def test_the_wheel_has_the_whole_package_and_the_licences(root, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    files = (root / "python").glob("ranktape/**/*.*")
    sources = {str(file.relative_to(root / "python")) for file in files if file.suffix != ".pyc"}
    assert sources - names == set()
    assert "ranktape/_built/include/ranktape/twin.hpp" in names
    licences = {name.split("/licenses/")[1] for name in names if "/licenses/" in name}
    assert {"LICENSE", "NOTICE", "third-party/SOURCES", "third-party/LGPL-3"} <= licences
    carried = re.findall(r"^ranktape\.libs/lib(\w+)-", "\n".join(names), re.M)
    assert {"dw", "elf"} <= set(carried), "the LGPL wants them replaceable"
    assert [name for name in carried if name not in (root / "NOTICE").read_text()] == []


def test_nothing_else_is_installed(venv):
    installed = venv.glob("lib/python*/site-packages/*.dist-info")
    assert [info.name.split("-")[0] for info in installed] == ["ranktape"]


def test_check_loads_neither_cuda_nor_a_library_of_the_builder(bare_shell, venv, root, wheel):
    (command,) = venv.glob("lib/python*/site-packages/ranktape/_built/bin/ranktape")
    trace = root / "tests/fixtures/format-1/rank0-validation"
    environment = {"COMMAND": command, "TRACE": trace}
    run = bare_shell('LD_DEBUG=files "$COMMAND" check "$TRACE"', env=environment, expect=1)
    assert run.stdout.startswith("error[collective-mismatch]")
    loaded = [Path(path) for path in re.findall(r"calling init: (.*)", run.stderr)]
    foreign = [path.name.split(".")[0] for path in loaded if not path.is_relative_to(venv)]
    assert "libc" in foreign
    assert [name for name in foreign if not re.fullmatch(SYSTEM, name)] == []


def test_the_python_api_finds_its_own_command(bare_shell, root):
    code = "import ranktape, sys; print(ranktape.check(sys.argv[1]).findings[0].code)"
    environment = {"CODE": code, "TRACE": root / "tests/fixtures/format-1/rank0-validation"}
    line = 'PATH= "$(command -v python)" -c "$CODE" "$TRACE"'
    assert bare_shell(line, env=environment, expect=0).stdout == "collective-mismatch\n"


def test_doctor_asks_for_pytorch(bare_shell):
    assert "why: this Python has no PyTorch" in bare_shell("ranktape doctor", expect=0).stdout


def test_a_job_inherits_nothing_from_the_commands_python(bare_shell):
    job = "sh -c 'echo ${LC_CTYPE-unset}; grep SigIgn /proc/self/status'"
    plain = dict.fromkeys(["LANG", "LC_ALL", "LC_CTYPE"])
    said = bare_shell(f"ranktape record --no-check -- {job}", env=plain, expect=0).stdout.split()
    assert said[0] == "unset"
    assert not int(said[2], 16) & 1 << signal.SIGPIPE - 1
