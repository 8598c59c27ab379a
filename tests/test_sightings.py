"""The launcher takes the stacks of workers that are stuck or crashing, without their help."""

import os
import signal
import time

import pytest

STUCK = [
    "deadlocks",
    "holds_the_gil",
    "is_stopped",
    "has_a_thread",
    "has_a_child",
    "has_wide_names",
    "comes_from_a_pipe",
    "is_busy",
    "moves_on",
]
CRASHING = {
    "crashes": signal.SIGSEGV,
    "crashes_under_faulthandler": signal.SIGABRT,
    "crashes_under_earlier_faulthandler": signal.SIGSEGV,
    "crashes_in_a_thread_while_leaving": signal.SIGABRT,
}


def by_worker(trace, all_events, names):
    """What the launcher's tape says of each worker. A file's name has its tape's id's top half."""
    found = {name: [] for name in names}
    for event in all_events:
        if event["event"] in ("Sighting", "ProcessGone"):
            file = next(trace.glob(f"rank*-{event['own_tape'] >> 32:08x}.*"))
            found[names[int(file.name.split("-")[0].removeprefix("rank"))]].append(event)
    return found


def frames(sighting):
    return sighting["stack"]["frames"] if sighting["stack"] else []


def functions(sighting):
    return [frame["function"].split(".")[-1] for frame in frames(sighting)]


def expression(frame):
    return frame["source"].encode()[frame["column_begin"] : frame["column_end"]].decode()


@pytest.fixture(scope="module")
def has_columns(run, job_python):
    return run(job_python, "-c", "(lambda: 0).__code__.co_positions").status == 0


@pytest.fixture(scope="module")
def stuck(start, ranktape_path, job_python, programs, events):
    job = (job_python, programs / "stuck_workers.py", *STUCK)
    with start(ranktape_path, "record", "--no-check", "-o", "trace", "--", *job) as process:
        trace = process.folder / "trace"

        def wait_until(condition):
            deadline = time.monotonic() + 60
            while not (
                any(trace.glob("launcher-*.tape"))
                and condition(by_worker(trace, events(trace), STUCK))
            ):
                assert time.monotonic() < deadline, process.stderr
                time.sleep(0.3)

        wait_until(lambda seen: all(seen.values()))
        (process.folder / "go").touch()
        wait_until(lambda seen: "os.read" in str(seen["moves_on"]))
        os.kill(process.pid, signal.SIGTERM)
        process.wait()
    before_stop = []
    for event in events(trace):
        if event["event"] == "JobStop":
            return by_worker(trace, before_stop, STUCK)
        before_stop.append(event)
    pytest.fail("the launcher noted no interrupt")


@pytest.fixture(scope="module")
def crashed(ranktape, job_python, programs, events):
    job = (job_python, programs / "stuck_workers.py", *CRASHING)
    result = ranktape("record", "--no-check", "-o", "trace", "--", *job, expect=0)
    trace = result.folder / "trace"
    return result, by_worker(trace, events(trace), list(CRASHING))


def test_frames_are_those_of_the_adapter(stuck, programs, has_columns):
    sighting = stuck["deadlocks"][-1]
    assert functions(sighting) == ["__init__", "deadlocks", "work", "main", "<module>"]
    assert (sighting["activity"], sighting["events"]) == ("sleeping", 3)
    lines = (programs / "stuck_workers.py").read_text().splitlines()
    for frame in frames(sighting):
        assert frame["file"] == str(programs / "stuck_workers.py")
        assert frame["is_user"]
        assert frame["source"] == lines[frame["line"] - 1]
    top = frames(sighting)[0]
    assert "self.batch" in top["source"]
    if has_columns:
        assert (top["function"], expression(top)) == ("Loader.__init__", "lock.acquire()")


def test_a_worker_that_stands_still_is_sighted_once_and_again_at_the_stop(stuck):
    assert [functions(each)[:1] for each in stuck["deadlocks"]].count(["__init__"]) == 2


def test_a_worker_that_holds_the_gil(stuck):
    sighting = stuck["holds_the_gil"][-1]
    assert sighting["activity"] == "running"
    assert functions(sighting)[:2] == ["fullmatch", "holds_the_gil"]
    library = frames(sighting)[0]
    assert (library["is_user"], library["source"], library["column_end"]) == (False, "", 0)


def test_a_stopped_worker(stuck):
    sighting = stuck["is_stopped"][-1]
    assert (sighting["activity"], functions(sighting)[0]) == ("stopped", "is_stopped")


def test_a_thread_or_a_child_is_company(stuck):
    names = ("deadlocks", "has_a_thread", "has_a_child")
    assert [stuck[name][-1]["is_alone"] for name in names] == [True, False, False]
    assert functions(stuck["has_a_thread"][-1])[0] == "has_a_thread"


def test_wide_names_generators_and_calls_of_several_lines(stuck, has_columns):
    sighting = stuck["has_wide_names"][-1]
    assert functions(sighting)[:2] == ["größe_数", "has_wide_names"]
    if has_columns:
        assert [*map(expression, frames(sighting)[:2])] == ["time.sleep(", "next(größe_数())"]


def test_a_source_that_is_no_regular_file_is_not_read(stuck):
    top, caller = frames(stuck["comes_from_a_pipe"][-1])[:2]
    assert top["file"].startswith("/")
    assert top["file"].endswith("/pipe.py")
    assert (top["line"], top["source"]) == (1, "")
    assert "exec(" in caller["source"]


def test_a_busy_worker_gives_only_frames_that_stood_together(stuck):
    assert any(map(frames, stuck["is_busy"]))
    for sighting in filter(frames, stuck["is_busy"]):
        names = functions(sighting)
        assert names[-4:] == ["is_busy", "work", "main", "<module>"]
        assert all(name + "()" in frames(sighting)[-4]["source"] for name in names[:-4])


def test_a_worker_that_moves_on_is_sighted_again(stuck):
    assert "os.read" not in str(stuck["moves_on"][0])
    assert "os.read" in frames(stuck["moves_on"][-1])[0]["source"]


@pytest.mark.parametrize("name", CRASHING)
def test_a_crash_is_sighted_and_takes_its_course(crashed, name):
    result, seen = crashed
    assert f"{name} {-CRASHING[name]}" in result.stdout.splitlines()
    *_, sighting, gone = seen[name]
    assert (sighting["activity"], sighting["events"]) == ("crashing", 1)
    assert gone["event"] == "ProcessGone"
    assert ("_bootstrap" if "thread" in name else name) in functions(sighting)
    assert (f" in {name}\n" in result.stderr) == ("faulthandler" in name)
