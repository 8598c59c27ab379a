"""Help, the version, and what a mistyped word gets."""

import re
import shlex

import pytest
import tomllib


@pytest.fixture(scope="module")
def helps(ranktape):
    """Each command's, by its name."""
    overview = ranktape("--help", expect=0).stdout
    names = re.findall(r"^  (\w+)  ", overview.split("Subcommands:")[1], re.M)
    assert {"record", "check", "doctor"} <= set(names)
    return {name: ranktape(name, "--help", expect=0).stdout for name in names}


def test_every_command_has_an_example_with_options_that_exist(helps):
    for name, text in helps.items():
        assert "Example" in text, name
        examples = [shlex.split(line) for line in re.findall(r"^  (ranktape .*)", text, re.M)]
        assert name in [words[1] for words in examples]
        for _, command, *words in examples:
            known = re.findall(r"(?:^  |,)(-[\w-]+)", helps[command].split("Example")[0], re.M)
            own = words[: words.index("--")] if "--" in words else words
            assert {word for word in own if word.startswith("-")} <= set(known), name


def test_the_readme_names_every_command(helps, root):
    readme = (root / "README.md").read_text()
    assert [name for name in helps if f"ranktape {name}" not in readme] == []


def test_the_version_is_the_packages(ranktape, root):
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert ranktape("--version", expect=0).stdout == f"ranktape {version}\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("chekc trace", "no command 'chekc' (did you mean check?)"),
        ("simulate --gpus 2 -- true", "did you mean sim?"),
        ("version", "did you mean --version?"),
        ("help check", "no command 'help' (did you mean --help?); see ranktape check --help"),
        ("--verison", "did you mean --version?"),
        ("check trace --jsno", "no option --jsno (did you mean --json?)"),
        ("check trace -json", "did you mean --json?"),
        ("sim --gpu 2 -- true", "did you mean --gpus?"),
        ("record --hang_after=3 -- true", "no option --hang_after (did you mean --hang-after?)"),
        ("record --hang-afer 3 -- true", "did you mean --hang-after?"),
        ("replay trace --shedules 3", "did you mean --schedules?"),
        ("check trace --frobnicate", "no option --frobnicate; see ranktape check --help"),
        ("check trace --\x1b[2J", "no option --\\x1b[2J"),
        ("sim -- true --gpu", "--gpus is required"),
    ],
)
def test_a_mistyped_word_is_named_with_what_may_be_meant(ranktape, words, said):
    run = ranktape(*words.split(), expect=2)
    (line,) = run.stderr.splitlines()
    assert said in line
    assert list(run.folder.iterdir()) == []
