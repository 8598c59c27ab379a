"""Builds dist/ranktape-*.whl, for `./dev wheel`.

It is the wheel of `pip install .`, with the shared libraries that a manylinux system lacks and the
licences of all that it then holds. Those come from Debian's package database.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV_BIN = Path(sys.executable).parent
COMMON_LICENSES = Path("/usr/share/common-licenses")

# NOTICE lists the same.
PACKAGES = [
    *("libcli11-dev", "nlohmann-json3-dev", "libxxhash-dev", "libhwy-dev", "libzstd-dev"),
    *("zlib1g-dev", "libgcc-s1", "libfmt-dev", "libsimdjson-dev", "libdw-dev", "libelf-dev"),
    *("liblzma5", "libbz2-1.0"),
]


def write_notices(folder: Path) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("wheel: the licences are taken from Debian or Ubuntu; elsewhere, run pip wheel .")
    folder.mkdir()
    line = "${Package}: apt-get source ${source:Package}=${source:Version}\n"
    system = re.search(r'PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text())[1]
    (folder / "SOURCES").write_text(
        f"These packages of {system} went into this wheel. Each command fetches a source.\n\n"
        + subprocess.check_output(["dpkg-query", "-W", "-f", line, *PACKAGES], text=True)
    )
    cited = {"LGPL-3", "GPL-3"}
    for package in PACKAGES:
        text = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.copyright").write_text(text)
        cited |= set(re.findall(r"common-licenses/([\w.-]*\w)", text))
    for name in cited & set(os.listdir(COMMON_LICENSES)):
        shutil.copyfile(COMMON_LICENSES / name, folder / name)


def main() -> None:
    # The compiler by the name that CMake gives it in build/default, since ccache goes by that.
    environment = {"CXX": "c++", **os.environ, "PATH": f"{VENV_BIN}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_notices(scratch / "notices")
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-build-isolation"]
        build += [f"--config-settings=cmake.define.RANKTAPE_NOTICES={scratch / 'notices'}"]
        subprocess.run([*build, "-w", scratch, ROOT], env=environment, check=True)
        (plain,) = scratch.glob("*.whl")
        repair = [VENV_BIN / "auditwheel", "repair", "-w", scratch / "repaired", plain]
        subprocess.run(repair, env=environment, check=True)
        (wheel,) = (scratch / "repaired").iterdir()
        (ROOT / "dist").mkdir(exist_ok=True)
        for older in (ROOT / "dist").glob("ranktape-*.whl"):
            older.unlink()
        print(shutil.move(wheel, ROOT / "dist"))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"wheel: {error}")
