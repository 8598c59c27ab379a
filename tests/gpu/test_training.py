"""PyTorch's DDP on two ranks that share the GPU: recorded, checked and replayed."""

import json
import re

import pytest

STEPS = 4


@pytest.fixture(scope="module")
def training(machine, torchrun, programs):
    return torchrun(2, *machine.sharing_python(), programs / "shared_gpu_ddp.py", STEPS)


@pytest.fixture(scope="module")
def healthy(machine, training):
    return machine.record("ddp_healthy", *training, expect=0)


def losses_in(result):
    return sorted(re.findall(r"^rank \d step \d+ loss \S+$", result.stdout, re.M))


def test_a_healthy_job_is_clean(healthy, check):
    report = check(healthy.folder / "trace")
    assert (report["verdict"], report["findings"], report["ranks"]) == ("clean", [], 2)


def test_recording_leaves_the_losses_as_they_are(machine, training, healthy):
    assert len(losses_in(healthy)) == 2 * STEPS
    assert losses_in(healthy) == losses_in(machine.run(*training, expect=0))


def test_every_call_completes(healthy, events):
    recorded = events(healthy.folder / "trace")
    calls = [(each["tape"], each["index"]) for each in recorded if each["event"] == "Call"]
    done = [(each["tape"], each["call"]) for each in recorded if each["event"] == "Complete"]
    assert len(calls) > 2 * STEPS
    assert sorted(done) == sorted(calls)


def test_a_healthy_job_replays_on_the_machine(healthy, ranktape):
    result = ranktape("replay", healthy.folder / "trace", "--on", "sim", "--json", expect=0)
    assert json.loads(result.stdout)["verdict"] == "clean"


def test_a_healthy_job_replays_on_the_gpu(machine, healthy, events):
    trace = healthy.folder / "trace"
    report = machine.replay(trace)
    calls = sum(each["event"] == "Call" for each in events(trace))
    assert report["replay_notes"][0] == f"{calls} calls reissued, and all finished"
    assert report["replay_notes"][1].endswith(" outputs verified")
    assert report["on"] == ("gpu" if machine.is_real else "virtual-gpu")
    assert report["digest"] == machine.virtual_twin().replay(trace)["digest"]


def test_recording_a_replay_gives_the_same_calls(machine, healthy, events):
    def calls_by_tape(trace):
        tapes = {}
        for each in events(trace):
            if each["event"] == "Call":
                tapes.setdefault(each["tape"], []).append(json.dumps(each["signature"]))
        return sorted(tapes.values())

    trace = healthy.folder / "trace"
    command = [machine.ranktape, "replay", trace, "--on", "gpu", "--seed", 1]
    replayed = machine.record("ddp_replayed", *command, expect=0)
    assert calls_by_tape(replayed.folder / "trace") == calls_by_tape(trace)


def test_validation_on_rank_0_alone_is_found(machine, torchrun, root, check, events):
    script = root / "examples" / "rank0_validation" / "broken.py"
    job = torchrun(2, *machine.sharing_python(), script)
    flags = ["--stop-on-error", "--hang-after", 30]
    result = machine.record("ddp_rank0_validation", *job, flags=flags)
    assert result.status != 0
    assert result.survivors == []

    # The example falls back to gloo if it finds no GPU, and that must not pass for a GPU's result.
    created = [event for event in events(result.folder / "trace") if event["event"] == "CommCreate"]
    assert {event["backend"] for event in created} == {"nccl"}

    [finding] = check(result.folder / "trace")["findings"]
    assert (finding["code"], finding["evidence"]) == ("collective-mismatch", "observed")
    lines = script.read_text().splitlines()
    sources = {tuple(site["ranks"]): lines[site["line"] - 1] for site in finding["sites"]}
    assert "model(features)" in sources[(0,)]
    assert "dist.broadcast(val_loss" in sources[(1,)]
