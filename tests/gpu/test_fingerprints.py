"""The fingerprint kernel gives the bits of its host twin."""

import json

import pytest

ON_HOST, ON_DEVICE = 1, 2


@pytest.mark.parametrize("company", ["nccl", "alone"])
def test_device_and_host_give_the_same_values(machine, program, company):
    mebibytes = 1024 if machine.is_real else 2
    command = (program("fingerprints"), mebibytes, company)
    job = machine.record(f"fingerprints_{company}", *command, flags=["--no-check"], expect=0)
    shown = machine.run_command(machine.ranktape, "show", "--json", job.folder / "trace", expect=0)
    events = [json.loads(line) for line in shown.stdout.splitlines()]
    assert [event for event in events if event["event"] == "Notice"] == []

    samples = {event["index"]: event for event in events if event["event"] == "Sample"}
    values = {ON_HOST: {}, ON_DEVICE: {}}
    for event in events:
        if event["event"] == "Fingerprints":
            sample = samples[event["sample"]]
            values[sample["group"]][sample["model"]] = event["values"]
    assert [len(values[ON_HOST][model]) for model in (1, 2, 3)] == [702, 1, 702]
    assert values[ON_DEVICE] == values[ON_HOST]
