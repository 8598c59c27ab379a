"""FSDP and DTensor: healthy jobs on virtual GPUs, and faulty ones on gloo."""

import json

import pytest

ALL = [0, 1, 2, 3]
# What rank 0 lists as replicas, and among which ranks.
HEALTHY = {
    "differs_on_purpose": {},
    "stages": {},
    "hybrid": {"head.bias": [0, 2], "head.weight": [0, 2]},
    "sharded_and_split": {"blocks.a.down.bias": [0, 1]},
    "by_hand": {"0.bias": ALL, "0.weight": ALL, "1.scale": ALL},
    "flat_from_meta": {f"{unit}_flat_param": [0, 2] for unit in ("", "blocks.a.", "blocks.b.")},
    "flat_unsharded": {
        f"{layer}.{key}": ALL for layer in ("blocks.a.down", "head") for key in ("bias", "weight")
    },
    "compiled": {},
    "private_name_is_gone": {},
    "left_out": {},
}
# The code, words of the report, and words of its source line.
FAULTY = {
    "wider": ("parameter-mismatch", "blocks.a.up.weight is float32[12, 4]", "fully_shard("),
    "wider_when_saved": ("parameter-mismatch", "up.weight is float32[12, 4]", "fully_shard("),
    "frozen_later": ("parameter-mismatch", "rank 3: head.bias (frozen)", "fully_shard("),
    "reordered": ("parameter-order-mismatch", "silently mixes up", "fully_shard("),
    "units_in_turn": ("parameter-order-mismatch", "rank 3: blocks.b.up.weight", "self.blocks["),
    "flat_in_one_unit": ("parameter-mismatch", "in unit (root)", "FullyShardedDataParallel("),
    "plan_reordered": ("parameter-order-mismatch", "rank 3: blocks.b.up", "parallelize_module("),
    "misplaced": ("parameter-mismatch", "placed as Shard(1)", "layer.weight ="),
}


@pytest.fixture(scope="module")
def healthy(ranktape, job_python, programs):
    job = [job_python, programs / "sharded_jobs.py", "cuda", *HEALTHY]
    return ranktape("sim", "--gpus", 4, "-o", "trace", "--", *job, expect=0)


@pytest.fixture(scope="module")
def healthy_events(healthy, events):
    return events(healthy.folder / "trace")


@pytest.fixture(scope="module")
def findings(ranktape, job_python, programs, check):
    job = [job_python, programs / "sharded_jobs.py", "cpu", *FAULTY]
    run = ranktape("record", "-o", "trace", "--", *job)
    found = check(run.folder / "trace")["findings"]
    assert len(found) == len(FAULTY), str(run)
    return dict(zip(FAULTY, found, strict=True))


def test_what_differs_on_purpose_is_clean(healthy, check):
    report = check(healthy.folder / "trace")
    assert (report["verdict"], report["findings"]) == ("clean", [])


@pytest.mark.parametrize("name", HEALTHY)
def test_replicas_are_listed_and_shards_are_not(healthy, name):
    (line,) = [line for line in healthy.stdout.splitlines() if line.startswith(f'{{"{name}"')]
    assert json.loads(line)[name] == [list(item) for item in sorted(HEALTHY[name].items())]


def test_parameters_left_out_of_a_reduction_are_named(healthy_events):
    own = [each for each in healthy_events if each["event"] == "GradientsMissing"]
    unit = [f"blocks.b.{layer}.{key}" for layer in ("up", "down") for key in ("weight", "bias")]
    assert [each["parameters"]["names"] for each in own if each["rank"] == 0] == [["idle"], unit]
    assert all(each["is_left_out"] for each in own)


def test_a_missing_private_name_costs_only_a_notice(healthy_events):
    notices = [each["what"] for each in healthy_events if each["event"] == "Notice"]
    assert ["foreach_reduce" in each for each in notices if "sharded" in each] == [True] * 4


@pytest.mark.parametrize("name", FAULTY)
def test_the_odd_rank_and_its_parameter_are_named(findings, name):
    code, words, source = FAULTY[name]
    finding = findings[name]
    assert (finding["code"], finding["culprits"]) == (code, [3])
    assert any(words in note for note in finding["notes"])
    assert source in finding["sites"][0]["source"]
