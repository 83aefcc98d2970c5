"""Work that Dask runs for us, in this process or in another."""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

from untaught._core.blas import one_blas_thread


@cache
def _openmp() -> Any:
    import untaught._kernels  # noqa: F401  (it loads the runtime)

    return ThreadpoolController().select(user_api="openmp")


class Task:
    """A function as it is now, which runs on one thread, since Dask gives each task one core.

    Every call unpacks a copy of its own, so tasks share no buffers, and a model that is fitted
    again does not change the lazy results of its last fit.
    """

    __name__ = "untaught"  # for Dask's dashboard

    def __init__(self, function: Callable[..., Any]) -> None:
        self._packed, self._float_errors = cloudpickle.dumps(function), np.geterr()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with _openmp().limit(limits=1), one_blas_thread, np.errstate(**self._float_errors):
            return pickle.loads(self._packed)(*arguments, **options)
