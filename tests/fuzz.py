"""Runs the fuzzers of traces/fuzz side by side, from seeds that are made here.

usage: fuzz.py BUILD SECONDS

An input that fails is kept in BUILD, and the fuzzer repeats the failure when given that file.
"""

import gzip
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from dump_files import loggers_of, raw_zstd, rings_of, shared_log, torch_json, torch_pickle


def dump_seeds():
    for options in {}, {"backend": "gloo"}, {"version": "2.3"}:
        rings = rings_of(2, {"1": [1, 0]}, **options)
        for ring in rings:
            ring.call("all_gather", group="1", outputs=[[8], [9]])
            ring.batch([("recv" if ring.rank else "send", 1 - ring.rank, (5,))])
        rings[0].call("all_reduce", state="timed out")
        for encode in torch_pickle, torch_json, pickle.dumps:
            for is_filtered in False, True:
                yield b"\n--\n".join(encode(ring.dump(only_active=is_filtered)) for ring in rings)


def log_seeds():
    loggers = loggers_of(2, counts_calls=True)
    for logger in loggers:
        logger.call("AllReduce")
        logger.init([1, 0], 2, f"parent {logger.address(1)} splitCount 1 color 0 key 0 ")
        logger.call("Recv" if logger.rank else "Send", comm=2, root=logger.rank)
        logger.time_out(3, "_ALLGATHER_BASE", (8, 24), "1" if logger.rank else "ID 0 PG GUID 0")
        logger.lines += [f"[rank{logger.rank}] Stack trace of the failed collective:"]
        logger.lines += ["#0 f from a.py:1"]
        logger.lines += [f"[TC][rank={logger.rank}][name=0] Operation timed out after 9 ms"]
        logger.end()
    lines = shared_log(loggers)
    yield "\n".join(lines).encode()
    yield "\n".join(line for line in lines if "opCount" not in line).encode()
    yield "\n".join([*lines[:6], lines[6][:60] + lines[7], lines[6][60:]]).encode()


def stream_seeds():
    yield gzip.compress(b"one" * 50, mtime=0) + gzip.compress(b"two", mtime=0)
    yield raw_zstd(b"one") + raw_zstd(b"two")


def tape_seeds():
    return (file.read_bytes() for file in sorted(Path(__file__).parent.glob("fixtures/**/*.tape")))


def word_seeds():
    yield from (b"v1-1-2-3-4-5", b"v2p-1-2-3-4-5-6-7", b"0, 2-5", b"1,GPU-0", b"rank3/fr_2.json.gz")


SEEDS = {
    "dump": dump_seeds,
    "log": log_seeds,
    "stream": stream_seeds,
    "tape": tape_seeds,
    "word": word_seeds,
}


def start(name, seeds, build, seconds, scratch):
    corpus = scratch / name
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    flags = ["-seed=1", f"-max_total_time={seconds}", "-timeout=60", "-max_len=16384"]
    flags += ["-entropic=0", "-print_funcs=0"]  # these took nine tenths of a short run
    program = build / "traces" / "fuzz" / f"{name}_fuzzer"
    with (scratch / f"{name}.log").open("w") as log:
        return subprocess.Popen(
            [program, *flags, f"-artifact_prefix={build}/{name}-", corpus], stderr=log
        )


def main():
    build, seconds = Path(sys.argv[1]), int(sys.argv[2])
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        fuzzers = {
            name: start(name, seeds(), build, seconds, scratch) for name, seeds in SEEDS.items()
        }
        for name, fuzzer in fuzzers.items():
            status = fuzzer.wait()
            lines = (scratch / f"{name}.log").read_text(errors="replace").splitlines()
            shown = [line[:200] for line in lines if not line.startswith("#")][-60:]
            print(f"{name}_fuzzer:", "\n".join(shown) if status else lines[-1])
            has_failed |= status != 0
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
