"""Flight Recorder dumps of made-up jobs, and files as people keep them."""

import gzip
import json
import os
import pickle
import random

import pytest
from dump_files import START_NS, outcome, raw_zstd, rings_of, torch_json, torch_pickle, write_dumps

FORMS = {
    "pickle": torch_pickle,
    "json": torch_json,
    "doubles": lambda dump: json.dumps(json.loads(torch_json(dump), parse_int=float)).encode(),
    "resaved": lambda dump: pickle.dumps({**dump, "health": {"gpu": (1.5, b"x", None)}}, 4),
}


def train(rings, steps=3):
    for ring in rings:
        for _ in range(steps):
            ring.call("broadcast", (4, 2), line=10)
            ring.call("all_reduce", (64,), line=11)
    return rings


def with_wrong_size(odd=2, **options):
    rings = train(rings_of(4, **options))
    for ring in rings:
        ring.call("all_reduce", (9 if ring.rank == odd else 8,), state="scheduled", line=12)
    return rings


def with_absent(*absent, size=4, state="scheduled", **options):
    rings = train(rings_of(size, **options))
    for ring in rings:
        if ring.rank not in absent:
            ring.call("all_reduce", (64,), state=state, line=11)
    return rings


@pytest.fixture
def judge(check, tmp_path):
    return lambda rings, **options: outcome(check(write_dumps(tmp_path, rings, **options)))


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_shows_a_mismatch(check, tmp_path, form, backend):
    report = check(write_dumps(tmp_path, with_wrong_size(backend=backend), FORMS[form]))
    assert outcome(report) == ("collective-mismatch", [2])
    assert (report["source"], report["ranks"], report["calls"]) == ("dumps", 4, 28)
    assert "no reduction, root, stride" in report["notices"][0]
    sites = {(site["file"], site["line"]) for site in report["findings"][0]["sites"]}
    assert sites == (set() if form in ("json", "doubles") else {("/job/train.py", 12)})


def test_replay_and_show_take_dumps(ranktape, check, tmp_path):
    write_dumps(tmp_path, with_wrong_size())
    replayed = json.loads(ranktape("replay", tmp_path, "--json", expect=1).stdout)
    assert replayed["findings"] == check(tmp_path)["findings"]
    assert "all_reduce float32[9] train.py:12" in ranktape("show", tmp_path, expect=0).stdout
    assert "--on sim" in ranktape("replay", tmp_path, "--on", "gpu", expect=2).stderr


def test_calls_whose_sizes_may_differ_are_clean(judge):
    rings = rings_of(3)
    for ring in rings:
        is_root = ring.rank == 1
        ring.call("all_to_all", (ring.rank + 1,), outputs=[[7]])
        ring.call("gather", (4,), outputs=[[4]] * 3 if is_root else [[0]])
        ring.call("scatter", (4,), outputs=[[4]] * 3 if is_root else [[0]])
        ring.call("all_gather", (ring.rank + 1,), outputs=[[1], [2], [3]])
        ring.call("all_reduce", (2, 4) if is_root else (8,))
        ring.batch([("_broadcast_oop", None, (size,)) for size in (1, 2, 3)])
        ring.batch([("send", (ring.rank + 1) % 3, (5,)), ("recv", (ring.rank - 1) % 3, (5,))])
        ring.call("all_reduce_barrier", (1,))
    assert judge(rings) == "clean"


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_a_ring_that_begins_inside_a_batch_raises_no_alarm(check, tmp_path, size):
    for ring in rings_of(3):
        ring.batch([("_reduce_oop", None, (count,)) for count in (1, 2, 3)])
        write_dumps(tmp_path, [ring], size=size if ring.rank == 0 else 100)
    assert check(tmp_path)["findings"] == []


@pytest.mark.parametrize("is_lone", [False, True])
def test_what_finished_batches_leave_among_unfinished_calls_is_no_wait(judge, is_lone):
    rings = rings_of(3)
    for _ in range(3):
        for peer in 1, 2:
            rings[peer].batch([("send", 0, (5,))] * (1 if is_lone else 2))
    for _ in range(3):
        rings[0].batch([("recv", peer, (5,)) for peer in (1, 2)] * (1 if is_lone else 2))
    for ring in rings:
        ring.call("all_reduce")
    rings[0].status["0"].update(last_enqueued_collective=3, last_completed_collective=3)
    assert judge(rings, only_active=True) == "inconclusive"


def test_batches_of_collectives_are_compared(judge):
    rings = rings_of(3)
    for ring in rings:
        sizes = (1, 2, 4 if ring.rank == 0 else 3)
        ring.batch([("_broadcast_oop", None, (size,)) for size in sizes], state="scheduled")
    assert judge(rings) == ("collective-mismatch", [0])


@pytest.mark.parametrize(("size", "expected"), [(2000, "clean"), (9, "inconclusive")])
def test_old_releases_number_batches_among_collectives(judge, size, expected):
    rings = rings_of(3, version="2.3")
    for step in range(4):
        rings[0].batch([("send", 1, (5,))])
        rings[1].batch([("recv", 0, (5,))])
        for ring in rings:
            ring.call("all_reduce", (step + 1,))
    assert judge(rings, size=size) == expected


def test_wrapped_rings_pair_by_number(check, tmp_path):
    rings = rings_of(4)
    for ring in rings:
        for step in range(1, 101):
            ring.call("all_reduce", (step + (step == 98 and ring.rank == 1),))
        write_dumps(tmp_path, [ring], size=[1, 20, 7, 50][ring.rank])
    report = check(tmp_path)
    # Rank 0 has no entry left, and might side with rank 1.
    assert outcome(report) == ("collective-mismatch", [])
    assert "collective #98" in report["findings"][0]["notes"][0]
    assert report["findings"][0]["interval"] == [98, 98]
    write_dumps(tmp_path, rings[:1], size=3)
    assert outcome(check(tmp_path)) == ("collective-mismatch", [1])
    report = check(write_dumps(tmp_path, rings, size=9))
    assert report["findings"][0]["interval"] == [98, 98]


def test_an_early_mismatch_survives_the_thinning_of_a_large_job(check, tmp_path):
    rings = rings_of(24)
    for ring in rings:
        for step in range(1, 1001):
            ring.call("all_reduce", dtype="Int" if (step, ring.rank) == (40, 5) else "Float")
    report = check(write_dumps(tmp_path, rings, FORMS["resaved"]))
    assert (outcome(report), report["calls"]) == (("collective-mismatch", [5]), 24_000)
    assert "collective #40" in report["findings"][0]["notes"][0]
    assert any("neither shown nor replayed" in notice for notice in report["notices"])


def test_a_harmless_view_in_every_step_does_not_crowd_out_a_mismatch(check, tmp_path):
    rings = rings_of(64)
    for ring in rings:
        for step in range(1, 601):
            size = 8 if (step, ring.rank) == (300, 5) else 4
            ring.call("all_reduce", (2, size) if ring.rank != 0 else (8,))
    report = check(write_dumps(tmp_path, rings, FORMS["resaved"]))
    assert outcome(report) == ("collective-mismatch", [5])
    assert "#300; the earlier ones in the evidence match" in report["findings"][0]["notes"][0]


def test_earlier_calls_are_counted_only_where_all_are_at_hand(check, tmp_path):
    def place(**options):
        return check(write_dumps(tmp_path, with_wrong_size(), **options))["findings"][0]["notes"][0]

    assert place().endswith("collective #7; the previous 6 match")
    assert place(size=3).endswith("collective #7; the earlier ones in the evidence match")


@pytest.mark.parametrize(
    ("name", "usual", "odd", "expected"),
    [
        ("all_reduce", "Float3", "Float3", ("collective-mismatch", [1])),
        ("all_reduce", "Byte", "Float3", ("collective-mismatch", [1])),
        ("broadcast", "Float3", "Float", ("collective-mismatch", [1])),
        ("broadcast", "Bits16", "Byte", "clean"),
    ],
)
def test_sizes_are_compared_under_an_unknown_dtype(judge, name, usual, odd, expected):
    rings = rings_of(3)
    for ring in rings:
        size, dtype = (16, odd) if ring.rank == 1 else (8, usual)
        ring.call(name, (size,), dtype=dtype)
    assert judge(rings) == expected


def test_messages_are_compared(judge):
    rings = rings_of(3, {"1": [2, 1]})
    rings[2].message("send", 1, (5,), "1", "scheduled")
    rings[1].message("recv", 2, (6,), "1", "scheduled")
    assert judge(rings) == ("message-mismatch", [])


def test_groups_of_one_name_are_told_apart_by_their_members(judge):
    rings = rings_of(4)
    for ring in rings:
        ring.groups = {**ring.groups, "split": [0, 1] if ring.rank < 2 else [2, 3]}
        ring.call("all_reduce", (1 + ring.rank // 2,), "split")
    assert judge(rings) == "clean"


@pytest.mark.parametrize("options", [{}, {"size": 2}, {"only_active": True}])
@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        ((1,), ("rank-stalled", [1])),
        ((1, 3), ("rank-stalled", [1, 3])),
        ((0, 1, 3, 4, 5), ("unmatched-call", [2])),
        ((0, 1, 3, 4), ("unmatched-call", [])),
        ((), "inconclusive"),
    ],
)
def test_absent_ranks(judge, absent, expected, options):
    assert judge(with_absent(*absent, size=6), **options) == expected


def test_a_tie_goes_against_the_rank_that_left_the_routine(judge):
    assert judge(with_absent(1, size=2)) == ("rank-stalled", [1])
    rings = train(rings_of(2))
    rings[0].call("all_reduce_barrier", state="scheduled")
    assert judge(rings) == ("unmatched-call", [])


def test_a_finished_broadcast_does_not_excuse_a_rank(judge):
    rings = train(rings_of(4))
    for ring in rings[:3]:
        ring.call("broadcast")
    assert judge(rings) == "inconclusive"
    for ring in rings[:3]:
        ring.call("all_reduce", state="scheduled")
    assert judge(rings) == ("rank-stalled", [3])


def test_dumps_of_different_moments_show_no_hang(judge):
    rings = with_absent(1)
    train([ring for ring in rings if ring.rank == 3], 1)
    for entry in rings[3].entries:
        entry.update(state="completed", retired=True)
    assert judge(rings) == "inconclusive"


def test_dumps_that_were_written_as_the_calls_began_show_no_hang(check, tmp_path):
    for file in write_dumps(tmp_path, with_absent(1)).iterdir():
        os.utime(file, ns=(START_NS, START_NS + 20_000_000))
    assert outcome(check(tmp_path)) == "inconclusive"


def test_a_receive_that_was_posted_in_case_is_no_error(judge):
    rings = train(rings_of(2))
    rings[0].message("recv", 1, state="scheduled")
    assert judge(rings) == "inconclusive"


def test_on_gloo_a_rank_may_wait_in_a_receive_unseen(judge):
    rings = rings_of(5, backend="gloo")
    rings[1].message("send", 2)
    rings[2].message("recv", 1)
    train(rings)
    for rank in 0, 3, 4:
        rings[rank].call("barrier", state="scheduled")
    assert judge(rings) == ("rank-silent", [])
    # Rank 2 may have skipped a send for which rank 1 waits.
    rings[2].call("barrier", state="scheduled")
    assert judge(rings) == ("rank-silent", [])


@pytest.mark.parametrize(
    ("only_active", "expected"), [(False, ("deadlock", [])), (True, "inconclusive")]
)
def test_a_count_of_collectives_does_not_finish_a_receive(judge, only_active, expected):
    rings = rings_of(3, {"1": [0, 1]})
    for ring in rings[:2]:
        ring.call("all_reduce", group="1")
        ring.call("all_reduce", group="1")
    rings[1].message("recv", 0, group="1", state="scheduled")
    for rank in 0, 2:
        rings[rank].call("all_reduce", state="scheduled")
    assert judge(rings, only_active=only_active) == expected


@pytest.mark.parametrize(
    ("absent", "lost", "state", "expected"),
    [
        ((1,), (1,), "scheduled", ("rank-silent", [1])),
        ((1,), (2,), "scheduled", ("rank-stalled", [1])),
        ((1,), (1, 2), "scheduled", "inconclusive"),
        ((1,), (1, 2), "timed out", ("rank-silent", [])),
    ],
)
def test_ranks_that_left_no_dump(judge, absent, lost, state, expected):
    rings = with_absent(*absent, size=5, state=state)
    assert judge([ring for ring in rings if ring.rank not in lost]) == expected


def test_a_healthy_job_without_one_dump_is_inconclusive(check, tmp_path):
    report = check(write_dumps(tmp_path, train(rings_of(4))[:3]))
    assert (outcome(report), report["ranks_recorded"]) == ("inconclusive", 3)
    assert report["unknowns"][0].startswith("rank 3")


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_groups_in_opposite_orders(judge, runs_ahead):
    rings = train(rings_of(4, {"1": [0, 1, 2, 3]}))
    for ring in rings:
        for group in ("01" if ring.rank != 2 else "10")[: 1 + runs_ahead]:
            ring.call("all_reduce", group=group, state="scheduled")
    assert judge(rings) == ("deadlock", [2])


@pytest.mark.parametrize(("members", "culprits"), [([0, 1], []), ([0, 1, 2], [0])])
def test_only_members_of_both_groups_vote_on_their_order(check, tmp_path, members, culprits):
    rings = train(rings_of(7, {"1": members}))
    for ring in rings:
        ring.call("all_reduce", group="1" if ring.rank in members[1:] else "0", state="scheduled")
    report = check(write_dumps(tmp_path, rings))
    assert outcome(report) == ("deadlock", culprits)
    assert ("and rank 0 to the other" in report["findings"][0]["notes"][-1]) == bool(culprits)


def run_3d_job(seed, is_stuck):
    """Tensor, pipeline and data parallelism under a random numbering; returns rings and culprits.

    Hosts run a few calls ahead of their GPUs. The culprits stop issuing at some call, or never see
    a call end from there on. A healthy job is dumped rank by rank, as it runs.
    """
    draw = random.Random(seed)
    ranks = draw.sample(range(12), 12)
    place = {ranks[n]: (n % 2, n // 2 % 3, n // 6) for n in range(12)}
    groups = {}

    def group_of(rank, axis):
        def rest(of):
            return [at for index, at in enumerate(place[of]) if index != axis]

        name = f"{axis}:{rest(rank)}"
        groups[name] = [each for each in ranks if rest(each) == rest(rank)]
        return name

    programs = {rank: [] for rank in ranks}
    for rank, program in programs.items():
        tensor, pipe, data = (group_of(rank, axis) for axis in range(3))
        stage = place[rank][1]
        for _ in range(8):
            program += [("recv", pipe, groups[pipe][stage - 1])] * (stage > 0)
            program += [("_all_gather_base", tensor, None), ("all_reduce", tensor, None)]
            if stage < 2:
                program += [(name, pipe, groups[pipe][stage + 1]) for name in ("send", "recv")]
            program += [("send", pipe, groups[pipe][stage - 1])] * (stage > 0)
            program += [("all_reduce", data, None), ("all_reduce", "0", None)]
    if seed % 2 == 0:  # axis by axis, so that a group has one local id on all of its ranks
        groups = dict(sorted(groups.items()))
    rings = {ring.rank: ring for ring in rings_of(12, groups)}
    culprits = draw.sample(ranks, draw.randint(1, 2)) if is_stuck else []
    stops = {rank: len(programs[rank]) // 2 + draw.randrange(3) for rank in culprits}

    done = dict.fromkeys(ranks, 0)
    moments = {rank: draw.randrange(40, 80) for rank in ranks}
    seen = {}
    for moment in range(10_000 if is_stuck else 80):
        seen |= {rank: done[rank] for rank in ranks if moments[rank] == moment and not is_stuck}
        heads = {r: programs[r][done[r]] for r in ranks if done[r] < stops.get(r, len(programs[r]))}
        ready = set()
        for rank, (name, group, peer) in heads.items():
            other = {"send": "recv", "recv": "send"}.get(name)
            if peer is not None and heads.get(peer) == (other, group, rank):
                ready.add(rank)
            if peer is None and all(
                heads.get(each) == heads[rank] for each in rings[rank].groups[group]
            ):
                ready.add(rank)
        if not ready:
            break
        for rank in ready:
            done[rank] += 1
    for rank, ring in rings.items():
        finished = seen.get(rank, done[rank])
        issued = min(finished + draw.randint(1, 6), stops.get(rank, 10_000))
        for at, (name, group, peer) in enumerate(programs[rank][:issued]):
            state = "completed" if at < finished else "scheduled"
            if peer is None:
                ring.call(name, group=group, state=state)
            else:
                ring.message(name, peer, group=group, state=state)
    return rings.values(), [rank for rank in culprits if done[rank] == stops[rank]]


@pytest.mark.parametrize("options", [{}, {"size": 9}, {"only_active": True}])
def test_a_3d_job_blames_only_ranks_that_stopped(judge, options):
    named = stopped = 0
    for seed in range(25):
        rings, culprits = run_3d_job(seed, is_stuck=True)
        found = judge(rings, encode=FORMS["resaved"], **options)
        blamed = [] if found == "inconclusive" else found[1]
        assert set(blamed) <= set(culprits), seed
        named, stopped = named + len(blamed), stopped + len(culprits)
    assert named >= 0.9 * stopped


@pytest.mark.parametrize("options", [{}, {"size": 9}, {"only_active": True}])
def test_a_running_3d_job_raises_no_alarm(judge, options):
    for seed in range(25):
        rings, _ = run_3d_job(seed, is_stuck=False)
        assert judge(rings, encode=FORMS["resaved"], **options) == "inconclusive", seed


def test_a_rank_that_no_longer_hears_from_its_gpu(judge):
    rings = rings_of(5)
    for ring in rings:
        for step in range(8 if ring.rank == 1 else 9):
            is_seen = step < (5 if ring.rank in (1, 3) else 8)
            ring.call("all_reduce", state="completed" if is_seen else "scheduled")
    assert judge(rings, only_active=True) == ("rank-stalled", [1, 3])


@pytest.mark.parametrize("sends", [False, True])
def test_unfinished_calls_that_a_ring_has_lost_do_not_count_as_finished(check, tmp_path, sends):
    rings = train(rings_of(4))
    for ring in rings:
        for step in range(6):
            ring.call("all_reduce", state="scheduled" if step else "timed out")
        if sends and ring.rank < 2:  # which makes the status count messages
            ring.message(("send", "recv")[ring.rank], 1 - ring.rank, state="scheduled")
        write_dumps(tmp_path, [ring], size=2 if ring.rank == 0 else 100)
    assert outcome(check(tmp_path)) == "inconclusive"


def test_calls_that_a_ring_has_lost_have_no_order(check, tmp_path):
    rings = train(rings_of(4, {"1": [0, 1, 2, 3]}))
    for ring in rings:
        for group in "1001":
            ring.call("all_reduce", group=group, state="scheduled")
        write_dumps(tmp_path, [ring], size=2 if ring.rank == 0 else 100)
    assert outcome(check(tmp_path)) == "inconclusive"


@pytest.mark.parametrize(
    ("is_new", "expected"), [(True, ("rank-silent", [])), (False, ("rank-stalled", [4, 5]))]
)
def test_a_rank_may_wait_unseen_in_its_first_use_of_a_group(judge, is_new, expected):
    rings = rings_of(6, {"1": [0, 1], "2": [2, 3], "3": [4, 5]})
    for ring in rings:
        pair = str(1 + ring.rank // 2)
        if not is_new:
            ring.call("all_reduce", group=pair)
        train([ring])
        if ring.rank < 4:
            ring.call("all_reduce", group=pair)
            ring.call("all_reduce", state="scheduled")
        elif is_new:
            del ring.groups["3"]  # its communicator was never made
    assert judge(rings) == expected


def test_files_as_people_keep_them(check, tmp_path):
    dumps = [ring.dump() for ring in with_wrong_size(odd=3)]
    files = {
        "host-a.cluster/nccl_trace_rank_0": torch_pickle(dumps[0]),
        "host-a.cluster/trace.v2.1.pkl.gz": gzip.compress(torch_pickle(dumps[1])),
        "host 7/fr02.json": b"\xef\xbb\xbf" + torch_json(dumps[2]).replace(b', "', b',\r\n"'),
        "host 7/rank3/dump.zst": raw_zstd(torch_pickle(dumps[3])),
        "config.json": b'{"version": "1.0", "entries": [1]}',
        "state_5.pkl": pickle.dumps(ValueError("not ours")),
        "notes_1.txt": b"rank 1 looked odd",
        "core.1234": bytes(range(256)),
        "empty": b"",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    report = check(tmp_path)
    assert outcome(report) == ("collective-mismatch", [3])
    assert (report["ranks_recorded"], report["unknowns"]) == (4, [])


def test_two_files_for_one_rank(ranktape, check, tmp_path):
    write_dumps(tmp_path / "late", with_wrong_size())
    write_dumps(tmp_path / "early", train(rings_of(4))[2:3], torch_json)
    report = check(tmp_path)
    assert outcome(report) == ("collective-mismatch", [2])
    assert any("both claim rank 2" in notice for notice in report["notices"])

    other = rings_of(4)[2]
    other.call("all_gather")
    write_dumps(tmp_path / "other", [other])
    error = ranktape("check", tmp_path, expect=2).stderr
    assert all(part in error for part in ("late/rank_2", "other/rank_2", "both claim rank 2"))


@pytest.mark.parametrize("keep", [0, 40, 900])
def test_a_cut_dump_is_named_and_its_rank_is_not_blamed(check, tmp_path, keep):
    file = write_dumps(tmp_path, with_absent()) / "rank_1"
    file.write_bytes(file.read_bytes()[:keep])
    report = check(tmp_path)
    assert outcome(report) == "inconclusive"
    assert any(str(file) in unknown for unknown in report["unknowns"])


def with_shared_lists():
    dump = train(rings_of(1))[0].dump()
    dump["entries"][0]["input_sizes"] = [[1] * 3000] * 3000
    return pickle.dumps(dump, 2)


HEAD = b"\x80\x02}(X\x09\x00\x00\x00pg_config"
BARE_ENTRY = torch_pickle({"version": "2.9", "pg_config": {}, "entries": [{"record_id": 0}]})
REFUSED = {
    "code": (HEAD + b"cbuiltins\nlen\n", "at byte 18: the pickle opcode GLOBAL"),
    "nesting": (HEAD + b"](" * 100, "nested deeper than the limit of 64"),
    "memo slot": (HEAD + b"Nr\xff\xff\xff\x7f", "at byte 19: it skips memo slots"),
    "memo growth": (with_shared_lists(), "16 values for each byte"),
    "length": (HEAD + b"X\xff\xff\xff\xff", "cut short"),
    "json nesting": (b'{"pg_config":' + b"[" * 5000, "at byte 75: it is nested deeper"),
    "json syntax": (b'{"pg_config": {"0": nope}}', "at byte 21: it is not valid JSON"),
    "entry": (BARE_ENTRY, f"at byte {BARE_ENTRY.rindex(b'}')}: entry 1 lacks a valid"),
    "json cut": (b'{"pg_config": {"0": ', "at byte 20: the JSON is cut short"),
    "gzip cut": (gzip.compress(torch_pickle(train(rings_of(1))[0].dump()))[:-30], "cut short"),
    "old format": (b'{"version": "1.5", "pg_config": {}}', "format '1.5'"),
    "failed": (b'{"dump_error": "no \\u001b[2J luck"}', "the dump failed: no \\x1b[2J luck"),
    "members": (b'{"version": "2.9", "pg_config": {"0": {"ranks": "[0, 9999999]"}}}', "limit"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_input_is_refused_with_its_cause(ranktape, tmp_path, name):
    data, cause = REFUSED[name]
    (tmp_path / "rank_0").write_bytes(data)
    error = ranktape("check", tmp_path, expect=2).stderr
    assert str(tmp_path / "rank_0") in error
    assert cause in error


@pytest.mark.parametrize(
    ("name", "cause"), [("dump.pkl", "must end in"), ("pid_4711", "no member")]
)
def test_a_name_that_gives_no_rank_is_refused(ranktape, tmp_path, name, cause):
    (tmp_path / "ranks_1").mkdir()
    (tmp_path / "ranks_1" / name).write_bytes(torch_pickle(train(rings_of(2))[0].dump()))
    assert cause in ranktape("check", tmp_path, expect=2).stderr


def test_gloos_list_of_ranks_refuses_names_that_count_from_one(ranktape, tmp_path):
    for ring in with_absent(1, backend="gloo"):
        (tmp_path / f"dump_{ring.rank + 1}").write_bytes(torch_pickle(ring.dump()))
    assert "dump_4: its name says rank 4" in ranktape("check", tmp_path, expect=2).stderr


def test_a_guessed_number_of_ranks_is_told(check, tmp_path):
    rings = train(rings_of(4, {"1": [0, 1, 2, 3]}, backend="gloo"))
    notices = check(write_dumps(tmp_path, rings[:3]))["notices"]
    assert any("taken to have 3" in notice for notice in notices)
