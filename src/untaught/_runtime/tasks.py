"""Work that runs beside other work, on threads of ours or as Dask's tasks, and shares the cores."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from untaught._runtime.blas import one_blas_thread
from untaught._runtime.threads import available_threads


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def side_by_side(calls: Sequence[Callable[[], Any]], most: int) -> Iterator[Any]:
    """The results of the calls, in order. Up to `most` run at once, and divide the threads."""
    threads, float_errors = available_threads(), np.geterr()
    if (width := min(threads, most, len(calls))) <= 1:
        yield from (call() for call in calls)
        return

    def run(call: Callable[[], Any]) -> Any:
        with np.errstate(**float_errors):
            return call()

    take_share = partial(_openmp().limit, limits=threads // width)  # for its own thread alone
    with one_blas_thread, ThreadPoolExecutor(width, initializer=take_share) as pool:
        yield from pool.map(run, calls)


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
