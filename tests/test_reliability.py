"""The promises of docs/reliability.md, through the command."""

import os
import signal
import stat
import time
from pathlib import Path

import pytest

UNRECORDED = ["env", "-u", "RANKTAPE_TRACE"]
OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]
# Root may write to a read-only folder, unless it gives that right up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def after(script):
    """The words that run a shell script, and then the command that follows them."""
    return ["sh", "-ec", script + '; exec "$@"', "sh"]


def small_disk(kibibytes):
    """The words that give the command after them, and only it, a small file system in disk/."""
    return OWN_MOUNTS + after(f"mkdir disk; mount -t tmpfs -o size={kibibytes}k none disk")


def warnings_of(run):
    return [line for line in run.stderr.splitlines() if line.startswith("ranktape:")]


def expect_unharmed(run, cause):
    assert (run.status, run.stdout, run.survivors) == (7, "sum 6\n", []), str(run)
    assert len(warnings_of(run)) == 1, str(run)
    assert cause in warnings_of(run)[0]
    assert "error[" not in run.stderr
    assert "warning[" not in run.stderr


@pytest.fixture(scope="module")
def allowed(run):
    """allowed(WORDS): the same words, if this machine lets them change a process's rights."""

    def try_words(words):
        trial = run(*words, "true")
        if trial.status != 0:
            pytest.skip(trial.stderr.strip())
        return words

    return try_words


@pytest.fixture(scope="module")
def record(ranktape, ranktape_path, program):
    """record(*ARGS, inside=, output=): `ranktape record` of programs/steady.cpp.

    An outer `ranktape sim` stands for the machine's GPUs, and is spared the trouble.
    """

    def record_steady(*arguments, inside=(), output="trace"):
        gpus = ["sim", "--gpus", 3, "--no-check", "-o", "outer", "--", *UNRECORDED]
        inner = [ranktape_path, "record", "--stop-on-error", "-o", output, "--"]
        return ranktape(*gpus, *inside, *inner, program("steady"), *arguments)

    return record_steady


# No room for any tape, room to begin one rank's, and room to begin all.
@pytest.mark.parametrize("kibibytes", [4, 40, 120])
def test_a_full_disk(record, allowed, kibibytes):
    run = record(1000, inside=allowed(small_disk(kibibytes)), output="disk/trace")
    expect_unharmed(run, "No space left on device")
    assert ("inconclusive" in run.stderr) == (kibibytes > 4)


def test_a_disk_that_has_no_room_for_sealing_keeps_the_open_tapes(record, allowed):
    run = record(10, inside=allowed(small_disk(64)), output="disk/trace")
    expect_unharmed(run, "the trace may be incomplete: cannot write")
    assert "summary:  clean" in run.stderr


def test_a_machine_without_a_temporary_folder(record, allowed):
    locked = "mount --bind {0} {0}; mount -o remount,bind,ro {0}"
    script = "; ".join([locked.format("/tmp"), locked.format("/dev/shm"), "unset TMPDIR"])
    expect_unharmed(record(10, inside=allowed(OWN_MOUNTS + after(script))), "$TMPDIR")


def test_a_file_size_limit(record, check):
    run = record(1000, inside=["prlimit", "--fsize=30000"])
    expect_unharmed(run, "File too large")
    report = check(run.folder / "trace")
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert report["calls"] > 300


def test_a_read_only_folder(record, allowed):
    inside = allowed(AS_A_USER) + after("mkdir -m 500 locked")
    for output in ("locked", "locked/new/trace"):
        expect_unharmed(record(10, inside=inside, output=output), "Permission denied")


def test_a_folder_that_becomes_read_only(record, allowed, check):
    run = record(10, "run", "chmod 500 trace", inside=allowed(AS_A_USER))
    (run.folder / "trace").chmod(0o700)
    expect_unharmed(run, "Permission denied")
    assert check(run.folder / "trace")["verdict"] == "clean"


@pytest.mark.parametrize("what", ["trace", "trace/*", "trace/process*"])
def test_a_trace_that_vanishes(record, what):
    expect_unharmed(record(10, "run", f"sleep 0.2; rm -r {what}"), "No such file")


@pytest.mark.parametrize("mode", [["run", "true"], ["exec"], ["daemon"]], ids=lambda mode: mode[0])
def test_a_rank_may_fork_exec_or_leave_a_thread_running(record, check, mode):
    run = record(10, *mode)
    assert (run.status, run.stdout, warnings_of(run)) == (7, "sum 6\n", [])
    report = check(run.folder / "trace")
    assert (report["findings"], report["calls"]) == ([], 30)
    # The tape of a process that becomes another program has no end.
    assert report["verdict"] == ("inconclusive" if mode == ["exec"] else "clean")


@pytest.fixture(scope="module")
def training(job_python, programs):
    return [job_python, programs / "same_bits.py"]


def bits_of(run):
    lines = sorted(run.stdout.splitlines())
    assert len(lines) == 2, str(run)
    return lines


@pytest.fixture(scope="module")
def plain_bits(run, training):
    return bits_of(run(*training, "gloo", expect=0))


def test_training_gives_the_same_bits_without_the_recorder(ranktape, training, plain_bits, check):
    recorded = ranktape("record", "-o", "trace", "--", *training, "gloo", expect=0)
    assert bits_of(recorded) == plain_bits
    report = check(recorded.folder / "trace")
    assert report["verdict"] == "clean"
    assert report["samples_compared"] > 0


def test_training_gives_the_same_bits_when_the_disk_fills(
    run, ranktape_path, allowed, training, plain_bits
):
    record = [ranktape_path, "record", "--stop-on-error", "-o", "disk/trace", "--"]
    result = run(*allowed(small_disk(32)), *record, *training, "gloo", expect=0)
    assert bits_of(result) == plain_bits
    (warning,) = warnings_of(result)
    assert "No space left on device" in warning
    assert "summary:  inconclusive" in result.stderr


def test_training_on_virtual_gpus_gives_the_same_bits_without_the_recorder(ranktape, training):
    sim = ["sim", "--gpus", 2, "-o", "trace", "--"]
    unrecorded = ranktape(*sim, *UNRECORDED, *training, "nccl", expect=3)
    assert [each.name.split("-")[0] for each in unrecorded.folder.glob("trace/*")] == ["launcher"]
    assert bits_of(ranktape(*sim, *training, "nccl", expect=0)) == bits_of(unrecorded)


@pytest.fixture(scope="module")
def faulty(ranktape):
    words = ["generate", "--fault", "collective-mismatch", "--client", "native", "--calls", 20]
    return ranktape(*words, "-o", "trace", expect=0).folder / "trace"


@pytest.fixture(scope="module")
def recorded(ranktape):
    return ranktape("record", "-o", "trace", "--", "true", expect=0).folder / "trace"


@pytest.mark.parametrize("command", ["record", "sim", "generate", "shrink", "export", "report"])
def test_no_command_writes_over_a_trace(ranktape, faulty, recorded, command):
    words = {
        "record": ["--", "true"],
        "sim": ["--gpus", 1, "--", "true"],
        "generate": [],
        "export": [faulty, "--reproducer"],
    }.get(command, [faulty])
    ranktape(command, "-o", "new", *words, expect=3 if command == "sim" else 0)
    for trace in (recorded, faulty):
        before = {file: file.read_bytes() for file in trace.iterdir()}
        for output in (trace, min(before)):
            # To `record`, a file is a folder that it cannot make, so the job runs unrecorded.
            is_spared = command == "record" and output != trace
            refusal = ranktape(command, "-o", output, *words, expect=0 if is_spared else 2)
            assert str(output) in refusal.stderr
        assert {file: file.read_bytes() for file in trace.iterdir()} == before


def test_a_file_that_does_not_fit_is_an_error_and_is_not_left_behind(run, ranktape_path, faulty):
    words = ["export", faulty, "--reproducer", "-o", "out.cpp"]
    result = run("prlimit", "--fsize=500", ranktape_path, *words, expect=2)
    assert "File too large" in result.stderr
    assert list(result.folder.iterdir()) == []


@pytest.fixture
def running(start, ranktape_path, program, tmp_path_factory):
    """A job on virtual GPUs that never ends, whatever its umask, and its temporary folder."""
    scratch = tmp_path_factory.mktemp("t")
    sim = [ranktape_path, "sim", "--gpus", 3, "-o", "trace", "--", program("ring"), "forever"]
    with start(*after("umask 0"), *sim, env={"TMPDIR": scratch}) as job:
        wait_until(lambda: "running" in job.stdout)
        yield job, scratch


def test_everything_is_private_and_nothing_uses_the_network(running):
    job, scratch = running
    (own,) = scratch.iterdir()
    trace = job.folder / "trace"
    assert (own / "coordinator").is_socket()
    assert {stat.S_IMODE(each.stat().st_mode) for each in (own, trace)} == {0o700}
    assert [stat.S_IMODE(each.stat().st_mode) for each in trace.iterdir()] == 4 * [0o600]

    local = {}  # the paths of Unix sockets, by inode
    for line in Path("/proc/net/unix").read_text().splitlines()[1:]:
        inode, *path = line.split(maxsplit=7)[6:]
        local[f"socket:[{inode}]"] = "".join(path)
    sockets, shared = [], set()
    for pid in job.family():
        for number in os.listdir(f"/proc/{pid}/fd"):
            target = os.path.realpath(f"/proc/{pid}/fd/{number}").rpartition("/")[2]
            sockets += [target] if target.startswith("socket:") else []
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if line.split()[1] == "rw-s":
                shared.add(line.split(maxsplit=5)[5])
    assert {local.get(each, "on the network") for each in sockets} == {"", str(own / "coordinator")}
    # Memory that is shared is a tape, or has no name by which another user could open it.
    assert {each for each in shared if not each.startswith(str(trace))} == {
        "/memfd:ranktape-arena (deleted)"
    }


def test_what_is_written_later_is_private_too(run, ranktape_path, faulty):
    for words in (
        ["record", "-o", "out", "--", "true"],
        ["generate", "-o", "out"],
        ["shrink", faulty, "-o", "out"],
    ):
        folder = run(*after("umask 0"), ranktape_path, *words, expect=0).folder / "out"
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()} == {0o600}


def test_a_dead_coordinator_ends_its_ranks_with_the_cause(running, check):
    job, _ = running
    os.kill(job.pid, signal.SIGKILL)
    wait_until(lambda: job.family() == [])
    assert job.stderr.count("a call failed") == 3
    assert "lost the virtual GPUs' coordinator: `ranktape sim` has ended" in job.stderr
    assert all(each["culprits"] == [] for each in check(job.folder / "trace")["findings"])


def test_a_dead_rank_frees_the_others(running, events, check):
    job, _ = running
    victim = min(job.folder.glob("trace/process-*"))
    os.kill(int(victim.name.split("-")[2]), signal.SIGKILL)
    (rank,) = (each["own_rank"] for each in events(victim) if each["event"] == "CommCreate")
    run = job.wait()
    assert (run.status, run.survivors) == (1, [])
    findings = check(run.folder / "trace")["findings"]
    assert [(each["code"], each["culprits"]) for each in findings] == [("rank-killed", [rank])]


@pytest.mark.parametrize(("seconds", "status", "output"), [(0.5, 0, "done\n"), (600, 3, "")])
def test_a_rank_that_outlasts_the_command_is_not_blamed(
    ranktape, job_python, check, seconds, status, output
):
    job = Path(__file__).parent / "programs" / "lingering_rank.py"
    run = ranktape("sim", "--gpus", 2, "-o", "trace", "--", job_python, job, seconds)
    assert (run.status, run.stdout, run.survivors) == (status, output, []), str(run)
    assert check(run.folder / "trace")["findings"] == []


def test_a_recorded_job_outlives_its_launcher(record, check):
    launcher = "$(ls trace/launcher-* | cut -d- -f3)"
    # The shell stays until the job's output ends, as a batch script would.
    inside = ["sh", "-c", '"$@" | cat', "sh"]
    run = record(10, "run", f"kill -KILL {launcher}", inside=inside)
    assert (run.stdout, warnings_of(run)) == ("sum 6\n", [])
    report = check(run.folder / "trace")
    assert (report["findings"], report["calls"]) == ([], 30)
