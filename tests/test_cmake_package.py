"""`find_package(ranktape)`, from a project outside the tree."""

import re
import shutil

import pytest


@pytest.fixture(scope="module")
def prefix(run, build_dir, tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build_dir, "--prefix", folder / "first", expect=0)
    return (folder / "first").rename(folder / "my prefix")


def configure(run, project, prefix, expect):
    options = ["-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    return run("cmake", "-B", "build", *options, cwd=project, expect=expect)


@pytest.fixture(scope="module")
def ring_test(run, root, prefix):
    project = shutil.copytree(root / "examples/ring_schedule", prefix.parent / "project")
    configure(run, project, prefix, expect=0)
    run("cmake", "--build", "build", cwd=project, expect=0, timeout=400)
    return lambda *words, expect: run(
        project / "build/ring_test", *words, env={"RC_PARAMS": "seed=1"}, expect=expect
    )


def test_the_package_refers_to_neither_the_checkout_nor_our_warnings(root, prefix):
    text = "".join(file.read_text() for file in (prefix / "lib/cmake/ranktape").iterdir())
    assert "ranktape::check" in text
    assert str(root) not in text
    assert "-Wall" not in text


def test_a_correct_schedule_passes(ring_test):
    assert ring_test(expect=0).stderr.count("OK, passed 100 tests") == 2


def test_a_broken_schedule_shrinks_to_two_ranks(ring_test):
    output = ring_test("send-first", expect=1).stderr
    assert output.count("Falsifiable") == 2
    assert "error[deadlock]: ranks 0-1 wait for each other" in output
    assert re.search(r"--> .*ring_test.cpp:\d+", output)


def test_the_installed_command_finds_its_parts(run, prefix, program):
    job = run(prefix / "bin/ranktape", "sim", "--gpus", 3, "--", program("ring"), expect=0)
    assert "3 of 3 ranks recorded" in job.stderr
    assert (prefix / "share/doc/ranktape/NOTICE").is_file()


def test_missing_libraries_are_named_together(run, root, tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "simdjson")]
    said = run("cmake", "-S", root, "-B", tmp_path, "-G", "Ninja", *hidden, expect=1).stderr
    assert "sudo apt-get install libfmt-dev libsimdjson-dev\n" in said
