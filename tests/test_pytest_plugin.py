"""The plugin as a team meets it: in another folder, in an environment set up as ./dev does."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.fixture(scope="module")
def python(run, root, ranktape_path, tmp_path_factory):
    """That of a new environment, which borrows pytest and PyTorch from this one."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv, expect=0)
    (site,) = venv.glob("lib/python*/site-packages")
    borrowed = [folder for folder in sys.path if folder.endswith("site-packages")]
    (site / "shared.pth").write_text("\n".join(borrowed))
    (venv / "bin/ranktape").symlink_to(ranktape_path)
    run(venv / "bin/python", root / "tools/link_package.py", expect=0)
    return venv / "bin/python"


@pytest.fixture(scope="module")
def run_suite(run, python, programs, program, tmp_path_factory):
    """run_suite(*OPTIONS): pytest's Result, and each test's JUnit element by name."""

    def run_pytest(*options):
        folder = tmp_path_factory.mktemp("suite") / "my tests"
        shutil.copytree(programs / "user_suite", folder)
        options = ["--junitxml=out.xml", "-o", "junit_logging=all", "--strict-markers", *options]
        environment = {"RING": program("ring"), "RANKTAPE_COMMAND": None}
        result = run(python, "-m", "pytest", *options, cwd=folder, env=environment, timeout=400)
        cases = ElementTree.parse(folder / "out.xml").iter("testcase")
        return result, {case.get("name"): case for case in cases}

    return run_pytest


@pytest.fixture(scope="module")
def suite(run_suite):
    return run_suite()


def failure(suite, name):
    found = suite[1][name].find("failure")
    assert found is not None, f"{name} did not fail: {suite[0]}"
    return found.text


def output_of_pass(suite, name):
    case = suite[1][name]
    assert not {"failure", "error", "skipped"} & {child.tag for child in case}, str(suite[0])
    return case.find("system-out").text


def test_neither_the_package_nor_the_plugin_imports_more_than_it_needs(run, python):
    code = """
import sys, pytest
before = set(sys.modules)
import ranktape.pytest_plugin
print(sorted(set(sys.modules) - before))
print(ranktape.sim.__name__, 'torch' in sys.modules)"""
    lines = run(python, "-c", code, expect=0).stdout.splitlines()
    assert lines == ["['ranktape', 'ranktape.pytest_plugin']", "sim False"]


def test_ranks_get_their_group_their_parameters_and_shared_fixtures(suite):
    output = output_of_pass(suite, "test_passes[seed0-1]")
    assert sorted(re.findall(r"hello from (\d)", output)) == ["0", "1", "2"]


def test_a_ranks_assertion_is_shown_as_itself(suite):
    text = failure(suite, "test_asserts[seed0]")
    assert text.startswith("rank 1: AssertionError: assert 1.0 == (1 + (6 * 1))")
    assert "where 1.0 = summed(1)" in text
    assert "error[rank-exception]" in text
    assert "ranktape/api" not in text


def test_only_the_bad_seed_fails_and_its_trace_is_kept(suite, check):
    output_of_pass(suite, "test_diverges[seed0]")
    text = failure(suite, "test_diverges[seed1]")
    assert text.startswith("collective-mismatch: rank 0 entered broadcast")
    trace = re.search(r"^trace: +(.*)", text, re.MULTILINE)[1]
    assert check(trace)["findings"][0]["code"] == "collective-mismatch"


def test_traces_are_kept_only_for_failures_and_warnings(suite):
    kept = {path.name.split("-")[0] for path in (suite[0].folder / "ranktape-traces").iterdir()}
    assert kept == {
        *("test_asserts", "test_diverges", "test_communicates_with_nobody", "test_leaves_early"),
        *("test_times_out", "test_native_fault", "test_tolerates"),
    }


@pytest.mark.parametrize("name", ["test_diverges[seed1]", "test_native_fault"])
def test_the_printed_command_repeats_the_failure(suite, run_suite, name):
    text = failure(suite, name)
    _, *options = shlex.split(re.search(r"^repeat: +(.*)", text, re.MULTILINE)[1])
    again = run_suite(*options, "--import-mode=importlib")
    assert list(again[1]) == [name]
    assert failure(again, name).splitlines()[0] == text.splitlines()[0]


def test_a_rank_that_outlives_an_injected_fault_passes(suite):
    assert re.findall(
        r"rank (\d) timed out", output_of_pass(suite, "test_notices_a_loss[seed0]")
    ) == ["0"]


def test_inconclusive_fails_or_warns(suite):
    text = failure(suite, "test_communicates_with_nobody[seed0]")
    assert text.startswith("inconclusive: no rank made a collective")
    output_of_pass(suite, "test_tolerates")
    assert re.search(r"test_gpus.py:\d+: RanktapeWarning: 'inconclusive", suite[0].stdout)


def test_skip_and_xfail_reach_pytest(suite):
    assert suite[1]["test_skips[seed0]"].find("skipped").get("message") == "no data here"
    assert suite[1]["test_is_known_to_raise[seed0]"].find("skipped").get("type") == "pytest.xfail"


def test_what_did_not_run_to_its_end_does_not_pass(suite):
    assert failure(suite, "test_leaves_early[seed0]").startswith(
        "rank 0 exited with status 0 before it returned"
    )
    assert "'lock' cannot be pickled" in failure(suite, "test_takes_a_lock[seed0-lock0]")
    assert "not for async tests or a TestCase" in suite[1]["test_method"].find("error").text
    assert failure(suite, "test_times_out").startswith("timed out")
    assert suite[0].survivors == []


def test_a_bad_keyword_is_named_in_one_line(suite):
    assert re.fullmatch(
        r"ranktape: 'gpu' is none of .* gpus, .*", failure(suite, "test_has_a_typo[seed0]")
    )
    assert re.fullmatch(
        r"ranktape: --inject: 'boom' .*", failure(suite, "test_has_a_bad_option[seed0]")
    )


def test_bad_seeds_are_named_in_one_line(suite):
    assert [failure(suite, f"test_has_bad_seeds[options{index}]") for index in range(3)] == [
        "ranktape: the fixture takes seeds=[S], not seed=S",
        "ranktape: seeds='12' is no count or list of numbers",
        "ranktape: seeds=2.0 is no count or list of numbers",
    ]


def test_the_command_line_chooses_seeds_and_keeps_traces(suite, run_suite):
    assert "seeds [0, 1, 2]" in output_of_pass(suite, "test_native")
    options = ["--ranktape-seeds=2", "--ranktape-keep", "--ranktape-traces=kept"]
    other = run_suite("test_gpus.py::test_native", *options)
    assert "seeds [0, 1]" in output_of_pass(other, "test_native")
    assert len(list(Path(other[0].folder, "kept").iterdir())) == 2
