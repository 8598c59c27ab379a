"""The replay's kernels do what their host twins do."""


def test_the_kernels_agree_with_their_twins(machine, program):
    result = machine.run(program("replay_kernels"), is_hostile=True, expect=0)
    answers = dict(line.split(": ") for line in result.stdout.splitlines())
    assert int(answers.pop("wrong elements")) > 0  # so the tallies that agree are not all empty
    assert answers == {
        "compared": str(12 * 2 * 7 + 1),
        "fills that differ": "0",
        "verifies that differ": "0",
        "a delay lasts": "true",
        "a signalled gate": "holding with the stream held, then passed with the stream let go",
        "a released gate": "holding with the stream held, then passed with the stream let go",
        "a lone gate": "expired with the stream let go",
    }
