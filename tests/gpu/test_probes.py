"""The rules of NCCL and CUDA that the machine relies on, asked of the GPU itself."""

import re

import pytest
from gpu.expected_answers import EXPECTED


def answers_in(result):
    answers = {}
    for question, rank, answer in re.findall(r"^(\w\d+\.\w+) (\d+): (.*)$", result.stdout, re.M):
        answers.setdefault(question, {})[int(rank)] = answer
    return answers


# Recording must not change an answer. Probes break rules on purpose, so nothing is checked.
@pytest.mark.parametrize("is_recorded", [False, True], ids=["unrecorded", "recorded"])
@pytest.mark.parametrize("name", EXPECTED)
def test_answers_follow_the_rules(machine, program, name, is_recorded):
    if is_recorded:
        result = machine.record(name, program(name), flags=["--no-check"])
    else:
        result = machine.run(program(name))
    expected = {
        question: {rank: answer for rank, answer in enumerate(answers) if answer is not None}
        for question, answers in EXPECTED[name].items()
    }
    assert answers_in(result) == expected, str(result)
    assert result.status == 0, str(result)
