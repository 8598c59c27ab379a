"""Plain C++ and CUDA programs. They check their own values."""

import re
import shutil
import sys

import pytest

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self,vader", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "mpi_yield_when_idle", 1]
AVERAGES = "".join(f"GPU {gpu}: 1.5\n" for gpu in range(4))
CORRECT_GRAPHS = ["launches", "branches", "updated", "messages", "misuse", "pooled", "pooled_free"]
CORRECT_GRAPHS += ["user_object"]


@pytest.fixture(scope="module")
def sim(ranktape):
    def run(*job, expect, options=(), gpus=4, **settings):
        command = ["sim", "--gpus", gpus, "-o", "trace", *options, "--", *job]
        return ranktape(*command, expect=expect, **settings)

    return run


@pytest.fixture(scope="module")
def only_finding(check):
    def finding_of(run):
        (finding,) = check(run.folder / "trace")["findings"]
        return finding

    return finding_of


def cited(finding):
    """The source line of each site, by its ranks."""
    lines = {}
    for site in finding["sites"]:
        with open(site["file"]) as source:
            lines[tuple(site["ranks"])] = source.read().splitlines()[site["line"] - 1]
    return lines


def need_mpirun():
    if shutil.which("mpirun") is None:
        pytest.skip("Open MPI is not installed")


@pytest.mark.parametrize("options", [[], ["--hostile"]])
def test_the_example_runs_its_twin(sim, program, options):
    assert sim(program("average"), options=options, expect=0).stdout == AVERAGES


def test_record_wraps_the_same_program(sim, program, ranktape_path, check):
    job = [ranktape_path, "record", "-o", "recorded", "--", program("average")]
    report = check(sim(*job, options=["--no-check"], expect=0).folder / "recorded")
    assert (report["verdict"], report["ranks"], report["calls"]) == ("clean", 4, 4)


@pytest.mark.parametrize("hosts", ["processes", "threads"])
@pytest.mark.parametrize("options", [[], ["--hostile"]])
def test_twins_take_their_turn_in_streams_and_graphs(sim, program, hosts, options):
    sim(program("native_cuda"), hosts, options=options, expect=0)


@pytest.mark.parametrize("layout", ["one_gpu_a_thread", "two_gpus_a_thread", "four_gpus_a_thread"])
def test_t_a_bandwidth_test_is_clean(sim, program, check, layout):
    report = check(sim(program("native_cuda"), layout, expect=0).folder / "trace")
    assert (report["ranks"], report["calls"]) == (4, 20)


def test_a_kernel_without_a_twin_is_named_though_the_program_never_asks(sim, program):
    run = sim(program("native_cuda"), "unchecked_launch", expect=3)
    assert "the CUDA kernel without_twin(float*): give it a host twin" in run.stderr


def test_mpirun_gives_one_job(sim, program, check):
    need_mpirun()
    run = sim(*MPIRUN, program("native_cuda"), "mpi", expect=0)
    report = check(run.folder / "trace")
    assert (report["ranks"], report["calls"]) == (4, 8)


@pytest.mark.parametrize("launcher", [[], MPIRUN], ids=["threads", "mpirun"])
def test_a_mismatch_is_reported_by_file_and_line(sim, program, only_finding, launcher):
    if launcher:
        need_mpirun()
    scenario = "mpi_other_count" if launcher else "other_count"
    finding = only_finding(sim(*launcher, program("native_cuda"), scenario, expect=1))
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [2])
    assert cited(finding)[2,].endswith("// the odd one")
    assert cited(finding)[0, 1, 3].endswith("// the others")


@pytest.mark.parametrize("scenario", ["every_type", "long_buffer", "non_blocking"])
def test_nccl_gives_the_right_values(sim, program, scenario):
    sim(program("native_nccl"), scenario, expect=0)


def test_c1_a_creation_that_nobody_joins_can_be_aborted(sim, program):
    run = sim(program("native_nccl"), "abandoned_creation", options=["--no-check"], expect=0)
    assert run.stdout == "passed: abandoned_creation\n"


def test_32_ranks_fit_a_containers_shared_memory(run, ranktape_path, program, check):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    container = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if shutil.which("unshare") is None or run(*container, "true").status != 0:
        pytest.skip("this user cannot have a private /dev/shm")
    job = ["sim", "--gpus", 32, "-o", "trace", "--", program("native_nccl"), "many_ranks"]
    report = check(run(*container, ranktape_path, *job, expect=0).folder / "trace")
    assert (report["ranks"], report["calls"]) == (32, 32)


@pytest.mark.parametrize("scenario", CORRECT_GRAPHS)
def test_correct_graphs_and_pools_are_clean_under_other_schedules(sim, ranktape, program, scenario):
    run = sim(program("native_graphs"), scenario, expect=0)
    ranktape("replay", run.folder / "trace", "--schedules", 50, expect=0)


def test_c7_each_launch_makes_the_calls_and_a_capture_makes_none(sim, program, events):
    tape = events(sim(program("native_graphs"), "launches", expect=0).folder / "trace")
    own = [event for event in tape if event["rank"] == 0]
    calls = [event for event in own if event["event"] == "Call"]
    assert len(calls) == 3
    assert calls[0]["stream"] == calls[1]["stream"] != calls[2]["stream"]
    completed = sorted(event["call"] for event in own if event["event"] == "Complete")
    assert completed == [call["index"] for call in calls]


def test_c7_another_graph_is_a_mismatch_at_the_captured_line(sim, program, only_finding):
    finding = only_finding(sim(program("native_graphs"), "other_graph", expect=1))
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [1])
    assert cited(finding)[1,].endswith("// the odd one")


def test_c7_a_graphs_branches_can_race(sim, program, only_finding):
    finding = only_finding(sim(program("native_graphs"), "racing_branches", expect=1))
    assert finding["code"] == "buffer-race"


def test_c7_pytorchs_collectives_can_be_captured(forked_jobs):
    names = ["replays", "tensor_op", "non_blocking", "other_graph"]
    # Unchecked, the last job's mismatch still ends the run.
    jobs = forked_jobs("graphed_jobs.py", ["sim", "--gpus", 3], names, expect=1)
    for name in names[:-1]:
        assert jobs.findings[name] == jobs.unknowns[name] == []
    (finding,) = jobs.findings["other_graph"]
    assert (finding["code"], finding["culprits"]) == ("collective-mismatch", [1])
    assert cited(finding)[1,].endswith("# the odd one")


def test_g12_only_a_free_of_unpooled_memory_can_deadlock(sim, program, only_finding):
    assert only_finding(sim(program("native_graphs"), "plain_free", expect=1))["code"] == "deadlock"


def test_an_unsupported_call_has_a_name_and_a_way_forward(sim, program):
    run = sim(program("native_graphs"), "misuse", expect=0)
    assert "do not support cudaGraphCreate: capture the whole graph from streams" in run.stderr


def test_i3_calls_through_handles_are_simulated_and_recorded(sim, program, programs, check):
    run = sim(sys.executable, programs / "native_handles.py", "sum", program("average"), expect=0)
    assert run.stdout == "42.0\n"
    assert check(run.folder / "trace")["calls"] == 2


def test_nvml_agrees_with_a_runtime_that_is_masked_by_uuid(sim, program, programs):
    job = [sys.executable, programs / "native_handles.py", "nvml", program("average")]
    lines = sim(*job, options=["--no-check"], expect=0).stdout.splitlines()
    assert lines == ["index 3", "visible 1", "memory 40 1000 1000", "capability 8 0"]


def test_i4_a_static_runtime_is_told_how_to_link(sim, program, check):
    run = sim(program("average_static"), expect=1)
    assert re.search("statically linked CUDA runtime: link with `nvcc -cudart shared`", run.stderr)
    assert check(run.folder / "trace")["verdict"] == "inconclusive"


def test_an_empty_trace_is_not_clean(sim):
    assert "links NCCL statically" in sim("true", expect=3).stderr
