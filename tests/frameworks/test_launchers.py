"""The ways in which jobs are started. Each runs the same DDP job, whose losses are then known."""

import shlex
import shutil

import pytest
from stack_runs import PROGRAMS, free_port, losses_of, slow

pytestmark = slow

SCRIPT = PROGRAMS / "torch_stacks.py"
MPIRUN = shlex.split(
    "mpirun -np 2 --host localhost:2 --oversubscribe --bind-to none --allow-run-as-root"
    " --mca plm isolated --mca oob_tcp_if_include lo"
)
FROM_MPI = "RANK=$OMPI_COMM_WORLD_RANK LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK"
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")


def words(*command):
    return shlex.join(map(str, command))


def side_by_side(first, second):
    return ["sh", "-c", f"{first} & {second}; status=$?; wait $! && exit $status"]


@pytest.fixture(scope="module")
def assert_trained(wrapped, job_python, check):
    """assert_trained(RUN): the job ran as one, and its trace is one clean job of two ranks."""
    expected = losses_of(wrapped(0, [job_python, SCRIPT, "ddp"], expect=0).folder, "ddp")

    def assert_run(run):
        assert run.status == 0, str(run)
        assert losses_of(run.folder, "ddp") == [pytest.approx(each, rel=1e-5) for each in expected]
        report = check(run.folder / "trace")
        assert (report["verdict"], report["ranks"], report["findings"]) == ("clean", 2, [])

    return assert_run


@pytest.fixture
def job(job_python):
    return lambda name="ddp": [job_python, SCRIPT, "--direct", name]


@pytest.fixture
def on_devices(job):
    """on_devices(*MASKS): two processes, each of which sees its own GPU as cuda:0."""
    settings = f"WORLD_SIZE=2 LOCAL_RANK=0 MASTER_PORT={free_port()} {words(*job())}"
    return lambda *masks: side_by_side(
        *(f"CUDA_VISIBLE_DEVICES={mask} RANK={rank} {settings}" for rank, mask in enumerate(masks))
    )


def test_a_device_mask_for_each_process(wrapped, on_devices, assert_trained):
    assert_trained(wrapped(3, on_devices(2, 0)))


def test_one_device_mask_for_two_processes_is_named(wrapped, on_devices, check):
    report = check(wrapped(2, on_devices(1, 1), expect=1).folder / "trace")
    assert [finding["code"] for finding in report["findings"]] == ["duplicate-device"]


@pytest.fixture
def node(job_python):
    """node(NUMBER): the words of one of two torchruns."""
    common = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return lambda number: [
        *(job_python, "-m", "torch.distributed.run", *common, f"--node-rank={number}"),
        *(SCRIPT, "--direct", "ddp"),
    ]


def test_two_torchrun_nodes_on_virtual_gpus(wrapped, node, assert_trained):
    nodes = [f"CUDA_VISIBLE_DEVICES={number} {words(*node(number))}" for number in (0, 1)]
    assert_trained(wrapped(2, side_by_side(*nodes)))


def test_two_torchrun_nodes_record_into_one_folder(
    run, ranktape_path, stack_environment, node, assert_trained
):
    nodes = [words(ranktape_path, "record", "-o", "trace", "--", *node(each)) for each in (0, 1)]
    assert_trained(run(*side_by_side(*nodes), env=stack_environment, timeout=900))


def test_each_attempt_of_torchrun_is_checked_on_its_own(wrapped, torchrun, check):
    job = torchrun(2, "--max-restarts=1", SCRIPT, "--direct", "ddp-faulty")
    run = wrapped(0, ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *job], expect=0)
    assert len(losses_of(run.folder, "ddp-faulty")) == 2
    report = check(run.folder / "trace")
    (finding,) = report["findings"]
    assert (finding["code"], report["unknowns"]) == ("collective-mismatch", [])
    assert "this is in job 1 of the trace's 2" in finding["notes"][-1]
    assert any("dist.barrier()" in site["source"] for site in finding["sites"])


@pytest.fixture
def mpi_task(job):
    settings = f"{FROM_MPI} WORLD_SIZE=$OMPI_COMM_WORLD_SIZE MASTER_PORT={free_port()}"
    return ["sh", "-c", f"{settings} exec {words(*job())}"]


@needs_mpi
def test_mpirun_on_virtual_gpus(wrapped, mpi_task, assert_trained):
    assert_trained(wrapped(2, [*MPIRUN, *mpi_task]))


@needs_mpi
def test_mpirun_starts_a_recorder_for_each_rank(
    run, ranktape_path, stack_environment, mpi_task, assert_trained
):
    record = [ranktape_path, "record", "-o", "trace", "--"]
    assert_trained(run(*MPIRUN, *record, *mpi_task, env=stack_environment, timeout=900))
