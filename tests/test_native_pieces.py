"""Building on first use: the real package and compiler, with a PyTorch in name only."""

import fcntl
import os
import shutil
import sys
import time

import pytest

SOURCE = """
extern "C" void* PyModuleDef_Init(void*);
static void* definition[32] = {(void*)1, 0, 0, 0, 0, (void*)"%s"};
extern "C" [[gnu::visibility("default")]] void* PyInit_tiny() {
  return PyModuleDef_Init(definition);
}
"""
LOAD = "import torch; from ranktape import native; print(native.load('tiny') is not None)"


class Site:
    """A copy of the package with one piece, a stand-in for PyTorch, and a compiler that counts."""

    def __init__(self, run, root, folder):
        self.run, self.folder = run, folder
        self.cache = folder / "cache" / "ranktape" / "native"
        package = folder / "ranktape" / "native"
        (package / "tiny").mkdir(parents=True)
        for file in (root / "python" / "ranktape" / "native").glob("*.py"):
            shutil.copy(file, package)
        (package.parent / "__init__.py").touch()
        self.source = package / "tiny" / "tiny.cpp"
        self.source.write_text(SOURCE % "tiny")
        self.torch = folder / "torch"
        (self.torch / "include" / "ATen").mkdir(parents=True)
        (self.torch / "lib").mkdir()
        for name in ("__init__.py", "version.py"):
            (self.torch / name).touch()
        for name in ("c10", "torch_cpu", "torch_python"):
            (self.torch / "lib" / f"lib{name}.so").write_text("/* an empty linker script */")
        compiler = folder / "compiler"
        compiler.write_text(f'#!/bin/sh\necho >>{folder}/runs\nexec flock {folder}/gate g++ "$@"\n')
        compiler.chmod(0o755)
        (folder / "runs").touch()
        (folder / "tmp").mkdir()
        self.env = {"PYTHONPATH": folder, "XDG_CACHE_HOME": folder / "cache", "CXX": compiler}
        self.env |= {"TMPDIR": folder / "tmp", "RANKTAPE_NO_NATIVE": None}

    def load(self, **env):
        return self.run(sys.executable, "-c", LOAD, env=self.env | env, expect=0)

    def build(self, expect=0, **env):
        return self.run(sys.executable, "-m", "ranktape.native", env=self.env | env, expect=expect)

    @property
    def compiles(self):
        return len((self.folder / "runs").read_text())


@pytest.fixture
def site(run, root, tmp_path):
    return Site(run, root, tmp_path)


def test_the_build_outlives_a_short_simulation(site, start, ranktape_path):
    job = ["env", f"PYTHONPATH={site.folder}", sys.executable, "-c", LOAD]
    command = [ranktape_path, "sim", "--gpus", 1, "--no-check", "--", *job]
    with (site.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        with start(*command, env=site.env) as simulation:
            while simulation.is_running():
                time.sleep(0.02)
            assert "being built for later jobs" in simulation.stderr
            fcntl.flock(gate, fcntl.LOCK_UN)
            while simulation.family():
                time.sleep(0.02)
    assert site.load().stdout == "True\n"


def test_ranks_never_wait_and_start_one_build_for_later_jobs(site, start):
    ranks = 'for rank in 0 1 2 3; do RANK=$rank "$0" -c "$1" & done; wait'
    with (site.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        with start("sh", "-c", ranks, sys.executable, LOAD, env=site.env) as job:
            while job.is_running():
                time.sleep(0.02)
            assert job.stdout.count("False") == 4
            assert job.stderr.count("\n") == 1 and "being built for later jobs" in job.stderr
            fcntl.flock(gate, fcntl.LOCK_UN)
            assert "tiny: ready" in site.build().stdout
    later = site.load()
    assert (later.stdout, later.stderr, site.compiles) == ("True\n", "", 1)
    assert site.cache.stat().st_mode & 0o777 == 0o700
    assert sorted(file.suffix for file in site.cache.iterdir()) == [".lock", ".so"]
    forced = site.load(RANKTAPE_NO_NATIVE=1)
    assert (forced.stdout, forced.stderr) == ("False\n", "")


def test_a_build_that_was_killed_is_made_again(site):
    with (site.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        assert site.load().survivors
    site.build()
    assert site.load().stdout == "True\n"


def test_another_source_pytorch_or_abi_gets_its_own_build(site):
    site.build()
    site.source.write_text(SOURCE % "other")
    site.build()
    (site.torch / "version.py").write_text("__version__ = '9'")
    site.build()
    (site.torch / "lib" / "libc10.so").write_text("/* __cxx11 */")
    site.build()
    site.build()
    assert site.compiles == len(list(site.cache.glob("*.so"))) == 4


@pytest.mark.parametrize(
    ("source", "logged"),
    [("#error no such luck", "no such luck"), ("int crash = (__builtin_trap(), 0);", "status -")],
)
def test_a_failure_is_explained_and_jobs_do_not_repeat_it(site, source, logged):
    site.source.write_text(source)
    site.build(expect=1)
    (log,) = site.cache.glob("*.log")
    job = site.load()
    assert logged in log.read_text() and str(log) in job.stderr
    assert (job.stdout, job.survivors, site.compiles) == ("False\n", [], 1)


def test_missing_tools_are_named(site):
    assert "no C++ compiler" in site.load(CXX=None, PATH=site.folder / "tmp").stderr
    assert "CXX names 'absent++'" in site.build(expect=1, CXX="absent++").stdout
    hide = "import sysconfig; sysconfig.get_path = lambda _: '/nowhere'; "
    assert "no Python.h" in site.run(sys.executable, "-c", hide + LOAD, env=site.env).stderr
    shutil.rmtree(site.torch / "include")
    assert "without its C++ headers" in site.load().stderr


def test_a_home_that_cannot_be_written_gives_way_to_the_temporary_folder(site):
    (site.folder / "cache").touch()
    assert f"/tmp/ranktape-native-{os.geteuid()}/" in site.build().stdout
    assert site.load().stdout == "True\n"
    assert "no folder to build in" in site.load(TMPDIR=site.folder / "cache").stderr


def test_code_is_not_loaded_from_where_others_can_write(site):
    site.build()
    site.cache.chmod(0o777)
    job = site.load(TMPDIR=site.source)
    assert job.stdout == "False\n" and "others can write to it" in job.stderr
