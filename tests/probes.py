"""Ways to watch a fit from outside: its threads, its memory, and whether it hears Ctrl-C."""

import multiprocessing
import os
import re
import signal
import sys
import threading
import warnings
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from unittest import mock

import pytest

from untaught._kernels import machine

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks, signals or reads /proc")


@contextmanager
def new_threads():
    """Give a set that holds, afterwards, the threads that OpenMP or Python started meanwhile."""
    started, start = set(), threading.Thread.start

    def noted(thread):
        started.add(thread.name)
        start(thread)

    machine.release_threads()
    before = set(os.listdir("/proc/self/task"))
    with mock.patch.object(threading.Thread, "start", noted):
        yield started
    # BLAS renews its pool after a fork. OpenMP's threads are those that end with its pool.
    after = set(os.listdir("/proc/self/task"))
    machine.release_threads()
    started |= {task for task in after - before if _ends(task)}


def _ends(task):
    """A thread that was joined is listed for a moment longer."""
    for _ in range(50):
        if not os.path.exists(f"/proc/self/task/{task}"):
            return True
        threading.Event().wait(0.002)
    return False


def in_a_fork(call):
    """What `call` returns in a forked child."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(call()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork.*")
        child.start()
    sender.close()
    try:
        assert receiver.poll(300), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()
        receiver.close()


def peak_bytes(call):
    """How far `call` raises the process's own memory, whoever allocates it."""

    def figure(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = figure("VmRSS")
    call()
    return figure("VmHWM") - before


@contextmanager
def interrupted_thrice():
    """Press Ctrl-C three times, each a moment after the last was heard. Only the third raises.

    Work that hears nothing until it ends is over before then, and so raises nothing. Python drops
    an exception in a finalizer, so the pressing goes on until the work has stopped.
    """
    heard, over, n_heard = threading.Event(), threading.Event(), 0

    def handler(*_):
        nonlocal n_heard
        n_heard += 1
        heard.set()
        if n_heard >= 3 and not over.is_set():
            raise KeyboardInterrupt

    def press():  # it runs only if the GIL is released
        for pause in chain([0.15, 0.03, 0.03], repeat(5)):
            if over.wait(pause):
                return
            heard.clear()
            os.kill(os.getpid(), signal.SIGINT)
            heard.wait()

    previous, presser = signal.signal(signal.SIGINT, handler), threading.Thread(target=press)
    presser.start()
    try:
        yield
    finally:
        over.set()
        heard.set()
        presser.join()
        signal.signal(signal.SIGINT, previous)
