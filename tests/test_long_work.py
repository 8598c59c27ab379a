"""Progress on a terminal, and a sweep of seeds across cores and tasks."""

import json
import os
import pty
import re
import select
import socket

import pytest

NEVER_ENDS = 10**12
TASK_VARIABLES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


@pytest.fixture(scope="module")
def trace(ranktape):
    return ranktape("generate", "--calls", 20, "-o", "trace", expect=0).folder / "trace"


@pytest.fixture(scope="module")
def sweep(run, ranktape_path, trace):
    def replay(*options, inside=(), env=None):
        result = run(*inside, ranktape_path, "replay", trace, "--json", *options, env=env, expect=0)
        assert result.stderr == ""
        return json.loads(result.stdout)

    return replay


def test_a_terminal_sees_progress_and_a_log_does_not(start, ranktape_path, trace):
    replay = [ranktape_path, "replay", trace, "--scheduler", "random", "--schedules", NEVER_ENDS]
    screen, terminal = pty.openpty()
    on_terminal = ["sh", "-c", 'exec "$@" 2>"$0"', os.ttyname(terminal)]
    env = {"TERM": "xterm"}
    with start(*replay, env=env) as logged, start(*on_terminal, *replay, env=env):
        shown = b""
        while shown.count(b"\x1b[K") < 2:
            assert select.select([screen], [], [], 60)[0]
            shown += os.read(screen, 1000)
        assert logged.is_running()
        assert logged.stderr == ""
    os.close(screen)
    os.close(terminal)
    assert re.match(rb"(\rreplaying: \d+ of %d schedules \(0%%\)\x1b\[K){2}" % NEVER_ENDS, shown)


def test_one_core_gives_the_report_of_all(sweep):
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    assert sweep("--schedules", 30, inside=one_core) == sweep("--schedules", 30)


@pytest.mark.parametrize(("task", "tasks"), TASK_VARIABLES)
def test_each_task_of_a_launcher_takes_its_share(sweep, task, tasks):
    for number, (first, count) in enumerate([(100, 4), (104, 3), (107, 3)]):
        share = sweep("--seed", 100, "--schedules", 10, env={task: number, tasks: 3})
        alone = sweep("--seed", first, "--schedules", count)
        assert (share["schedules"], share["digest"]) == (count, alone["digest"])
        assert f"task {number} has seeds {first} to {first + count - 1}" in json.dumps(share)


def test_a_batch_script_or_a_ranks_variables_share_nothing(sweep):
    env = {"SLURM_PROCID": 0, "SLURM_NTASKS": 4, "RANK": 1, "WORLD_SIZE": 4}
    assert sweep("--schedules", 10, env=env) == sweep("--schedules", 10)


def test_one_seed_is_run_by_every_task(sweep):
    assert sweep("--seed", 5, env={"PMI_RANK": 2, "PMI_SIZE": 3}) == sweep("--seed", 5)


def test_a_task_number_that_cannot_be_is_refused(ranktape, trace):
    run = ranktape("replay", trace, "--schedules", 9, env={"PMI_RANK": 3, "PMI_SIZE": 3}, expect=2)
    assert "PMI_RANK is '3'" in run.stderr


def test_options_for_gpus_are_said_to_do_nothing(ranktape, trace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        options = ["--hang-after", 5, "--gate-budget", 5, "--rendezvous", address]
        run = ranktape("replay", trace, *options, expect=0)
        assert select.select([server], [], [], 0)[0] == []
    assert run.stdout == ranktape("replay", trace, expect=0).stdout
    assert run.stderr == (
        "ranktape: --hang-after, --gate-budget and --rendezvous have no effect without --on gpu\n"
    )
