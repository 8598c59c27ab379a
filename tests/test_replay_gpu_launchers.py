"""`replay --on gpu` as the tasks of a launcher, on virtual GPUs and on loopback."""

import json
import socket

import pytest

TORCHRUN = ("RANK", "WORLD_SIZE")
MPIRUN = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
MPICH = ("PMI_RANK", "PMI_SIZE")
SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")


@pytest.fixture
def port():
    """It stays ours, and task 0 can listen on it all the same."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def replay_of(ranktape, ranktape_path, program):
    def record(job):
        sim = ["sim", "--gpus", 1, "--no-check", "-o", "trace"]
        trace = ranktape(*sim, "--", program("replay_workload"), job).folder / "trace"
        return [ranktape_path, "replay", trace, "--on", "gpu", "--json"]

    return record


@pytest.fixture(scope="module")
def tour(replay_of):
    return replay_of("tour")


@pytest.fixture(scope="module")
def hostile(ranktape):
    sim = ["sim", "--gpus", 3, "--hostile", "--no-check", "--"]
    return lambda *command, **options: ranktape(*sim, *command, **options)


@pytest.fixture(scope="module")
def alone(hostile, tour):
    return json.loads(hostile(*tour, expect=0).stdout)


def launcher(names, tasks, setting="", extra=""):
    """Starts tasks as a launcher does. Each leaves its status in a file."""
    task = f'{names[0]}=$task {names[1]}={tasks} {setting} "$@" {extra}; echo $? >status-$task'
    return ["sh", "-c", f"for task in $(seq 0 {tasks - 1}); do ({task}) & done; wait", "sh"]


def statuses(result):
    return [int(path.read_text()) for path in sorted(result.folder.glob("status-*"))]


def test_under_torchrun(hostile, torchrun, tour, alone, port):
    command = torchrun(3, "--no-python", *tour, "--rendezvous", f"127.0.0.1:{port}")
    assert json.loads(hostile(*command, expect=0).stdout) == alone


@pytest.mark.parametrize(("names", "tasks"), [(MPIRUN, 3), (MPICH, 2), (SRUN, 4), (TORCHRUN, 3)])
def test_any_number_of_tasks_gives_one_report(hostile, tour, alone, port, names, tasks):
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port - 1}
    result = hostile(*launcher(names, tasks), *tour, env=master, expect=0)
    assert json.loads(result.stdout) == alone
    assert statuses(result) == [0] * tasks


@pytest.mark.parametrize(("visible", "shares"), [("$task", False), ("1", True)])
def test_tasks_know_a_gpu_whatever_its_ordinal(hostile, tour, alone, port, visible, shares):
    srun = launcher(SRUN, 3, f"CUDA_VISIBLE_DEVICES={visible}")
    report = json.loads(hostile(*srun, *tour, "--rendezvous", f"127.0.0.1:{port}").stdout)
    assert report["digest"] == alone["digest"]
    assert any("3 ranks shared 1 GPU" in note for note in report["replay_notes"]) == shares


def test_task_0_reports_a_hang_of_all(hostile, replay_of, port):
    flags = ("--hang-after", 1, "--rendezvous", f"127.0.0.1:{port}")
    result = hostile(*launcher(MPIRUN, 2), *replay_of("absent"), *flags)
    assert json.loads(result.stdout)["replay_notes"][0].endswith("rank 1 is at the end of the tape")
    assert (statuses(result), result.survivors) == ([1, 0], [])


def test_tasks_with_different_options_are_refused(run, tour, port):
    mpirun = launcher(MPIRUN, 2, extra="--seed $task")
    result = run(*mpirun, *tour, "--rendezvous", f"127.0.0.1:{port}")
    assert "task 1 has another trace, other options or another release" in result.stderr
    assert (statuses(result), result.stdout) == ([2, 2], "")


def test_a_port_that_is_taken(start, run, tour):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [*tour, "--rendezvous", f"127.0.0.1:{server.getsockname()[1]}"]
        leader = run(*command, env={"RANK": 0, "WORLD_SIZE": 2}, expect=2)
        assert "cannot listen" in leader.stderr
        with start(*command, env={"RANK": 1, "WORLD_SIZE": 2}) as follower:
            server.settimeout(60)
            with server.accept()[0] as line:
                line.sendall(b"\0\0\0\2hi")
                assert line.recv(1) == b""
            assert "is not this replay's task 0" in follower.wait().stderr


@pytest.mark.parametrize(
    ("env", "flags", "complaint"),
    [
        ({"PMI_RANK": 1, "PMI_SIZE": 2, "MASTER_ADDR": None}, [], "give them --rendezvous"),
        ({"RANK": 2, "WORLD_SIZE": 2}, [], "RANK is '2', and not a whole number from 0 to 1"),
        ({}, ["--rendezvous", "127.0.0.1"], "expected HOST:PORT"),
    ],
)
def test_bad_settings_are_named(run, tour, env, flags, complaint):
    assert complaint in run(*tour, *flags, env=env, expect=2).stderr


def test_a_batch_script_is_no_launcher(hostile, tour, alone):
    result = hostile(*tour, env={"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, expect=0)
    assert json.loads(result.stdout) == alone
