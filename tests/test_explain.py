"""`ranktape explain` has a page for every code."""

import re

import pytest

SECTIONS = ["Without ranktape", "Usual causes", "Who is blamed", "What to do"]


@pytest.fixture(scope="module")
def listed(ranktape):
    lines = ranktape("explain", expect=0).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    return {line.split()[0] for line in lines}


def test_every_code_in_the_checker_and_the_manual_has_a_page(listed, root):
    emitted = set()
    for path in (root / "check").glob("*.cpp"):
        if not path.stem.endswith("_test"):
            for statement in path.read_text().split(";"):
                # Only a code is a whole string of hyphenated words, but a code may be one word.
                emitted.update(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', statement))
                if re.search(r"diagnosis_?\.add\(|\bcode = ", statement):
                    emitted.update(re.findall(r'"([a-z]+)"', statement))
    manual = (root / "docs" / "findings.md").read_text().split("## Codes")[1].split("\n## ")[0]
    documented = set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE))
    assert {"deadlock", "parameter-mismatch", "rank-killed"} <= emitted & documented
    assert (emitted | documented) - listed == set(), "add a page to docs/codes"


def test_each_page_is_whole_and_fits_a_screen(listed, ranktape):
    for code in listed:
        lines = ranktape("explain", code, expect=0).stdout.splitlines()
        assert [line for line in lines if line[:1].strip()] == [code, *SECTIONS]
        assert max(map(len, lines)) <= 80, code
        assert len(lines) <= 60, code


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("dedlock", "did you mean deadlock?"),
        ("Replica_Drift", "did you mean replica-drift?"),
        ("stalled", "did you mean rank-stalled?"),
        ("error[rank-killed]", "did you mean rank-killed?"),
        ("\x1b[2J", "`ranktape explain` lists the codes"),
    ],
)
def test_a_mistyped_code_gets_a_suggestion(ranktape, typed, advice):
    run = ranktape("explain", typed, expect=2)
    (line,) = run.stderr.splitlines()
    assert line.endswith(advice)
    assert line.isprintable()
    assert run.stdout == ""
