"""Makes the checkout's Python package and its pytest plugin part of the running environment.

`pip install --editable` would do that too, but only by building everything a second time.
"""

import shutil
import sys
import sysconfig
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
INSTALLER = "ranktape-dev\n"


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    site = Path(sysconfig.get_path("purelib"))
    info = f"{name}-{version}.dist-info"
    for other in site.glob(f"{name}-*.dist-info"):
        installer = other / "INSTALLER"
        if not installer.exists() or installer.read_text() != INSTALLER:
            print(f"dev: {other} is another install, and stays in use", file=sys.stderr)
            return
        if other.name != info:
            shutil.rmtree(other)

    entry_points = "".join(
        f"[{group}]\n" + "".join(f"{key} = {target}\n" for key, target in entries.items())
        for group, entries in project["entry-points"].items()
    )
    files = {
        f"{name}.pth": f"{ROOT / 'python'}\n",
        f"{info}/INSTALLER": INSTALLER,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/entry_points.txt": entry_points,
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    (site / info).mkdir(exist_ok=True)
    for path, text in files.items():
        if not (site / path).exists() or (site / path).read_text() != text:
            (site / path).write_text(text)


if __name__ == "__main__":
    main()
