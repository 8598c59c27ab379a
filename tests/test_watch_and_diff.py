"""`watch` and `diff`, mostly on a small NCCL program."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import termios
import time

import pytest


@pytest.fixture(scope="module")
def ring(ranktape_path, program):
    return lambda fault, *options: [
        *(ranktape_path, "sim", "--gpus", 3, "-o", "trace", *options),
        *("--", program("ring"), fault),
    ]


@pytest.fixture(scope="module")
def healthy(run, ring):
    return run(*ring("healthy"), expect=0).folder / "trace"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_diff_finds_two_schedules_of_one_job_the_same(healthy, run, ring, ranktape):
    again = run(*ring("healthy", "--seed", 9), expect=0).folder / "trace"
    answer = json.loads(ranktape("diff", healthy, again, "--json", expect=0).stdout)
    assert (answer["verdict"], answer["partings"], answer["agreed"]["calls"]) == ("same", [], 15)


def test_diff_names_the_rank_the_collective_and_the_line(healthy, run, ring, ranktape):
    broken = run(*ring("count"), expect=1).folder / "trace"
    (parting,) = json.loads(ranktape("diff", healthy, broken, "--json", expect=1).stdout)[
        "partings"
    ]
    assert (parting["kind"], parting["ranks"], parting["collective"]) == ("calls", [1], 4)
    text = ranktape("diff", healthy, broken, expect=1).stdout
    assert "B: all_reduce (sum) of 4 float32" in text
    assert "ncclAllReduce(" in text


def test_diff_finds_noise_and_looks_past_devices_and_folders(
    ranktape, job_python, programs, tmp_path
):
    job = ["-o", "trace", "--", job_python, programs / "noisy_training.py"]
    on_gloo = ranktape("record", *job, 0, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}, expect=0)
    on_nccl = ranktape("sim", "--gpus", 2, *job, 0.001, expect=0)
    result = ranktape(
        "diff", on_gloo.folder / "trace", on_nccl.folder / "trace", "--json", expect=1
    )
    (parting,) = json.loads(result.stdout)["partings"]
    assert (
        parting["message"] == "the same calls, but the gradients of 1.bias first differ at step 3"
    )
    assert (parting["step"], parting["tensors"], parting["ranks"]) == (3, ["1.bias"], [0, 1])


def test_diff_is_inconclusive_without_a_tape(healthy, ranktape, tmp_path):
    partial = shutil.copytree(healthy, tmp_path / "partial")
    max(partial.iterdir()).unlink()
    assert "no tape" in ranktape("diff", healthy, partial, expect=3).stdout


def test_bad_input_gets_one_line_and_status_2(healthy, ranktape, tmp_path):
    (tmp_path / "file").touch()
    shutil.copytree(healthy, tmp_path / "traces" / "monday")
    causes = {
        ("diff", healthy): "B is required",
        ("diff", healthy, "missing"): "missing: No such file",
        ("watch", "file"): "file: Not a directory",
        ("watch", "missing", "--once"): "missing: No such file",
        ("watch", "traces", "--once"): "there is a trace in traces/monday",
        ("watch", healthy, "--hang-after", "soon"): "a number of seconds",
    }
    for words, cause in causes.items():
        result = ranktape(*words, cwd=tmp_path, expect=2)
        (line,) = result.stderr.splitlines()
        assert cause in line
        assert result.stdout == ""


@pytest.mark.parametrize(("fault", "status"), [("healthy", 0), ("count", 1)])
def test_watch_may_start_first_and_ends_as_check_would(
    start, run, ring, ranktape_path, check, fault, status
):
    with start(ranktape_path, "watch", "trace", "--json") as watcher:
        wait_until(lambda: "waiting for tapes" in watcher.stderr)
        run(*ring(fault), cwd=watcher.folder, expect=status)
        result = watcher.wait()
    assert result.status == status
    assert json.loads(result.stdout)["findings"] == check(result.folder / "trace")["findings"]
    assert re.search(r"comm 0 +0-2 ", result.stderr)
    assert "\x1b" not in result.stderr


def test_watch_reports_a_hang_and_leaves_the_job_alone(start, ring, ranktape):
    with start(*ring("stall")) as job:
        result = ranktape("watch", "trace", "--hang-after", 1, cwd=job.folder, expect=1)
        assert result.stdout.startswith("error[rank-stalled]: rank 1 ")
        assert re.search(r"0, 2 for 1 \(\d+ s\) +all_reduce ring.cpp:\d+", result.stderr)
        now = ranktape("watch", "trace", "--once", cwd=job.folder, expect=3)
        assert "0, 2 for 1" in now.stderr
        assert job.is_running()


def test_watch_waits_for_every_launcher(start, ranktape, ranktape_path, program):
    with start(ranktape_path, "record", "-o", "trace", "--", "sleep", 600) as slow:
        wait_until(lambda: list(slow.folder.glob("trace/*.tape")))
        job = ["--gpus", 3, "-o", "trace", "--", program("ring"), "healthy"]
        ranktape("sim", *job, cwd=slow.folder, expect=0)
        with start(ranktape_path, "watch", "trace", cwd=slow.folder) as watcher:
            wait_until(lambda: "all ended" in watcher.stderr)
            time.sleep(0.3)
            assert watcher.is_running()
            os.killpg(slow.pid, signal.SIGTERM)
            assert watcher.wait().status == 0


def test_watch_redraws_on_a_terminal_until_ctrl_c(start, ring, ranktape_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (10, 40))
    modes = termios.tcgetattr(terminal)
    os.set_blocking(screen, False)
    drawn = bytearray()

    def has_redrawn_a_table():
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(screen, 4096))
        return b"\x1b[3A" in drawn

    with start(*ring("forever")) as job:
        command = [ranktape_path, "watch", job.folder / "trace"]
        environment = {**os.environ, "TERM": "xterm"}
        watcher = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=terminal, env=environment
        )
        try:
            wait_until(has_redrawn_a_table)
            watcher.send_signal(signal.SIGINT)
            report, _ = watcher.communicate(timeout=60)
        finally:
            watcher.kill()
        assert job.is_running()
    assert (watcher.returncode, b"inconclusive" in report) == (3, True)
    assert termios.tcgetattr(terminal) == modes
    lines = re.sub(rb"\x1b\[\d*[AJK]|\r", b"", drawn).splitlines()
    assert max(map(len, lines)) < 40
    os.close(screen)
    os.close(terminal)
