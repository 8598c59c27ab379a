"""Fixtures of the end-to-end tests.

All have session scope, so a module-scoped fixture can run one job for many tests:

    @pytest.fixture(scope="module")
    def trace(ranktape, torchrun, programs):
        job = torchrun(2, programs / "train.py")
        run = ranktape("sim", "--gpus", 2, "-o", "trace", "--", *job, expect=0)
        return run.folder / "trace"

RANKTAPE_BUILD names the build folder, and RANKTAPE_TEST_PYTHON the Python that jobs run on.
"""

import contextlib
import glob
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 180
JOB_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Result:
    command: list[str]
    status: int  # minus the signal, if one ended the command
    stdout: str
    stderr: str
    folder: Path  # where it ran
    survivors: list[int]  # the processes that outlived it; they have been killed since

    def __str__(self):
        return (
            f"{shlex.join(self.command)}\nin {self.folder}: status {self.status}\n"
            f"--- stdout\n{self.stdout}--- stderr\n{self.stderr}"
        )


class Process:
    """A running command. Leaving its `with` block kills all that it started."""

    def __init__(self, command, folder, env):
        self.command = [str(word) for word in command]
        self.folder = Path(folder)
        # torchrun's workers leave the process group, so they are known by an inherited mark.
        self._mark = f"STARTED_BY_TEST_{uuid.uuid4().hex}"
        merged = {**os.environ, **JOB_ENVIRONMENT, **env, self._mark: "1"}
        # Files, since a survivor would hold a pipe open.
        self._files = contextlib.ExitStack()
        self._stdout, self._stderr = (
            Path(self._files.enter_context(tempfile.TemporaryDirectory())) / name
            for name in ("stdout", "stderr")
        )
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._popen = subprocess.Popen(
                self.command,
                cwd=folder,
                env={name: str(value) for name, value in merged.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self._popen.pid  # also its process group

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._kill()
        self._files.close()

    @property
    def stdout(self):
        """What it has printed so far."""
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def is_running(self):
        return self._popen.poll() is None

    def family(self):
        """The ids of the command and of its descendants, as far as they still run."""
        pids = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in environ.read_bytes():
                    pids.append(int(environ.parent.name))
        return pids

    def shared_memory(self):
        """The files in /dev/shm that the family has open or mapped. Other tests have theirs."""
        inodes = set()
        for pid in self.family():
            with contextlib.suppress(OSError):
                maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
                inodes |= {int(line.split()[4]) for line in maps if " /dev/shm/" in line}
            for link in glob.glob(f"/proc/{pid}/fd/*"):
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/dev/shm/"):
                        inodes.add(os.stat(link).st_ino)
        return [Path(entry) for entry in os.scandir("/dev/shm") if entry.inode() in inodes]

    def wait(self, timeout=TIMEOUT_SECONDS):
        """Returns the Result. A timeout fails the test."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(timeout)
        has_timed_out = self.is_running()
        survivors = self.family()
        self._kill()
        result = Result(
            self.command, self._popen.returncode, self.stdout, self.stderr, self.folder, survivors
        )
        if has_timed_out:
            pytest.fail(f"still running after {timeout} s: {result}", pytrace=False)
        return result

    def _kill(self):
        if self.is_running():
            os.killpg(self.pid, signal.SIGTERM)  # lets ranktape remove its shared memory
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(10)
            self._popen.kill()
            self._popen.wait()
        while pids := self.family():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def programs():
    """The sources in tests/programs."""
    return ROOT / "tests" / "programs"


@pytest.fixture(scope="session")
def build_dir():
    """The build folder. A relative RANKTAPE_BUILD starts at the checkout."""
    return ROOT / os.environ.get("RANKTAPE_BUILD", "build/default")


def built(path):
    if not path.exists():
        pytest.fail(f"{path} is not built: run ./dev build, or set RANKTAPE_BUILD", pytrace=False)
    return path


@pytest.fixture(scope="session")
def ranktape_path(build_dir):
    return built(build_dir / "bin" / "ranktape")


@pytest.fixture(scope="session")
def program(build_dir):
    """program(NAME): the executable built from tests/programs/NAME.cpp."""
    return lambda name: built(build_dir / "tests" / "programs" / name)


@pytest.fixture(scope="session")
def job_python():
    """The Python whose PyTorch is under test. Tests never import torch themselves."""
    # Not resolved: following the link would leave the virtual environment.
    python = ROOT / os.environ.get("RANKTAPE_TEST_PYTHON", sys.executable)
    # Jobs would not wait for the pieces in C++. Where these cannot be built, their own tests fail.
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    subprocess.run([python, "-m", "ranktape.native"], env=environment, check=False)
    return python


@pytest.fixture(scope="session")
def torchrun(job_python):
    """torchrun(RANKS, SCRIPT, *ARGS): the words of a torchrun command that stays on loopback."""
    launcher = [job_python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return lambda ranks, *script: [
        str(word) for word in (*launcher, f"--nproc-per-node={ranks}", *script)
    ]


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """with start(*COMMAND, cwd=, env=) as process: a Process, for tests that send signals.

    It runs in a new folder unless `cwd` is given. `env` adds variables, and None removes one.
    """
    return lambda *command, cwd=None, env=None: Process(
        command, cwd or tmp_path_factory.mktemp("run"), env or {}
    )


@pytest.fixture(scope="session")
def run(start):
    """run(*COMMAND, expect=, timeout=, cwd=, env=): a Result, whose status must be `expect`."""

    def run_command(*command, expect=None, timeout=TIMEOUT_SECONDS, **options):
        with start(*command, **options) as process:
            result = process.wait(timeout)
        if expect is not None and result.status != expect:
            pytest.fail(f"expected status {expect}: {result}", pytrace=False)
        return result

    return run_command


@pytest.fixture(scope="session")
def ranktape(run, ranktape_path):
    """ranktape(*ARGS, ...): `run` for the ranktape command."""
    return lambda *arguments, **options: run(ranktape_path, *arguments, **options)


@pytest.fixture(scope="session")
def check(ranktape):
    """check(TRACE, *FLAGS): the report of `check --json`. The status must fit its verdict."""

    def check_trace(trace, *flags):
        result = ranktape("check", trace, "--json", *flags)
        assert result.status in (0, 1, 3), str(result)
        report = json.loads(result.stdout)
        assert result.status == {"clean": 0, "faulty": 1, "inconclusive": 3}[report["verdict"]]
        return report

    return check_trace


@pytest.fixture(scope="session")
def events(ranktape):
    """events(TRACE): one dict for each event, from `show --json`."""
    return lambda trace: [
        json.loads(line) for line in ranktape("show", trace, "--json", expect=0).stdout.splitlines()
    ]


@pytest.fixture(scope="session")
def repeated(run, ranktape_path):
    """repeated(TRACE, SCHEDULE): the report that 100 replays, each a new process, all print."""

    def repeat(trace, schedule):
        replay = [ranktape_path, "replay", trace, "--json", "--schedule", schedule]
        script = 'for n in $(seq 100); do "$@" >$n; done'
        reports = [
            path.read_text() for path in run("sh", "-c", script, "sh", *replay).folder.iterdir()
        ]
        assert reports == 100 * reports[:1]
        return json.loads(reports[0])

    return repeat


@dataclass(frozen=True)
class Jobs:
    run: Result
    report: dict
    findings: dict[str, list[dict]]  # by the job's name
    unknowns: dict[str, list[str]]


@pytest.fixture(scope="session")
def forked_jobs(ranktape, job_python, programs, check):
    """forked_jobs(SCRIPT, WRAPPER, NAMES): runs a script built on programs/forked_jobs.py."""

    def run_jobs(script, wrapper, names, **options):
        command = [job_python, programs / script, *names]
        run = ranktape(*wrapper, "--no-check", "-o", "trace", "--", *command, **options)
        report = check(run.folder / "trace")
        findings, unknowns = {}, {}
        for number, name in enumerate(names, 1):
            job = f"job {number} of the trace's {len(names)}" if len(names) > 1 else ""
            findings[name] = [each for each in report["findings"] if job in " ".join(each["notes"])]
            unknowns[name] = [each for each in report["unknowns"] if job in each]
        return Jobs(run, report, findings, unknowns)

    return run_jobs
