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
def watch(start, ranktape_path, events):
    """Runs a job until all its workers are sighted. Gives its Result and what was seen."""

    def watch_job(job, names):
        command = (ranktape_path, "record", "--no-check", "-o", "trace", "--", *job, *names)
        with start(*command) as process:
            trace = process.folder / "trace"

            def wait_until(condition):
                deadline = time.monotonic() + 60
                while not (
                    any(trace.glob("launcher-*.tape"))
                    and condition(by_worker(trace, events(trace), names))
                ):
                    assert time.monotonic() < deadline, process.stderr
                    time.sleep(0.3)

            wait_until(lambda seen: all(seen.values()))
            if "moves_on" in names:
                (process.folder / "go").touch()
                wait_until(lambda seen: "os.read" in str(seen["moves_on"]))
            os.kill(process.pid, signal.SIGTERM)
            result = process.wait()
        all_events = events(trace)
        stop = [event["event"] for event in all_events].index("JobStop")
        return result, by_worker(trace, all_events[:stop], names)

    return watch_job


@pytest.fixture(scope="module")
def stuck(watch, job_python, programs):
    return watch((job_python, programs / "stuck_workers.py"), STUCK)[1]


@pytest.fixture(scope="module")
def native(watch, program):
    return watch(
        [program("stuck_native")], ["deadlocks", "polls", "is_stopped", "spins", "crashes"]
    )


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


def user_lines(sighting):
    return [frame["source"].strip() for frame in frames(sighting) if frame["is_user"]]


def test_a_native_stack_has_lines_and_inlined_calls(native, programs):
    sighting = native[1]["deadlocks"][-1]
    assert user_lines(sighting) == [
        "mutex.lock();  // the second time",
        "lock_twice(mutex);",
        'if (name == "deadlocks") deadlocks();',
        "work(arguments[rank + 1]);",
    ]
    assert "std::mutex::lock()" in functions(sighting)
    files = {frame["file"] for frame in frames(sighting) if frame["is_user"]}
    assert files == {str(programs / "stuck_native.cpp")}


def test_a_native_worker_is_not_disturbed(native):
    result, seen = native
    assert [event["event"] for event in seen["polls"]] == ["Sighting"] * 2
    assert user_lines(seen["polls"][-1])[0].startswith("epoll_wait(")
    assert result.stdout == f"ended by signal {signal.SIGSEGV:d}\n"


def test_a_native_worker_has_a_stack_unless_it_runs(native):
    stopped, spinning = native[1]["is_stopped"][-1], native[1]["spins"][-1]
    assert stopped["activity"] == "stopped"
    assert "SIGSTOP" in user_lines(stopped)[0]
    assert (spinning["activity"], spinning["stack"]) == ("running", None)


def test_a_native_crash_shows_the_crashing_thread(native):
    sighting, _gone = native[1]["crashes"]
    assert sighting["activity"] == "crashing"
    assert "*nowhere = 1" in frames(sighting)[0]["source"]
    assert len(frames(sighting)) > 1
