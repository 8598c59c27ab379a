"""What a page of 1,024 ranks and a million calls costs to write, beside `check`, and to use.

usage: PYTHONPATH=tests page_speed.py RANKTAPE
"""

import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from browser import Browser, find_chromium
from dump_speed import measure

RANKS = 1024
CALLS = 1000
KEYS = 10 * ["PageUp", "ArrowDown", "ArrowLeft", "f"]


def unfold(page: Path) -> None:
    """Makes it the largest page there is: a lane for each rank, with all of its calls."""
    text = page.read_text()
    written = re.search(r'id="data">(.*?)</script>', text)[1]
    data = json.loads(written)
    grid = data["jobs"][0]["grid"]
    lane = grid["lanes"][0]
    kinds = itertools.islice(itertools.cycle(lane["cells"][:-4:4]), CALLS)
    cells = [field for at, kind in enumerate(kinds) for field in (kind, min(at, 1), 1, 250)]
    grid["lanes"] = [
        {**lane, "cells": cells, "runs": [[rank, rank]], "size": 1, "members": lane["members"][:1]}
        for rank in range(RANKS)
    ]
    grid.update(columns=CALLS, first=0, last=CALLS - 1, focus={"lane": 0, "column": CALLS - 1})
    unfolded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    page.write_text(text.replace(written, unfolded))


def time_in_browser(browser: Browser, page: Path) -> str:
    def busy_seconds() -> float:
        browser.evaluate("new Promise(requestAnimationFrame)")
        metrics = browser.call("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    browser.call("Performance.enable")
    browser.open(page)
    opening = busy_seconds()
    browser.click("#chosen")
    presses = []
    for key in KEYS:
        before = busy_seconds()
        browser.press(key)
        presses.append(busy_seconds() - before)
    lanes = browser.each(".lanes", "node.ariaRowCount")[0]
    return (
        f"{page.stat().st_size / 1e6:.1f} MB, {lanes} lanes, {opening:.2f} s to open, "
        f"{1e3 * statistics.median(presses):.0f} ms a key"
    )


def main() -> None:
    ranktape = Path(sys.argv[1])
    if not find_chromium():
        print("skipped: there is no Chromium; on Debian, ./dev test installs it")
        return
    print(f"A page of {RANKS:,} ranks x {CALLS:,} calls, in CPU time:")
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder, "trace"), Path(folder, "report.html")
        size = ["--ranks", str(RANKS), "--calls", str(CALLS)]
        subprocess.run([ranktape, "generate", *size, "-o", trace], check=True, capture_output=True)
        check = measure([ranktape, "check", trace], "summary:")
        report = measure([ranktape, "report", trace, "-o", page], "wrote")
        for command, (seconds, mebibytes) in (("check", check), ("report", report)):
            print(f"ranktape {command:<7} {seconds:5.2f} s, {mebibytes:5.0f} MiB")
        for name in ("as written", "unfolded"):
            if name == "unfolded":
                unfold(page)
            with Browser(tempfile.mkdtemp(dir=folder)) as browser:  # its clock starts at 0
                print(f"{name:<11}", time_in_browser(browser, page))


if __name__ == "__main__":
    main()
