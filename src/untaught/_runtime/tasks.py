"""Work that runs beside other work, on threads of ours or as Dask's tasks, and shares the cores."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from threading import Event
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from untaught._kernels import machine
from untaught._kernels.stopping import worker
from untaught._runtime.blas import one_blas_thread
from untaught._runtime.threads import available_threads

Result = TypeVar("Result")


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def side_by_side(calls: Sequence[Callable[[], Result]], most: int) -> Iterator[Result]:
    """The results of the calls, in order. Up to `most` run at once, and divide the threads.

    An error or Ctrl-C stops the other calls too.
    """
    threads = available_threads()
    width = min(threads, most, len(calls))
    if width <= 1 or machine.threads_are_bound():  # bound, new threads would share this one's core
        yield from (call() for call in calls)
        return
    stops, context = (*worker.stops, Event()), copy_context()  # with NumPy's errstate in it

    def start_worker() -> None:
        worker.stops = stops
        _openmp().limit(limits=threads // width)  # for this thread alone

    with one_blas_thread, ThreadPoolExecutor(width, initializer=start_worker) as pool:
        try:
            yield from pool.map(lambda call: context.copy().run(call), calls)
        finally:
            stops[-1].set()


def abandonable(call: Callable[[], Result]) -> Result:
    """For a long call that cannot be stopped: Ctrl-C leaves it to finish on a thread of its own."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call)
    pool.shutdown(wait=False)
    while not future.done():
        wait([future], 0.1)
    return future.result()


class Task:
    """A function as it is now, which runs on one thread, since Dask gives each task one core.

    Every call unpacks a copy of its own, so tasks share no buffers, and a model that is fitted
    again does not change the lazy results of its last fit.
    """

    __name__ = "untaught"  # for Dask's dashboard

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle  # it comes with Dask

        self._packed, self._float_errors = cloudpickle.dumps(function), np.geterr()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with _openmp().limit(limits=1), one_blas_thread, np.errstate(**self._float_errors):
            return pickle.loads(self._packed)(*arguments, **options)
