"""Writes Flight Recorder dumps and NCCL logs of made-up jobs, encoded as the real ones are."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

START_NS = 1_700_000_000_000_000_000


def torch_pickle(root):
    """Protocol 2 as libtorch writes it: strings are memoised, and frames once they are filled."""
    out, memo = bytearray(b"\x80\x02"), {}

    def slot(short, long, number):
        return short + bytes([number]) if number < 256 else long + struct.pack("<I", number)

    def remember(key):
        out.extend(slot(b"q", b"r", len(memo)))
        memo[key] = slot(b"h", b"j", len(memo))

    def emit(value):
        key = tuple(value.values()) if isinstance(value, dict) and "filename" in value else value
        if isinstance(value, str | dict) and isinstance(key, str | tuple) and key in memo:
            out.extend(memo[key])
        elif isinstance(value, str):
            out.extend(b"X" + struct.pack("<I", len(value.encode())) + value.encode())
            remember(key)
        elif value is None or isinstance(value, bool):
            out.extend({None: b"N", True: b"\x88", False: b"\x89"}[value])
        elif isinstance(value, int):
            forms = ((256, b"K", "<B"), (65536, b"M", "<H"), (2**31, b"J", "<i"))
            fitting = [form[1:] for form in forms if 0 <= value < form[0]]
            opcode, layout = fitting[0] if fitting else (b"\x8a\x08", "<q")
            out.extend(opcode + struct.pack(layout, value))
        elif isinstance(value, tuple):
            emit_all(b"", value, b"\x86")
        elif isinstance(value, list):
            emit_all(b"](", value, b"e")
        else:
            emit_all(b"}(", (each for pair in value.items() for each in pair), b"u")
            if key is not value:
                remember(key)

    def emit_all(opening, values, closing):
        out.extend(opening)
        for value in values:
            emit(value)
        out.extend(closing)

    emit(root)
    return bytes(out + b".")


def torch_json(dump):
    entries = [
        {key: 0 if value is None else value for key, value in entry.items() if key != "frames"}
        for entry in dump["entries"]
    ]
    status = {
        number: {key: str(value) for key, value in counts.items()}
        for number, counts in dump["pg_status"].items()
    }
    return json.dumps({**dump, "entries": entries, "pg_status": status}, sort_keys=True).encode()


def raw_zstd(data):
    """One frame with one stored block."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + struct.pack("<I", len(data) << 3 | 1)[:3] + data


def outcome(report):
    """The first finding's code and culprits, or else the verdict."""
    assert len(report["findings"]) <= 1, report
    found = [(each["code"], each["culprits"]) for each in report["findings"]]
    return found[0] if found else report["verdict"]


def stack_of(function, line):
    library = "/venv/lib/python3.12/site-packages/torch/distributed"
    return [
        {"name": function, "filename": f"{library}/distributed_c10d.py", "line": 2800},
        {"name": "wrapper", "filename": f"{library}/c10d_logger.py", "line": 83},
        {"name": "step", "filename": "/job/train.py", "line": line},
        {"name": "epoch", "filename": "/job/train.py", "line": 200},
        {"name": "main", "filename": "/job/train.py", "line": 210},
        {"name": "<module>", "filename": "/job/train.py", "line": 220},
    ]


@dataclass
class Ring:
    """One rank's recorder, as ProcessGroupNCCL keeps it, or as gloo's did up to PyTorch 2.13."""

    rank: int
    groups: dict[str, list[int]]  # all of the job's, by name; "0" is the default one
    backend: str = "nccl"
    version: str = "2.9"
    entries: list[dict] = field(default_factory=list)
    counts: dict[str, list[int]] = field(default_factory=dict)  # collectives, messages, calls
    status: dict[str, dict] = field(default_factory=dict)

    def own_groups(self):
        return {name: ranks for name, ranks in self.groups.items() if self.rank in ranks}

    def call(self, name, shape=(8,), group="0", state="completed", **options):
        """A collective. `state` may also be "scheduled" or "timed out"."""
        self._count(group, 0)
        self._add(name, [list(shape)], group, state, **options)

    def message(self, name, peer, shape=(8,), group="0", state="completed"):
        self._count(group, 1)
        if self.backend == "nccl":
            self._add(self._title(name, peer, group), [list(shape)], group, state, is_p2p=True)

    def batch(self, calls, group="0", state="completed"):
        """Each call is (NAME, PEER, SHAPE), with no peer for a collective."""
        is_p2p = calls[0][1] is not None
        self._count(group, int(is_p2p and self.version != "2.3"))
        for name, peer, shape in calls:
            title = self._title(name, peer, group) if is_p2p else name
            self._add(title, [list(shape)], group, "scheduled", is_p2p=is_p2p)
        self._add("coalesced", [], group, state, is_p2p=is_p2p)

    def _title(self, name, peer, group):
        own, other = map(self.groups[group].index, (self.rank, peer))
        return f"{name} {own}{'->' if name == 'send' else '<-'}{other}"

    def _count(self, group, kind):
        counts = self.counts.setdefault(group, [0, 0, 0])
        counts[kind] += 1
        counts[2] += 1

    def _add(self, name, sizes, group, state, is_p2p=False, dtype="Float", line=10, outputs=None):
        collectives, messages, calls = self.counts[group]
        local_id = list(self.own_groups()).index(group)
        number = calls if self.backend == "gloo" else messages if is_p2p else collectives
        keys = [f"last_{stage}_collective" for stage in ("enqueued", "started", "completed")]
        status = self.status.setdefault(str(local_id), dict.fromkeys(keys, -1))
        status[keys[0]] = number
        if state == "completed":
            status[keys[2]] = number
        is_marked = state == "completed" and self.backend == "nccl"
        now = START_NS + 1_000_000 * len(self.entries)
        outputs = sizes if outputs is None else outputs
        self.entries.append(
            {
                "frames": stack_of(name.split()[0], line),
                "record_id": len(self.entries),
                "pg_id": local_id,
                "process_group": (group, self._description(group)),
                "thread_name": "python",
                "thread_id": "140000000000000",
                "collective_seq_id": collectives,
                "p2p_seq_id": messages if self.backend == "nccl" else 0,
                "op_id": calls,
                "profiling_name": f"{self.backend}:{name}",
                "time_created_ns": now,
                "input_sizes": sizes,
                "input_dtypes": [dtype] * len(sizes),
                "output_sizes": outputs,
                "output_dtypes": [dtype] * len(outputs),
                "state": "completed" if is_marked else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": now + 500_000 if is_marked else None,
                "retired": state != "scheduled",
                "timeout_ms": 600_000,
                "is_p2p": is_p2p,
            }
        )

    @staticmethod
    def _description(group):
        return "default_pg" if group == "0" else "undefined"

    def dump(self, size=2000, only_active=False):
        config = {
            name: {"name": name, "desc": self._description(name), "ranks": str(ranks)}
            for name, ranks in self.own_groups().items()
        }
        if self.backend == "gloo":
            ranks = str(self.groups["0"] if len(config) == 1 else [])
            config = {"": {"name": "", "desc": "", "ranks": ranks}}
        entries = [
            entry
            for entry in self.entries[-size:]
            if not (only_active and entry["state"] == "completed")
        ]
        head = {"version": self.version, "pg_config": config, "comm_lib_version": "2.27.3"}
        return {**head, "pg_status": self.status, "entries": entries}


def rings_of(size, groups=None, **options):
    return [
        Ring(rank, {"0": list(range(size)), **(groups or {})}, **options) for rank in range(size)
    ]


def write_dumps(folder, rings, encode=torch_pickle, **options):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for ring in rings:
        (folder / f"rank_{ring.rank}").write_bytes(encode(ring.dump(**options)))
    return folder


@dataclass
class Logger:
    """One process's lines under NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL."""

    rank: int
    counts_calls: bool = False  # opCount can stay 0 for a whole job
    lines: list[str] = field(default_factory=list)
    comms: dict[int, tuple[int, int]] = field(default_factory=dict)  # by id: rank and size
    counts: dict[int, int] = field(default_factory=dict)

    def say(self, text):
        pid = 4000 + self.rank
        self.lines.append(f"node{self.rank // 2}:{pid}:{pid} [{self.rank % 2}] NCCL INFO {text}")

    def address(self, comm):
        return f"0x55{self.rank:02x}{comm:02x}00"

    def _comm_line(self, comm):
        place, size = self.comms[comm]
        return f"comm {self.address(comm)} rank {place} nranks {size} cudaDev {self.rank % 2}"

    def init(self, members, comm=1, origin=None):
        self.comms[comm] = members.index(self.rank), len(members)
        origin = f"commId 0xabc{comm:x} " if origin is None else origin
        for stage in "START", "COMPLETE":
            self.say(f"ncclCommInitRank {self._comm_line(comm)} busId 1000 {origin}- Init {stage}")

    def call(self, name, count=8, comm=1, dtype=7, op=0, root=0):
        number = self.counts[comm] = self.counts.get(comm, -1) + 1
        self.say(
            f"{name}: opCount {number * self.counts_calls:x} sendbuff 0x7f00 recvbuff (nil) "
            f"count {count} datatype {dtype} op {op} root {root} comm {self.address(comm)} "
            f"[nranks={self.comms[comm][1]}] stream 0x5600"
        )

    def end(self):
        for comm in self.comms:
            self.say(f"{self._comm_line(comm)} busId 1000 - Destroy COMPLETE")

    def time_out(self, number, op="ALLREDUCE", sizes=(8, 8), group="ID 0 PG GUID 0(default_pg)"):
        prefix = f"[rank{self.rank}]:[E1225 03:00:00.000000000 ProcessGroupNCCL.cpp:600]"
        text = (
            f"[Rank {self.rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum="
            f"{number}, OpType={op}, NumelIn={sizes[0]}, NumelOut={sizes[1]}, Timeout(ms)=600000) "
            "ran for 600020 milliseconds before timing out."
        )
        self.lines.append(f"{prefix} {text}")
        if group:
            self.lines.append(
                f"{prefix} [PG {group} Rank {self.rank}]  failure detected by watchdog at work "
                f"sequence id: {number} PG status: last enqueued work: {number + 2}, "
                f"last completed work: {number - 1}"
            )
        self.lines.append(f"  what():  Process group watchdog thread terminated: {text}")


def loggers_of(size, **options):
    loggers = [Logger(rank, **options) for rank in range(size)]
    for logger in loggers:
        logger.say("Bootstrap : Using eth0:10.0.0.1<0>")
        logger.init(list(range(size)))
    return loggers


def shared_log(loggers):
    """The processes' lines, taken in turns."""
    longest = max(len(logger.lines) for logger in loggers)
    return [each.lines[at] for at in range(longest) for each in loggers if at < len(each.lines)]
