"""`shrink`, `export --reproducer`, and the cuts of `replay`, on virtual GPUs."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest

# The program, its argument, its GPUs, and the finding's code and evidence.
FAULTS = {
    "mismatch": ("ring", "count", 3, "collective-mismatch", "observed"),
    "missing": ("ring", "skip", 3, "unmatched-call", "observed"),
    "deadlock": ("ring", "deadlock", 3, "deadlock", "observed"),
    "killed": ("ring", "kill", 3, "rank-killed", "observed"),
    "opposite_orders": ("timing_faults", "opposite_orders", 2, "deadlock", "possible"),
    "send_first": ("timing_faults", "send_first", 2, "deadlock", "possible"),
    "free_between": ("timing_faults", "free_between", 2, "deadlock", "possible"),
}


@pytest.fixture(scope="module")
def sim(ranktape):
    @functools.cache
    def record(gpus, *command, flags=()):
        options = ["--gpus", gpus, *(flags or ["--no-check"]), "-o", "trace"]
        return ranktape("sim", *options, "--", *command).folder / "trace"

    return record


@pytest.fixture(scope="module")
def trace_of(sim, program):
    return lambda name, argument, gpus=3: sim(gpus, program(name), argument)


@pytest.fixture(scope="module")
def race(root):
    return root / "tests/fixtures/format-1/read-before-wait"


@pytest.fixture(scope="module")
def shrink(ranktape):
    @functools.cache
    def run_shrink(trace):
        run = ranktape("shrink", trace, "-o", "small", "--json", expect=0)
        return json.loads(run.stdout), run.folder / "small"

    return run_shrink


@pytest.fixture(scope="module")
def compile_program(run, build_dir):
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build_dir / "CMakeCache.txt").read_text(), re.M))
    libraries = [Path(cache[f"RANKTAPE_{name}_LIBRARY"]) for name in ("NCCL", "CUDART")]
    flags = [f"-isystem{cache[f'RANKTAPE_{name}_INCLUDE_DIR']}" for name in ("NCCL", "CUDA")]
    flags += [*libraries, *(f"-Wl,-rpath,{library.parent}" for library in libraries)]

    def compile_source(source):
        compiler = [cache["CMAKE_CXX_COMPILER"], "-std=c++17", "-g", "-Wall", "-Werror", "-pthread"]
        return run(*compiler, source, *flags, "-o", "program", expect=0).folder / "program"

    return compile_source


@pytest.fixture(scope="module")
def reproducer(ranktape, compile_program):
    @functools.cache
    def build(trace):
        run = ranktape("export", trace, "--reproducer", "-o", "reproducer.cpp", expect=0)
        source = run.folder / "reproducer.cpp"
        return source.read_text(), compile_program(source)

    return build


def kinds(report):
    return [(finding["code"], finding["evidence"]) for finding in report["findings"]]


def lines(finding):
    return {(site["file"], site["line"]) for site in finding["sites"]}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_finding_survives_shrinking_and_export(fault, trace_of, shrink, check, reproducer, sim):
    *job, code, evidence = FAULTS[fault]
    whole = check(trace_of(*job))
    summary, small = shrink(trace_of(*job))
    report = check(small)
    assert kinds(report) == kinds(whole) == [(code, evidence)]
    assert lines(report["findings"][0]) == lines(whole["findings"][0])
    culprits = [summary["ranks_kept"][rank] for rank in report["findings"][0]["culprits"]]
    assert culprits == whole["findings"][0]["culprits"]
    assert summary["after"]["calls"] == report["calls"] < whole["calls"]

    source, program = reproducer(small)
    assert "Note:" not in source
    again = check(sim(report["ranks"], program))
    assert kinds(again) == [(code, evidence)]
    assert again["findings"][0]["culprits"] == report["findings"][0]["culprits"]
    if evidence == "possible":
        schedule = re.search(r"--schedule (\S+)", source)[1]
        hung = sim(report["ranks"], program, flags=("--schedule", schedule))
        assert kinds(check(hung)) == [(code, "observed")]


def test_a_stalled_rank_stalls_in_the_reproducer_too(sim, program, shrink, check, reproducer):
    trace = sim(3, program("ring"), "stall", flags=("--hang-after", 1))
    summary, small = shrink(trace)
    [finding] = check(small)["findings"]
    assert finding["code"] == "rank-stalled"
    assert [summary["ranks_kept"][rank] for rank in finding["culprits"]] == [1]
    assert lines(finding) == lines(check(trace)["findings"][0])

    source, stalling = reproducer(small)
    assert "Note:" not in source and "--hang-after" in source
    [again] = check(sim(summary["after"]["ranks"], stalling, flags=("--hang-after", 1)))["findings"]
    assert (again["code"], again["culprits"]) == ("rank-stalled", finding["culprits"])


def test_a_race_with_a_tensor_op_survives_shrinking_and_export(
    race, shrink, check, reproducer, sim
):
    summary, small = shrink(race)
    [finding] = check(small)["findings"]
    assert (finding["code"], lines(finding)) == ("buffer-race", lines(check(race)["findings"][0]))
    assert [summary["ranks_kept"][rank] for rank in finding["culprits"]] == [1]
    assert summary["after"]["calls"] <= 2

    source, racing = reproducer(small)
    assert "average = gradient / 2" in source
    [again] = check(sim(summary["after"]["ranks"], racing))["findings"]
    assert (again["code"], again["culprits"]) == ("buffer-race", finding["culprits"])


@pytest.mark.parametrize(("job", "gpus"), [("tour", 3), ("threads", 2), ("grouped", 2)])
def test_a_reproducer_makes_the_same_calls(job, gpus, trace_of, reproducer, sim, check, events):
    def signatures(trace):
        calls = [event for event in events(trace) if event["event"] == "Call"]
        return sorted(json.dumps([call["rank"], call["signature"]]) for call in calls)

    trace = trace_of("replay_workload", job, gpus)
    again = sim(gpus, reproducer(trace)[1])
    assert kinds(check(again)) == kinds(check(trace))
    assert signatures(again) == signatures(trace) != []


def test_a_pytorch_trace_keeps_its_blame_and_its_advice(root, shrink, check, reproducer, sim):
    trace = root / "tests/fixtures/format-1/rank0-validation"
    _, small = shrink(trace)
    report = check(small)
    assert report["calls"] <= 10
    for part in ("code", "message", "culprits", "help"):
        assert report["findings"][0][part] == check(trace)["findings"][0][part]
    source, program = reproducer(small)
    assert "prediction = model(features)" in source
    assert kinds(check(sim(2, program))) == [("collective-mismatch", "observed")]


def test_source_lines_stay_comments(programs, compile_program, sim, reproducer, check, tmp_path):
    call = "    need(ncclAllReduce(buffer, buffer, count, ncclFloat, ncclSum, comm, nullptr));"
    odd_call = (
        "ncclAllReduce(buffer, buffer, count, /*\x1b*/ \\\nncclFloat, ncclSum, comm, nullptr);"
    )
    source = tmp_path / "ring\n#error.cpp"
    source.write_text((programs / "ring.cpp").read_text().replace(call, odd_call))
    text, program = reproducer(sim(3, compile_program(source), "count"))
    assert "ring\\x0a#error.cpp" in text
    assert "/*\\x1b*/ \\" in text
    assert kinds(check(sim(3, program))) == [("collective-mismatch", "observed")]


def test_shrink_says_what_it_kept(ranktape, trace_of):
    run = ranktape("shrink", trace_of("ring", "deadlock"), "-o", "small", expect=0)
    assert "error[deadlock]: ranks 0-1 " in run.stdout
    assert re.search(r"kept: +ranks \S+ of 3, \d of \d+ calls", run.stdout)
    assert "changed:  messages to a rank that was left out go to the next" in run.stdout


def test_nothing_is_overwritten_or_written_in_vain(ranktape, trace_of, tmp_path):
    def refusal(*arguments):
        return ranktape(*arguments, cwd=tmp_path, expect=2).stderr

    shutil.copytree(trace_of("ring", "count"), tmp_path / "trace")
    (tmp_path / "mine").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    assert "no finding to keep" in refusal("shrink", trace_of("ring", "healthy"), "-o", "small")
    for occupied in ("trace", "mine"):
        assert "not an empty folder" in refusal("shrink", "trace", "-o", occupied)
    assert "lies inside" in refusal("shrink", "trace", "-o", "trace/small")
    assert "mine: exists" in refusal("export", "trace", "--reproducer", "-o", "mine")
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "mine").read_text() == "mine"


def test_replay_cuts_and_says_so(ranktape, trace_of):
    def replay(*flags, expect):
        run = ranktape("replay", trace_of("ring", "count"), "--json", *flags, expect=expect)
        return json.loads(run.stdout)

    early = replay("--until", 3, expect=0)
    assert early["calls"] == 9
    assert "#3" in early["changes"][0]
    assert replay("--until", 4, expect=1)["findings"][0]["culprits"] == [1]
    pair = replay("--ranks", "1,2", "--max-bytes", 16, expect=1)
    assert (pair["ranks"], pair["findings"][0]["culprits"]) == (2, [1])
    assert len(pair["changes"]) == 2
    assert replay("--ranks", "0,2", expect=3)["findings"] == []


def test_ranks_needs_only_their_own_tapes(ranktape, trace_of, tmp_path):
    for tape in trace_of("ring", "healthy").iterdir():
        shutil.copy(tape, tmp_path)
    max(tmp_path.glob("[!l]*.tape")).unlink()  # any but the launcher's
    complaint = ranktape("replay", tmp_path, "--ranks", "0-2", expect=2).stderr
    held = re.search(r"it holds ranks (.*)", complaint)[1].replace(" ", "")
    report = json.loads(ranktape("replay", tmp_path, "--ranks", held, "--json", expect=0).stdout)
    assert (report["ranks"], report["calls"]) == (2, 10)


def test_a_schedule_that_cites_an_event_goes_only_with_cuts_that_keep_it(ranktape, race, check):
    replay = ("replay", race, "--schedule", check(race)["findings"][0]["schedule"])
    assert "which --ranks changes" in ranktape(*replay, "--ranks", 1, expect=2).stderr
    assert "buffer-race" in ranktape(*replay, "--until", 3, "--max-bytes", 64, expect=1).stdout


@pytest.mark.parametrize("back_end", ["sim", "gpu"])
@pytest.mark.parametrize("place", ["0-9999", "99-9", "0-0"])
def test_a_schedule_of_another_trace_is_refused(ranktape, race, back_end, place):
    options = ("--on", back_end, "--schedule", f"v2h-0-0-524288-0-0-{place}")
    assert "of another trace" in ranktape("replay", race, *options, expect=2).stderr


def test_an_empty_schedule_is_not_taken_for_none(ranktape, race):
    assert "no schedule string" in ranktape("replay", race, "--schedule", "", expect=2).stderr


def test_export_takes_a_dash_for_standard_output(ranktape, race):
    run = ranktape("export", race, "--reproducer", "-o", "-", expect=0)
    assert "int main()" in run.stdout
    assert not list(run.folder.iterdir())


def test_a_cut_trace_runs_on_fewer_gpus(ranktape_path, trace_of, sim, check, events):
    cuts = ["--ranks", "0,2", "--until", 2, "--max-bytes", 8]
    trace = sim(2, ranktape_path, "replay", trace_of("ring", "count"), "--on", "gpu", *cuts)
    report = check(trace)
    assert (report["verdict"], report["ranks"]) == ("clean", 2)
    counts = [each["signature"]["count"] for each in events(trace) if each["event"] == "Call"]
    assert counts == [2, 2, 2, 2]


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--ranks", "1-", "expected a list"),
        ("--ranks", "2-4", "no tape of ranks 3-4; it holds ranks 0-2"),
        ("--until", "0", "expected a whole number from 1"),
        ("--max-bytes", "1.5M", "expected a size"),
        ("--max-bytes", "99999999999G", "expected a size"),
    ],
)
def test_a_bad_cut_names_its_cause(ranktape, trace_of, flag, value, cause):
    assert cause in ranktape("replay", trace_of("ring", "healthy"), flag, value, expect=2).stderr
