"""Forks a worker for each named way of being stuck or of crashing. Needs no PyTorch.

The workers are ranks 0, 1, ... in the order of the arguments. Each that ends prints its status.
"""

import ctypes
import faulthandler
import os
import re
import signal
import sys
import threading
import time

recorder = ctypes.PyDLL(None)


def write_event():
    recorder.ranktape_notice(b"a worker was here")


class Loader:
    def __init__(self):
        lock = threading.Lock()
        lock.acquire()
        self.batch = [1, lock.acquire(), 2]


def deadlocks():
    write_event()
    write_event()
    return Loader()


def holds_the_gil():
    return re.fullmatch("(a+)+b", "a" * 100)


def is_stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def has_a_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    time.sleep(1000)


def has_a_child():
    if os.fork() == 0:
        time.sleep(1000)
    os.wait()


def has_wide_names():
    def größe_数():  # fmt: skip
        yield time.sleep(
            1000,
        )

    next(größe_数())


def comes_from_a_pipe():
    os.mkfifo("pipe.py")
    exec(compile("time.sleep(1000)", "pipe.py", "exec"))


def left():
    return sum(range(20))


def right():
    yield sum(range(20))


def is_busy():
    while True:
        left()
        list(right())


def moves_on():
    while not os.path.exists("go"):
        time.sleep(0.05)
    os.read(os.pipe()[0], 1)


def crashes():
    ctypes.string_at(1)


def crashes_under_faulthandler():
    faulthandler.enable()
    os.abort()


def crashes_under_earlier_faulthandler():
    ctypes.string_at(1)


def crashes_in_a_thread_while_leaving():
    threading.Thread(target=ctypes.CDLL(None).abort).start()
    while ctypes.c_ulong.in_dll(recorder, "ranktape_crashing_thread").value == 0:
        time.sleep(0.01)
    os._exit(0)


def work(rank, name):
    os.environ["RANK"] = str(rank)
    os.nice(19 if name in ("holds_the_gil", "is_busy") else 0)
    if name == "crashes_under_earlier_faulthandler":
        faulthandler.enable()
    write_event()
    globals()[name]()


def main():
    names = {}
    for rank, name in enumerate(sys.argv[1:]):
        if (pid := os.fork()) == 0:
            work(rank, name)
        names[pid] = name
    while names:
        pid, status = os.wait()
        print(names.pop(pid), os.waitstatus_to_exitcode(status), flush=True)


main()
