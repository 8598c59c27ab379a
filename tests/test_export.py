"""`ranktape export` for Perfetto and as JSON Lines, and `--junit`."""

import collections
import itertools
import json
from xml.etree import ElementTree

import pytest
from dump_files import rings_of, write_dumps


@pytest.fixture(scope="module")
def fixtures(root):
    return root / "tests" / "fixtures" / "format-1"


@pytest.fixture(scope="module")
def generate(ranktape):
    return lambda *options: ranktape("generate", *options, "-o", "t", expect=0).folder / "t"


class Chrome:
    """The export, held to the rules by which Perfetto keeps slices and binds arrows."""

    def __init__(self, text):
        self.events = json.loads(text)["traceEvents"]
        self.names = {each["pid"]: each["args"]["name"] for each in self.of(name="process_name")}
        self._tracks = collections.defaultdict(list)
        for each in self.of(ph="X"):
            self._tracks[each["pid"], each["tid"]].append(each)
        for slices in self._tracks.values():
            assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
        starts = {each["id"]: each for each in self.of(ph="s")}
        assert len(starts) == len(self.of(ph="s")) == len(self.of(ph="f", bp="e"))
        ends = [(starts[end["id"]], end) for end in self.of(ph="f")]
        assert all(start["ts"] < end["ts"] for start, end in ends)
        self.arrows = [(self._around(start), self._around(end)) for start, end in ends]

    def of(self, **fields):
        return [each for each in self.events if fields.items() <= each.items()]

    def _around(self, point):
        slices = self._tracks[point["pid"], point["tid"]]
        (found,) = [each for each in slices if each["ts"] < point["ts"] < each["ts"] + each["dur"]]
        return found


@pytest.fixture(scope="module")
def chrome(ranktape):
    return lambda *arguments: Chrome(ranktape("export", *arguments, "--chrome", expect=0).stdout)


def test_arrows_join_the_calls_that_were_paired(chrome, fixtures, check):
    trace = chrome(fixtures / "rank0-validation")
    report = check(fixtures / "rank0-validation")
    assert list(trace.names.values()) == ["rank 0", "rank 1"]
    assert len(trace.of(cat="call")) == report["calls"] == 2 * len(trace.arrows)
    for one, other in trace.arrows:
        assert one["pid"] != other["pid"]
        assert one["args"]["collective"] == other["args"]["collective"]
    assert {each["args"]["line"] for each in trace.arrows[-1]} == {"train.py:24", "train.py:44"}
    messages = [each["args"]["message"] for each in trace.of(cat="finding")]
    assert messages == 2 * [report["findings"][0]["message"]]


@pytest.mark.parametrize("client", ["pytorch", "gloo", "native"])
def test_every_call_of_a_correct_job_has_an_arrow(chrome, generate, client):
    names = set()
    for seed in range(6):
        trace = chrome(generate("--ranks", 8, "--calls", 40, "--seed", seed, "--client", client))
        assert len(trace.of(cat="call")) == 320
        assert len({id(each) for arrow in trace.arrows for each in arrow}) == 320
        for one, other in trace.arrows:
            pair = {one["name"].lower(), other["name"].lower()}
            assert len(pair) == 1 or sorted(name[-4:] for name in pair) == ["recv", "send"]
            assert one["args"]["group"] == other["args"]["group"]
            names.add(len(pair))
    assert names == {1, 2}


def test_some_ranks_can_be_chosen(chrome, generate, ranktape):
    trace = generate("--ranks", 8)
    assert list(chrome(trace, "--ranks", "0,6-7").names.values()) == ["rank 0", "rank 6", "rank 7"]
    for ranks, words in (("9", "none of those ranks"), ("x", "expected a list")):
        run = ranktape("export", trace, "--ranks", ranks, "-o", "trace.json", expect=2)
        assert words in run.stderr
        assert not list(run.folder.iterdir())


def test_every_kind_of_event_can_be_exported(chrome, ranktape, fixtures, events):
    for name in ("every-event", "later-events"):
        assert chrome(fixtures / name).names
        lines = ranktape("export", fixtures / name, "--jsonl", expect=0).stdout.splitlines()
        assert [json.loads(line) for line in lines] == events(fixtures / name)


def test_the_files_name_chooses_the_form(ranktape, fixtures):
    trace = fixtures / "rank0-validation"
    for name, flag in (("a.json", "--chrome"), ("a.jsonl", "--jsonl"), ("a.cpp", "--reproducer")):
        written = ranktape("export", trace, "-o", name, expect=0).folder / name
        assert written.read_text() == ranktape("export", trace, flag, expect=0).stdout
    assert "choose a form" in ranktape("export", trace, "-o", "a.txt", expect=2).stderr


@pytest.fixture(scope="module")
def junit(ranktape):
    def case_of(*arguments, expect):
        run = ranktape(*arguments, "--junit", "results.xml", expect=expect)
        suites = ElementTree.parse(run.folder / "results.xml").getroot()
        (case,) = suites.findall("testsuite/testcase")
        for counted in (suites, suites.find("testsuite")):
            counts = [int(counted.get(name)) for name in ("tests", "failures", "errors")]
            assert counts == [1, len(case.findall("failure")), len(case.findall("error"))]
        assert case.get("classname") == f"ranktape.{arguments[0]}"
        return run, case

    return case_of


@pytest.mark.parametrize("command", ["check", "replay"])
def test_junit_passes_only_what_is_clean(junit, generate, fixtures, command):
    run, case = junit(command, fixtures / "rank0-validation", expect=1)
    assert case.find("failure").get("type") == "collective-mismatch"
    assert case.find("failure").text == run.stdout
    assert (case.get("file").split("/")[-1], case.get("line")) == ("train.py", "24")

    trace = generate()
    run, case = junit(command, trace, "--json", expect=0)
    assert [child.tag for child in case] == ["system-out"]
    assert json.loads(run.stdout)["verdict"] == "clean"

    next(trace.glob("rank1-*")).unlink()
    assert junit(command, trace, expect=3)[1].find("error").get("type") == "inconclusive"
    run, case = junit(command, "absent", expect=2)
    assert case.find("error").get("message") in run.stderr


def test_text_from_a_dump_stays_text(junit, chrome, tmp_path):
    name = '</failure>]]><a b="&\\\x01\uffff'
    rings = rings_of(3)
    for ring in rings:
        ring.call("all_reduce", (4 + ring.rank // 2,), state="scheduled")
        for frame in ring.entries[-1]["frames"]:
            frame["filename"] += name.replace("/", "")
    folder = tmp_path / name.replace("/", "")
    folder.mkdir()
    write_dumps(folder, rings)
    _, case = junit("check", folder, expect=1)
    shown = '<failure>]]><a b="&\\\\x01\\uffff'
    assert case.get("name").endswith(shown)
    assert case.get("file").endswith(shown)
    assert shown in chrome(folder).of(cat="call")[0]["args"]["line"]


def test_junit_replaces_only_its_own_file(ranktape, fixtures, tmp_path):
    command = ["check", fixtures / "rank0-validation", "--junit"]
    (tmp_path / "mine").write_text("mine")
    assert "mine: exists" in ranktape(*command, "mine", cwd=tmp_path, expect=2).stderr
    assert (tmp_path / "mine").read_text() == "mine"
    for _ in range(2):
        ranktape(*command, "results.xml", cwd=tmp_path, expect=1)


@pytest.mark.parametrize("command", ["export --jsonl -o", "report -o", "check --junit"])
@pytest.mark.parametrize(("name", "number"), [("stdout", 1), ("stderr", 2)])
def test_a_redirected_stream_is_written_to_and_not_replaced(
    run, ranktape_path, fixtures, command, name, number
):
    script = f'{{ echo before >&{number}; "$0" {command} /dev/{name} "$1"; }} {number}>log'
    done = run("sh", "-c", script, ranktape_path, fixtures / "rank0-validation")
    assert done.status == (1 if "check" in command else 0)
    log = (done.folder / "log").read_text()
    assert log.startswith("before\n")
    assert "broadcast" in log


def test_each_task_of_a_shared_sweep_has_a_file_of_its_own(ranktape, generate, tmp_path):
    command = ["replay", generate(), "--schedules", 4, "--junit", "results.xml"]
    for task in range(2):
        slurm = {"SLURM_PROCID": task, "SLURM_STEP_NUM_TASKS": 2, "SLURM_NTASKS": 2}
        ranktape(*command, cwd=tmp_path, env=slurm, expect=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["results.0.xml", "results.1.xml"]
