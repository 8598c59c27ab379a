"""`ranktape report`, and its page in headless Chromium."""

import json
import shutil

import pytest
from browser import Browser, find_chromium
from dump_files import rings_of, write_dumps

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not find_chromium():
        pytest.skip("there is no Chromium; on Debian, ./dev test installs it")
    with Browser(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def view(ranktape, browser):
    """view(TRACE): the browser, on the trace's page. No page may complain or fetch anything."""

    def expect_silence():
        assert browser.complaints() == []
        assert len(browser.requests()) == 1

    def open_page(trace, **options):
        browser.open(ranktape("report", trace, expect=0).folder / "report.html", **options)
        expect_silence()
        return browser

    yield open_page
    expect_silence()


@pytest.fixture(scope="module")
def validation(root):
    return root / "tests" / "fixtures" / "format-1" / "rank0-validation"


@pytest.fixture(scope="module")
def generate(ranktape):
    def write(fault, ranks=8, calls=60, seed=1):
        options = ["--fault", fault, "--ranks", ranks, "--calls", calls, "--seed", seed]
        return ranktape("generate", *options, "-o", "trace", expect=0).folder / "trace"

    return write


def arguments_in(page):
    return dict(zip(page.texts(".details dt"), page.texts(".details dd"), strict=True))


def is_chosen_in_sight(page):
    return page.evaluate(
        "{const cell = chosen.getBoundingClientRect();"
        "const track = chosen.parentNode.getBoundingClientRect();"
        "const lanes = chosen.closest('.lanes').getBoundingClientRect();"
        "cell.left >= track.left - 1 && cell.right <= track.right + 1"
        " && cell.top >= lanes.top && cell.bottom <= lanes.bottom}"
    )


def test_the_finding_comes_first_and_the_lanes_open_at_its_call(view, validation, check):
    page = view(validation)
    (finding,) = check(validation)["findings"]
    assert page.each("section", "node.id")[:2] == ["findings", "calls"]
    assert page.text("h1") == finding["message"]
    assert page.texts(".site mark") == ["model(features)", "dist.broadcast(val_loss, src=0)"]
    assert is_chosen_in_sight(page)
    assert f"collective {arguments_in(page)['Collective']};" in page.text(".context")


def test_a_click_shows_a_calls_arguments_and_stack(view, validation):
    page = view(validation)
    assert "_sync_buffers" not in page.text(".stack")
    page.click(".stack button")
    assert "_sync_buffers" in page.text(".stack")
    page.click(".lane[data-lane='1'] .cell.begins")
    arguments = arguments_in(page)
    assert (arguments["Dtype"], arguments["Root"]) == ("float32", "rank 0")
    assert page.texts("dd mark")[0] == "1"
    assert page.texts("dd .quiet")[0] == "rank 0: 64"
    assert "train.py:44" in page.texts(".stack .own")[0]


def test_the_keyboard_alone_reaches_every_call(view, validation):
    page = view(validation)
    divergence = arguments_in(page)["Collective"]
    for _ in range(30):
        if page.evaluate("document.activeElement.role") != "grid":
            page.press("Tab")
    page.press("Home", "ArrowRight")
    assert arguments_in(page)["Collective"] == "#1"
    page.press("ArrowDown", "End")
    assert page.each("#chosen.end", "node.closest('.lane').dataset.lane") == ["1"]
    page.press("p")
    assert arguments_in(page)["Collective"] == divergence
    page.press("/", *"#7", "Enter")
    assert arguments_in(page)["Collective"] == "#7"
    page.press("/", *"ALL_REDUCE", "Enter")
    assert page.text(".details h3 code") == "all_reduce"
    page.press("r", "9", "Enter")
    assert page.text("[role=status]") == "The ranks are 0 to 1"
    page.press("Escape", "-", "-", "f")
    assert arguments_in(page)["Collective"] == divergence
    assert is_chosen_in_sight(page)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_contrast_in_either_theme(view, generate, programs, theme):
    measure = (programs / "contrast.js").read_text()
    for fault in ("deadlock", "replica-drift", "parameter-mismatch"):
        page = view(generate(fault), theme=theme)
        assert page.evaluate(measure) == {"isDark": theme == "dark", "faint": []}
    page.click("header button")
    assert page.evaluate(measure)["isDark"] == (theme == "light")


def test_a_narrow_window_needs_no_sideways_scrolling(view, validation):
    page = view(validation, width=400)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_viewer_without_scripts_shows_the_text(view, validation):
    page = view(validation, runs_scripts=False)
    assert page.text("#plain").startswith("error[collective-mismatch]")


def test_every_code_gets_a_page_that_blames_whom_check_blames(view, generate, check):
    pictures = {
        "deadlock": "#waits .edge.cycle",
        "rank-stalled": "#waits .node.blamed",
        "rank-silent": "#waits .node.blamed",
        "parameter-order-mismatch": "#layouts mark.odd",
        "model-changed": "#layouts mark.odd",
        "replica-drift": "#drift .blamed",
        "message-mismatch": ".cell.odd",
        "buffer-race": ".cell.begins",
        "rank-killed": ".cell.end.blamed",
    }
    for fault, picture in pictures.items():
        trace = generate(fault)
        page = view(trace)
        (finding,) = check(trace)["findings"]
        assert page.text("h1") == finding["message"]
        assert page.texts(picture), fault
        assert bool(page.texts(".lane .tag.bad")) == bool(finding["culprits"]), fault


def test_a_node_of_the_graph_leads_to_its_call(view, generate):
    page = view(generate("rank-stalled"))
    _, name, number = page.texts(".node.waiting code")[0].split()
    page.click(".node.waiting")
    assert (page.text(".details h3 code"), arguments_in(page)["Collective"]) == (name, number)
    assert page.evaluate("document.activeElement.role") == "grid"


@pytest.mark.parametrize(
    ("fault", "drawn"), [("rank-killed", []), ("deadlock", ["rank 0", "rank 6"])]
)
def test_nobody_is_said_to_wait_for_a_rank_whose_tape_is_lost(view, generate, fault, drawn):
    trace = generate(fault, calls=150, seed=2)
    (tape,) = trace.glob("rank3-*")
    tape.unlink()
    assert view(trace).texts(".node b") == drawn


def test_a_crash_shows_its_stack(view, generate):
    page = view(generate("rank-killed", calls=150, seed=2))
    assert page.text(".details h3 code") == "SIGSEGV"
    assert page.texts(".site figcaption b")[0] in page.texts(".stack .own")[0]


def test_a_clean_trace_says_so(view, generate):
    page = view(generate("none"))
    assert page.text("h1") == "No divergence in 480 calls"
    assert page.texts(".bad, .odd, .flag, #waits") == []


def test_1024_ranks_fold_and_any_of_them_can_be_found(view, generate, check):
    trace = generate("collective-mismatch", ranks=1024, calls=40)
    page = view(trace)
    assert page.text("h1") == check(trace)["findings"][0]["message"]
    assert page.texts("#chosen.blamed")
    assert int(page.each(".lanes", "node.ariaRowCount")[0]) < 50
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    assert is_chosen_in_sight(page)
    page.click("#chosen")
    page.press("r", *"1023", "Enter")
    assert page.texts(".details h3")[0].endswith(" on rank 1023")


def test_ranks_that_do_not_fold_get_elements_only_in_sight(view, tmp_path):
    rings = rings_of(200)
    for ring in rings:
        for _ in range(20):
            ring.call("all_reduce", line=ring.rank + 1)
    write_dumps(tmp_path, rings)
    page = view(tmp_path)
    assert page.each(".lanes", "node.ariaRowCount") == ["200"]
    page.click("#chosen")
    page.press("r", *"150", "Enter")
    assert "rank 150" in page.texts(".lane .name b")
    assert len(page.texts(".lane")) < 10
    assert is_chosen_in_sight(page)


def test_calls_keep_their_numbers_where_earlier_ones_were_dropped(view, ranktape, program):
    flags = ["--gpus", 3, "--max-size", "256K", "-o", "trace"]
    run = ranktape("sim", *flags, "--", program("long_job"), 6000, 5990, expect=1)
    page = view(run.folder / "trace")
    assert "collective #5991" in page.text(".context")
    assert arguments_in(page)["Collective"] == "#5991"
    page.click("#chosen")
    page.press("Home")
    dropped = int(page.text("#chosen.gap b").removesuffix(" calls dropped"))
    page.press("ArrowRight")
    assert arguments_in(page)["Collective"] == f"#{dropped + 1}"


def test_labels_and_a_frameworks_steps_are_shown(ranktape, validation, browser, tmp_path):
    """views_test follows them from the tape to the page's data."""
    html = ranktape("report", validation, "-o", "-", expect=0).stdout
    html = html.replace('"label":""', '"label":"metric loss"').replace('"step":""', '"step":"fit"')
    (tmp_path / "page.html").write_text(html)
    browser.open(tmp_path / "page.html")
    assert "metric loss" in browser.text("#chosen")
    assert arguments_in(browser)["Carries"] == "metric loss"
    assert browser.texts(".site .via").count("step fit") == 2


def test_text_from_a_tape_stays_text(view, forked_jobs, tmp_path):
    jobs = forked_jobs("markup_jobs.py", ["record"], ["other_shape", "drift", "exception"])
    trace = shutil.copytree(jobs.run.folder / "trace", tmp_path / "<img src=x>{{text}}")
    page = view(trace)
    assert "<img src=x>{{text}}" in page.evaluate("document.title")
    for number, part in enumerate(("#layouts", "#drift", "#waits")):
        page.evaluate(
            f"{{const jobs = document.querySelector('select'); jobs.selectedIndex = {number};"
            "jobs.onchange()}"
        )
        assert MARKUP in page.text(part)
        assert page.texts("img") == []
    assert MARKUP in page.text("#findings")
    assert arguments_in(page)["Message"].endswith("\"'&amp;\\x1b[2J\\uffff")
    assert len(page.texts("script")) == 2
    page = view(trace, runs_scripts=False)
    assert MARKUP in page.text("#plain")
    assert page.texts("img") == []
    assert json.loads(page.text("#data"))["verdict"] == "faulty"


def test_only_an_earlier_page_is_replaced(ranktape, validation, tmp_path):
    def report(trace, name, expect):
        return ranktape("report", trace, "-o", name, cwd=tmp_path, expect=expect)

    (tmp_path / "mine.html").write_text("mine")
    assert "mine.html: exists" in report(validation, "mine.html", 2).stderr
    assert "cannot write no/page.html" in report(validation, "no/page.html", 2).stderr
    report(validation, "page.html", 0)
    report(validation, "page.html", 0)
    report("absent", "page.html", 2)
    assert (tmp_path / "page.html").read_text() == report(validation, "-", 0).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.html", "page.html"]
    assert (tmp_path / "mine.html").read_text() == "mine"
