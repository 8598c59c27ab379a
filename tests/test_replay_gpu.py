"""`replay --on gpu`, on hostile virtual GPUs. test_gpu_suite.py replays a PyTorch job too."""

import functools
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

RANKS = {"tour": 3, "refused": 2, "mismatch": 2, "absent": 2, "threads": 2, "grouped": 2}
REISSUED = ("CommCreate", "CommSplit", "CommShrink", "CommEnd", "GroupStart", "GroupEnd", "Call")
ORDERING = ("EventRecord", "StreamWait", "EventDestroy", "StreamDestroy")
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "VIRTUAL_ENV": None, "CONDA_PREFIX": None}


@pytest.fixture(scope="module")
def trace_of(ranktape, program):
    @functools.cache
    def record(job):
        sim = ["sim", "--gpus", RANKS[job], "--no-check", "-o", "trace"]
        return ranktape(*sim, "--", program("replay_workload"), job).folder / "trace"

    return record


@pytest.fixture(scope="module")
def replay_command(ranktape_path, trace_of):
    def command(job, *flags, gpus=None):
        sim = [ranktape_path, "sim", "--gpus", gpus or RANKS[job], "--hostile", "-o", "trace"]
        return [*sim, "--", ranktape_path, "replay", trace_of(job), "--on", "gpu", "--json", *flags]

    return command


@pytest.fixture(scope="module")
def replay(run, replay_command):
    @functools.cache
    def finish(job, *flags, gpus=None):
        result = run(*replay_command(job, *flags, gpus=gpus), expect=0)
        assert result.survivors == []
        return json.loads(result.stdout), result.folder / "trace"

    return finish


def histories(recorded):
    """For each thread that communicates: its NCCL calls, and the CUDA calls that order them."""
    names = {}
    streams = {
        (each["tape"], each["stream"]): each for each in recorded if each["event"] == "StreamCreate"
    }
    threads = {}
    for each in recorded:
        if each["event"] not in REISSUED + ORDERING:
            continue
        thread = (each["tape"], each["thread"])
        line = [each["event"], *(each.get(field) for field in ("signature", "color", "ending"))]
        for field in ("comm", "parent", "stream"):  # numbered by first use within the thread
            if each.get(field):
                known = names.setdefault((thread, field == "stream"), {})
                line.append(known.setdefault(each[field], len(known)))
        if each["event"] == "Call":
            for field in ("send_address", "receive_address"):  # so that aliasing shows
                known = names.setdefault((thread, "address"), {})
                line.append(known.setdefault(each[field], len(known)))
            line.append(streams[each["tape"], each["stream"]]["kind"])
        threads.setdefault(thread, []).append(json.dumps(line))
    return sorted(threads.values())


@pytest.mark.parametrize("job", ["tour", "threads", "grouped"])
@pytest.mark.parametrize("seed", [0, 7])
def test_the_replay_makes_the_recorded_calls(job, seed, replay, trace_of, events, check):
    report, own_trace = replay(job, "--seed", seed)
    original = events(trace_of(job))
    calls = sum(each["event"] == "Call" for each in original)
    assert (report["verdict"], report["on"]) == ("clean", "virtual-gpu")
    assert report["replay_notes"][0] == f"{calls} calls reissued, and all finished"
    assert re.fullmatch(r"[1-9]\d* outputs verified", report["replay_notes"][1])
    assert histories(events(own_trace)) == histories(original)
    assert check(own_trace)["verdict"] == "clean"


def test_calls_stay_in_place(replay, trace_of, events):
    def distances(trace):  # the tour's in-place calls are those in the legacy stream
        recorded = events(trace)
        legacy = {
            (each["tape"], each["stream"])
            for each in recorded
            if each["event"] == "StreamCreate" and each["kind"] == "legacy"
        }
        return sorted(
            (each["signature"]["function"], each["send_address"] - each["receive_address"])
            for each in recorded
            if each["event"] == "Call"
            and (each["tape"], each["stream"]) in legacy
            and each["signature"]["function"] not in ("gather", "scatter")  # at the root only
        )

    assert ("all_gather", 2 * 100 * 4) in distances(trace_of("tour"))
    assert distances(replay("tour")[1]) == distances(trace_of("tour"))


def test_the_seed_alone_decides_the_digest(replay):
    digest = replay("tour", "--seed", 7)[0]["digest"]
    assert replay("tour", "--seed", 7, gpus=4)[0]["digest"] == digest
    assert replay("tour")[0]["digest"] != digest


@pytest.mark.parametrize("job", ["tour", "threads", "grouped"])
def test_ranks_share_one_gpu(job, replay):
    report = replay(job, gpus=1)[0]
    assert report["digest"] == replay(job)[0]["digest"]
    assert any(f"{RANKS[job]} ranks shared 1 GPU" in note for note in report["replay_notes"])
    assert not any("shared" in note for note in replay(job)[0]["replay_notes"])


def test_ranks_that_were_recorded_on_one_gpu_replay(replay, ranktape, ranktape_path):
    report, own_trace = replay("threads", gpus=1)
    command = [ranktape_path, "replay", own_trace, "--on", "gpu", "--json"]
    again = ranktape("sim", "--gpus", 1, "--hostile", "--", *command, expect=0)
    assert json.loads(again.stdout)["digest"] == report["digest"]


def test_refused_calls_are_skipped_and_counted(ranktape, ranktape_path, trace_of):
    command = [ranktape_path, "replay", trace_of("refused"), "--on", "gpu", "--json"]
    report = json.loads(ranktape("sim", "--gpus", 2, "--", *command, expect=0).stdout)
    assert report["replay_notes"][0] == "2 calls reissued, and all finished"
    assert any(note.startswith("3 calls skipped") for note in report["replay_notes"])


def test_a_mismatch_is_reproduced(run, replay_command, check):
    result = run(*replay_command("mismatch"), expect=1)
    assert "all finished" not in result.stdout
    assert result.survivors == []
    assert check(result.folder / "trace")["findings"][0]["code"] == "collective-mismatch"


def test_a_hang_names_the_ranks_and_their_calls(run, replay_command):
    result = run(*replay_command("absent", "--hang-after", 2), expect=1)
    assert json.loads(result.stdout)["replay_notes"] == [
        "the replay hung: nothing finished for 2 s: rank 0 is in all_reduce of 8 float32 (sum), "
        "its call 2 on the tape's communicator 1; rank 1 is at the end of the tape"
    ]
    assert result.survivors == []


def wait_until(condition):
    limit = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < limit
        time.sleep(0.02)
    return value


def children_of(pid):
    try:
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    except OSError:
        return []


def supervisor_and_ranks(process):
    def find():
        families = ((pid, children_of(pid)) for pid in process.family() if pid != process.pid)
        return next((family for family in families if len(family[1]) == 2), None)

    return wait_until(find)


def test_a_dead_rank_fails_the_replay(start, replay_command):
    command = replay_command("absent", "--hang-after", 600)
    at = command.index("--") + 1
    # Unrecorded, or `sim` would be the first to notice.
    with start(*command[:at], "env", "-u", "RANKTAPE_TRACE", *command[at:]) as process:
        os.kill(supervisor_and_ranks(process)[1][1], signal.SIGKILL)
        result = process.wait()
    [note] = json.loads(result.stdout)["replay_notes"]
    assert note.startswith("the replay failed: rank 1 was ended by signal 9")


def test_ranks_die_with_the_supervisor(start, replay_command):
    command = replay_command("absent", "--hang-after", 600)
    at = command.index("--") + 1
    # The job goes on afterwards, or else `sim` would be the one to end the ranks.
    with start(*command[:at], "sh", "-c", '"$@"; sleep 600', "sh", *command[at:]) as process:
        supervisor, ranks = supervisor_and_ranks(process)
        os.kill(supervisor, signal.SIGKILL)
        wait_until(lambda: not set(ranks) & set(process.family()))
        assert process.is_running()


def test_without_a_gpu_it_points_to_sim(run, ranktape_path, trace_of, tmp_path):
    def complaint(*command, **env):
        replay = ["replay", trace_of("tour"), "--on", "gpu"]
        result = run(*command, *replay, env={**NO_GPU, **env}, expect=2)
        [line] = result.stderr.splitlines()
        assert "no GPU" in line and "--on sim" in line and result.stdout == ""
        return line

    # CUDA itself answers once its wheel is found: in the active environment, or the command's.
    assert "CUDA says" in complaint(ranktape_path, VIRTUAL_ENV=sys.prefix)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ranktape").symlink_to(ranktape_path)
    (tmp_path / "lib").symlink_to(Path(sys.prefix) / "lib")
    assert "CUDA says" in complaint(tmp_path / "bin" / "ranktape")
    assert "cannot load" in complaint(ranktape_path, RANKTAPE_GPU_LIBRARIES=tmp_path)


def test_the_recorders_hooks_are_not_taken_for_the_libraries(ranktape, ranktape_path, trace_of):
    command = [ranktape_path, "replay", trace_of("tour"), "--on", "gpu"]
    env = {**NO_GPU, "VIRTUAL_ENV": sys.prefix}
    result = ranktape("record", "--no-check", "--", *command, env=env, expect=2)
    assert "no GPU can be used: CUDA says" in result.stderr
