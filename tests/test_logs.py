"""NCCL's and the watchdog's lines, of made-up jobs."""

import gzip
import random

import pytest
from dump_files import Logger, loggers_of, outcome, shared_log


def train(loggers, steps=6):
    for logger in loggers:
        for step in range(steps):
            logger.call("Broadcast", 100 + step, root=1)
            logger.call("AllReduce", 200 + step)
    return loggers


def with_odd_call(name="AllReduce", **arguments):
    loggers = train(loggers_of(4))
    for logger in loggers:
        logger.call(name, **(arguments if logger.rank == 2 else {}))
    return loggers


@pytest.fixture
def report_of(check, tmp_path):
    def check_lines(lines):
        (tmp_path / "job.log").write_text("\n".join(lines) + "\n")
        return check(tmp_path / "job.log")

    return check_lines


@pytest.fixture
def judge(report_of):
    return lambda loggers: outcome(report_of(shared_log(loggers)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("AllReduce", {"count": 9}),
        ("AllReduce", {"dtype": 9}),
        ("AllReduce", {"op": 2}),
        ("Broadcast", {"root": 3}),
    ],
)
def test_every_argument_is_compared(judge, name, arguments):
    assert judge(with_odd_call(name, **arguments)) == ("collective-mismatch", [2])


DRESSES = {
    "prefix": lambda text: text.replace("node", "[default0]:node").encode(),
    "time": lambda text: text.replace("node", "[2026-12-25 03:00:00] node").encode(),
    "colour": lambda text: text.replace("node", "\x1b[36m(Worker pid=7)\x1b[0mnode").encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "web page": lambda text: text.replace(" count", "\N{NO-BREAK SPACE}count").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no newlines": lambda text: text.replace("0x5600\n", "0x5600").encode(),
    "rccl": lambda text: (
        text.replace(" count ", " acc (nil) count ")
        .replace("0x5600", "0x5600 task 0 globalrank 0")
        .encode()
    ),
    "before commId": lambda text: text.replace("commId 0xabc1 ", "").encode(),
}


@pytest.mark.parametrize("dress", DRESSES)
def test_logs_as_people_keep_them(check, tmp_path, dress):
    text = "\n".join(shared_log(with_odd_call(count=9))) + "\n"
    (tmp_path / "slurm-7.out").write_bytes(DRESSES[dress](text))
    report = check(tmp_path)
    assert outcome(report) == ("collective-mismatch", [2])
    assert (report["source"], report["calls"], report["lines_unparsed"]) == ("logs", 52, 0)


def test_a_file_for_each_process_and_a_copy(check, tmp_path):
    loggers = with_odd_call(count=9)
    for logger in loggers:
        (tmp_path / f"nccl.{9 - logger.rank}.log").write_text("\n".join(logger.lines))
    (tmp_path / "copy").write_text("\n".join(loggers[1].lines[:9]))
    report = check(tmp_path)
    assert (outcome(report), report["calls"]) == (("collective-mismatch", [2]), 52)
    assert any("both claim rank 1" in notice for notice in report["notices"])


def test_only_a_job_that_ended_is_clean(judge):
    loggers = train(loggers_of(4))
    loggers[0].call("AllReduce", 0)  # NCCL drops it
    loggers[0].call("Send", root=1)
    loggers[1].call("Recv", root=0)
    assert judge(loggers) == "inconclusive"
    for logger in loggers:
        logger.end()
    assert judge(loggers) == "clean"


def test_messages_are_compared(judge):
    loggers = loggers_of(2)
    loggers[0].call("Send", 8, root=1)
    loggers[1].call("Recv", 9, root=0)
    assert judge(loggers) == ("message-mismatch", [])


@pytest.mark.parametrize("origin", ["commId 0xdd{} ", "parent {1} splitCount 1 color {0} key 0 "])
def test_subgroups_have_global_ranks(judge, origin):
    loggers = loggers_of(6)
    for logger in loggers:
        color = logger.rank % 2
        logger.init([4 + color, 2 + color, color], 2, origin.format(color, logger.address(1)))
        logger.call("AllReduce", 99 if logger.rank == 5 else 10 + color, comm=2)
    assert judge(loggers) == ("collective-mismatch", [5])


def test_subgroups_that_cannot_be_told_apart_are_not_compared(judge):
    loggers = loggers_of(4)
    for logger in loggers:
        logger.init([0, 1] if logger.rank < 2 else [2, 3], 2, "")
        logger.call("AllReduce", 1 + logger.rank // 2, comm=2)
    assert judge(loggers) == "inconclusive"


def test_a_rank_that_is_behind_is_blamed_only_after_a_timeout_or_its_end(judge):
    def job():
        loggers = train(loggers_of(4))
        for rank in 0, 1, 3:
            loggers[rank].call("AllReduce")
        return loggers

    assert judge(job()) == "inconclusive"
    timed_out, timed_out_barely, ended = job(), job(), job()
    timed_out_barely[3].lines.append(bare_timeout(3))
    timed_out[3].time_out(13)
    ended[2].end()
    assert judge(timed_out) == judge(timed_out_barely) == ("rank-stalled", [2])
    assert judge(ended) == ("unmatched-call", [2])


def tear(lines, draw, loses):
    """Writes some lines into the middle of others, or over one part of them."""
    torn = []
    for first, second in zip(lines[::2], lines[1::2], strict=True):
        cut = draw.randrange(1, len(first))
        if draw.random() > 0.08 or "opCount" not in first:
            torn += [first, second]
        elif not loses:
            torn += [first[:cut] + second, first[cut:]]
        elif draw.random() < 0.5:
            torn += [first[: max(cut, 45)] + second]
        else:
            torn += [second, first[min(cut, len(first) - 30) :]]
    return torn


@pytest.mark.parametrize("counts_calls", [False, True])
@pytest.mark.parametrize("loses", [False, True])
def test_torn_lines_raise_no_alarm(report_of, loses, counts_calls):
    unparsed = 0
    for seed in range(30):
        loggers = train(loggers_of(4, counts_calls=counts_calls))
        for logger in loggers:
            logger.end()
        report = report_of(tear(shared_log(loggers), random.Random(seed), loses))
        assert report["findings"] == [], seed
        unparsed += report["lines_unparsed"]
    assert unparsed >= 30


def test_a_torn_line_is_counted_and_hides_no_later_fault(report_of):
    lines = shared_log(with_odd_call(count=9))
    lines[20:22] = [lines[20][:70] + lines[21], lines[20][70:]]
    report = report_of(lines)
    assert (outcome(report), report["lines_unparsed"]) == (("collective-mismatch", [2]), 1)


def test_op_count_shows_a_line_that_is_lost(judge):
    loggers = train(loggers_of(4, counts_calls=True))
    del loggers[1].lines[7]
    assert judge(loggers) == "inconclusive"


@pytest.mark.parametrize("dropped", ["opCount", "Init "])
def test_a_log_that_cannot_decide_names_the_settings(report_of, dropped):
    report = report_of([line for line in shared_log(with_odd_call(count=9)) if dropped not in line])
    assert outcome(report) == "inconclusive"
    assert any("NCCL_DEBUG_SUBSYS=INIT,COLL" in unknown for unknown in report["unknowns"])


def timeouts(size, ranks, *arguments, **options):
    loggers = [Logger(rank, lines=[f"[rank{rank}]: starting"]) for rank in range(size)]
    for rank in ranks:
        loggers[rank].time_out(7, *arguments, **options)
    return loggers


@pytest.mark.parametrize("group", ["ID 0 PG GUID 0(default_pg)", "ID 2 PG GUID 5", "1", None])
@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ((0, 1, 2, 4), ("rank-silent", [3])),
        ((0, 1, 4), ("rank-silent", [])),
        ((0, 1, 2, 3, 4), "inconclusive"),
    ],
)
def test_the_watchdogs_lines_alone(judge, ranks, expected, group):
    assert judge(timeouts(5, ranks, group=group)) == expected


def bare_timeout(rank):
    prefix = f"[rank{rank}]:[E1226 09:48:19.596332895 WorkNCCL.cpp:379]"
    return f"{prefix} [TC][rank={rank % 2}][name=3] Operation timed out after 12938 ms"


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [((0, 1, 3), ("rank-silent", [2])), ((0, 3), "inconclusive"), ((0, 1, 2), "inconclusive")],
)
def test_timeouts_that_name_no_call(report_of, ranks, expected):
    assert outcome(report_of([bare_timeout(rank) for rank in ranks])) == expected


def test_the_sizes_of_a_gather_tell_of_a_silent_last_rank(judge):
    assert judge(timeouts(3, range(3), "_ALLGATHER_BASE", (8, 32))) == ("rank-silent", [3])


def test_timeouts_in_different_calls(report_of):
    loggers = timeouts(4, range(3))
    loggers[3].time_out(7, "BROADCAST")
    loggers[3].lines[-1:] = [
        "[rank3]:[E1225 03:00:00 ProcessGroupNCCL.cpp:7] Stack trace of the failed collective: ",
        "#0 broadcast from /venv/site-packages/torch/distributed/distributed_c10d.py:2700",
        "#1 main from /job/train.py:31",
    ]
    report = report_of([line for logger in loggers for line in logger.lines])
    assert outcome(report) == ("collective-mismatch", [3])
    assert [site["line"] for site in report["findings"][0]["sites"]] == [31]


def test_subgroups_that_share_a_local_id_are_no_mismatch(judge):
    loggers = timeouts(4, (0, 1), group="1")
    for logger in loggers[2:]:
        logger.time_out(7, sizes=(9, 9), group="1")
    assert judge(loggers) == "inconclusive"


def test_a_rank_that_timed_out_in_a_message_is_not_silent(judge):
    loggers = timeouts(4, range(3))
    loggers[3].time_out(2, "RECV")
    assert judge(loggers) == "inconclusive"


@pytest.mark.parametrize("rest", ["follows", "follows other text", "is lost"])
@pytest.mark.parametrize("cut", ["de0", "0:4001", "01:4001", " [1]", "NCCL", "FO All"])
def test_a_line_that_is_torn_in_its_head_raises_no_alarm(report_of, cut, rest):
    loggers = train(loggers_of(4))
    for logger in loggers:
        logger.end()
    lines = shared_log(loggers)
    at = lines.index(loggers[1].lines[-4])
    head, _, tail = lines[at].partition(cut)
    lines[at : at + 2] = {
        "follows": [head + lines[at + 1], cut + tail],
        "follows other text": [head + "loss 0.25", cut + tail, lines[at + 1]],
        "is lost": [head + lines[at + 1]],
    }[rest]
    report = report_of(lines)
    assert (report["findings"], report["lines_unparsed"]) == ([], 1)
    assert report["verdict"] == "clean" or rest != "follows"
