"""`ranktape generate`, against `check`."""

import json
import sys

import pytest

# No tape of a job shows these by itself. docs/detection.md says where each is tested.
NOT_GENERATED = {"replay-hang", "wrong-result", "injected-fault"}


@pytest.fixture(scope="module")
def generate(ranktape):
    def write(*options):
        run = ranktape("generate", *options, "-o", "trace", expect=0)
        return json.loads(run.stdout), run.folder / "trace"

    return write


@pytest.mark.parametrize(
    ("ranks", "calls", "client"),
    [
        (2, 1, "pytorch"),
        (3, 5, "gloo"),
        (4, 100, "native"),
        (12, 77, "pytorch"),
        (72, 40, "pytorch"),
    ],
)
def test_a_correct_job_has_the_size_that_was_asked_for(generate, check, ranks, calls, client):
    for seed in range(4):
        truth, trace = generate(
            "--ranks", ranks, "--calls", calls, "--seed", seed, "--client", client
        )
        assert (truth["fault"], truth["culprits"]) == (None, [])
        report = check(trace)
        assert (report["verdict"], report["ranks"], report["calls"]) == (
            "clean",
            ranks,
            ranks * calls,
        )


def test_every_code_can_be_planted_and_check_names_the_same_culprits(root, generate, check):
    codes = {page.stem for page in (root / "docs" / "codes").glob("*.md")} - NOT_GENERATED
    for code in sorted(codes):
        for ranks, seed in ((4, 1), (24, 2)):
            truth, trace = generate(
                "--ranks", ranks, "--calls", 60, "--seed", seed, "--fault", code
            )
            (finding,) = check(trace)["findings"]
            assert (finding["code"], finding["culprits"]) == (truth["fault"], truth["culprits"])
            assert truth["fault"] == code


def test_a_seed_gives_the_same_bytes(generate):
    def contents(seed):
        _, trace = generate("--seed", seed, "--fault", "deadlock")
        return {file.name: file.read_bytes() for file in trace.iterdir()}

    assert contents(10) == contents("010") != contents(8)


def test_any_scenario_of_the_census_can_be_written(generate, check):
    verdicts = {check(generate("--scenario", seed)[1])["verdict"] for seed in range(30)}
    assert verdicts == {"clean", "faulty", "inconclusive"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--fault", "typo"], "collective-mismatch"),
        (["--fault", "replica-drift", "--calls", 2], "too short"),
        (["--fault", "buffer-race", "--client", "gloo"], "cannot happen"),
        (["--ranks", 1], "--ranks"),
        (["--calls", "0x10"], "--calls: expected a whole number"),
        (["--seed", -1], "--seed: expected a whole number"),
        (["--scenario", 2**64], "--scenario: expected a whole number"),
        (["--fault", ""], "collective-mismatch"),
        (["--scenario", 1, "--ranks", 3], "excludes"),
    ],
)
def test_a_job_that_cannot_be_is_refused(ranktape, options, words):
    run = ranktape("generate", *options, "-o", "trace", expect=2)
    assert words in run.stderr
    assert not list(run.folder.iterdir())


def test_a_trace_is_never_overwritten(ranktape, generate):
    _, trace = generate()
    assert "not an empty folder" in ranktape("generate", "-o", trace, expect=2).stderr


def test_the_mutants_still_fit_the_sources(run, root):
    run(sys.executable, root / "tools" / "mutants.py", "--dry-run", expect=0)
