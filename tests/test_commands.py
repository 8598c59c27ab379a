"""The commands' contracts, on a small NCCL program."""

import json
import os
import shutil
import signal
import time

import pytest


@pytest.fixture(scope="module")
def ring(ranktape, program):
    def run_ring(fault, *options, expect):
        command = ["sim", "--gpus", 3, "-o", "trace", *options, "--", program("ring"), fault]
        return ranktape(*command, expect=expect)

    return run_ring


@pytest.fixture(scope="module")
def healthy(ring):
    return ring("healthy", expect=0).folder / "trace"


@pytest.fixture(scope="module")
def mismatched(ring):
    return ring("count", expect=1).folder / "trace"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_healthy_job_is_clean(healthy, check):
    report = check(healthy)
    assert (report["schema"], report["verdict"], report["findings"]) == (1, "clean", [])
    assert (report["ranks"], report["calls"]) == (3, 15)
    assert check(healthy, "--strict")["verdict"] == "clean"
    assert check(*healthy.iterdir())["verdict"] == "clean"


def test_a_mismatch_names_the_rank_and_its_line(mismatched, check, programs):
    (finding,) = check(mismatched)["findings"]
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [1])
    assert (finding["severity"], finding["evidence"]) == ("error", "observed")
    assert finding["schedule"] is None
    assert "rank 1: all_reduce (sum) of 4 float32" in finding["notes"]
    site = finding["sites"][0]
    assert site["ranks"] == [1]
    assert "ncclAllReduce" in (programs / "ring.cpp").read_text().splitlines()[site["line"] - 1]


@pytest.mark.parametrize(
    ("fault", "options", "code", "culprits"),
    [
        ("skip", [], "unmatched-call", [1]),
        ("deadlock", [], "deadlock", []),
        ("kill", [], "rank-killed", [1]),
        ("stall", ["--hang-after", 1], "rank-stalled", [1]),
    ],
)
def test_sim_ends_a_job_that_would_hang(ring, check, fault, options, code, culprits):
    run = ring(fault, *options, expect=1)
    assert f"error[{code}]" in run.stderr
    assert run.survivors == []
    findings = check(run.folder / "trace")["findings"]
    assert [(each["code"], each["culprits"]) for each in findings] == [(code, culprits)]


def test_no_check_prints_no_report_but_still_ends_a_hang(ring):
    assert "error[" not in ring("count", "--no-check", expect=1).stderr


def test_show_sets_the_ranks_side_by_side(mismatched, ranktape):
    lines = ranktape("show", mismatched, expect=0).stdout.splitlines()
    assert lines[0].split() == ["#", "ranks", "0,", "2", "rank", "1"]
    (odd,) = [line for line in lines if line.startswith("!")]
    assert odd.split()[1:4] == ["4", "all_reduce", "float32[8]"]
    assert "float32[4]" in odd
    assert "rank 1" not in ranktape("show", mismatched, "--ranks", "0,2", expect=0).stdout


def test_replay_repeats_with_its_seed_and_reaches_the_same_finding(
    healthy, mismatched, ranktape, check
):
    def replay(trace, *options, expect):
        return json.loads(ranktape("replay", trace, "--json", *options, expect=expect).stdout)

    digests = [replay(healthy, "--seed", seed, expect=0)["digest"] for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]
    strings = [f"v1-{seed}-3-0-0-0" for seed in (1, 1, 2)]
    digests = [replay(healthy, "--schedule", each, expect=0)["digest"] for each in strings]
    assert digests[0] == digests[1] != digests[2]
    assert replay(healthy, "--schedules", 20, expect=0)["schedules"] == 20
    faulty = replay(mismatched, "--on", "sim", "--seed", 5, expect=1)
    assert faulty["findings"] == check(mismatched)["findings"]


def test_a_missing_tape_is_inconclusive(healthy, check):
    report = check(*sorted(healthy.iterdir())[:-1])
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])


@pytest.mark.parametrize("command", ["check", "show", "replay"])
def test_bad_paths_get_one_line_and_status_2(ranktape, tmp_path, command):
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.tape").touch()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "loop").symlink_to("loop")
    causes = {
        "missing": "No such file",
        "empty": "the folder is empty",
        "blank.tape": "the file is empty",
        "text": "not a ranktape tape",
        "loop": "symbolic links",
    }
    for path, cause in causes.items():
        run = ranktape(command, path, cwd=tmp_path, expect=2)
        (line,) = run.stderr.splitlines()
        assert line.startswith(f"ranktape: {path}: ")
        assert cause in line
        assert run.stdout == ""


@pytest.mark.parametrize(
    "words",
    [
        "frobnicate",
        "record",
        "sim -- true",
        "sim --gpus 0 -- true",
        "sim --gpus 2 --seed -1 -- true",
        "record --hang-after soon -- true",
        "replay x --on tpu",
        "replay x --schedule nonsense",
        "show x --ranks 3-1",
    ],
)
def test_bad_usage_gets_one_line_and_status_2(ranktape, words):
    assert len(ranktape(*words.split(), expect=2).stderr.splitlines()) == 1


def test_the_job_keeps_its_arguments_output_and_status(ranktape):
    script = 'echo "$@"; exit 7'
    run = ranktape("record", "--", "sh", "-c", script, "sh", "-o", "--help", "--", expect=7)
    assert run.stdout == "-o --help --\n"
    assert "inconclusive" in run.stderr, "a job that made no call is not clean"
    assert len(list((run.folder / "ranktape-traces").iterdir())) == 1
    ranktape("record", "--", "sh", "-c", "kill -TERM $$", expect=128 + signal.SIGTERM)
    ranktape("sim", "--gpus", 1, "--", "sh", "-c", "exit 7", expect=7)
    ranktape("sim", "--gpus", 1, "--", "true", expect=3)


def test_a_missing_command_leaves_no_trace(ranktape):
    run = ranktape("record", "-o", "trace", "--", "no-such-command", expect=127)
    assert "cannot run no-such-command" in run.stderr
    assert list(run.folder.iterdir()) == []
    ranktape("record", "-o", run.folder, "--", "no-such-command", expect=127)
    assert run.folder.exists()


def test_an_earlier_trace_is_never_added_to(healthy, ranktape):
    before = sorted(healthy.iterdir())
    run = ranktape("record", "-o", healthy, "--", "echo", "ran", expect=2)
    assert "earlier run" in run.stderr
    assert (run.stdout, sorted(healthy.iterdir())) == ("", before)


def test_a_trace_in_a_subfolder_is_not_held_against_a_new_job(
    mismatched, ranktape, program, tmp_path
):
    shutil.copytree(mismatched, tmp_path / "yesterday")
    ranktape("sim", "--gpus", 3, "-o", tmp_path, "--", program("ring"), "healthy", expect=0)


def test_a_folder_that_cannot_be_made_does_not_stop_real_training(ranktape, tmp_path):
    (tmp_path / "file").touch()
    run = ranktape("record", "-o", tmp_path / "file" / "trace", "--", "echo", "ran", expect=0)
    assert run.stdout == "ran\n"
    assert "without being recorded" in run.stderr


@pytest.mark.parametrize("fault", ["forever", "stall"])
def test_ctrl_c_leaves_nothing_behind_and_blames_nobody(
    start, ranktape_path, program, check, tmp_path_factory, fault
):
    scratch = tmp_path_factory.mktemp("t")
    command = [ranktape_path, "sim", "--gpus", 3, "-o", "trace", "--", program("ring"), fault]
    with start(*command, env={"TMPDIR": scratch}) as job:
        wait_until(lambda: len(list(job.folder.glob("trace/*.tape"))) == 4)
        shared = job.shared_memory()
        os.killpg(job.pid, signal.SIGINT)
        run = job.wait()
    assert (run.status, run.survivors) == (128 + signal.SIGINT, [])
    assert not any(file.exists() for file in shared)
    assert list(scratch.iterdir()) == []
    report = check(run.folder / "trace")
    assert report["verdict"] == "inconclusive"
    assert all(finding["culprits"] == [] for finding in report["findings"])
