"""Drives headless Chromium through its DevTools protocol, over a pipe and with no network."""

import base64
import json
import os
import select
import shutil
import signal
from pathlib import Path

TIMEOUT_SECONDS = 120
KEY_CODES = {"Tab": 9, "Enter": 13}  # of the keys on which the browser itself acts


def find_chromium():
    names = ("chromium-headless-shell", "chromium", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


class Browser:
    def __init__(self, folder):
        commands, self._commands = os.pipe()
        self._answers, answers = os.pipe()
        self._log = Path(folder) / "chromium.log"
        flags = [
            *("--headless", "--remote-debugging-pipe", f"--user-data-dir={folder}"),
            *("--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),  # for containers
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        ]
        files = [
            (os.POSIX_SPAWN_OPEN, 2, self._log, os.O_WRONLY | os.O_CREAT, 0o600),
            # By way of high numbers, since the pipes may themselves be 3 or 4.
            (os.POSIX_SPAWN_DUP2, commands, 203),
            (os.POSIX_SPAWN_DUP2, answers, 204),
            (os.POSIX_SPAWN_DUP2, 203, 3),
            (os.POSIX_SPAWN_DUP2, 204, 4),
        ]
        program = find_chromium()
        self._pid = os.posix_spawn(
            program, [program, *flags], os.environ, file_actions=files, setsid=True
        )
        os.close(commands)
        os.close(answers)
        self._unread, self._count, self._session, self.events = b"", 0, {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._commands)
        os.close(self._answers)

    def _receive(self):
        while b"\0" not in self._unread:
            is_ready = select.select([self._answers], [], [], TIMEOUT_SECONDS)[0]
            chunk = os.read(self._answers, 1 << 20) if is_ready else b""
            assert chunk, f"Chromium does not answer:\n{self._log.read_text()}"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(message)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(request).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _params_of(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, theme="light", width=1280, height=900, runs_scripts=True):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": theme}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.call("Emulation.setScriptExecutionDisabled", value=not runs_scripts)
        self.events.clear()
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self._params_of("Page.loadEventFired"):
            self._receive()

    def complaints(self):
        """Exceptions, and what the policy blocked, since the page was opened."""
        self.evaluate("0")
        return self._params_of("Runtime.exceptionThrown") + self._params_of("Log.entryAdded")

    def requests(self):
        return [each["request"]["url"] for each in self._params_of("Network.requestWillBeSent")]

    def evaluate(self, code):
        answer = self.call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, code):
        """The value of `code` for each `node` that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map((node) => {code})")

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def click(self, selector, across=0.5):
        """With the mouse, so whatever covers the first match gets the click instead."""
        box = self.evaluate(
            f"{{const node = document.querySelector({json.dumps(selector)});"
            "node.scrollIntoViewIfNeeded(); node.getBoundingClientRect().toJSON()}"
        )
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        for phase in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=phase, button="left", clickCount=1, **place)

    def press(self, *keys):
        for key in keys:
            text = key if len(key) == 1 else "\r" * (key == "Enter")
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
