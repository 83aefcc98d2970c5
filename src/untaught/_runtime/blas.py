"""Keeps BLAS on one thread between kernels.

After a threaded call, OpenBLAS's threads spin for a tenth of a second, on the cores that the next
kernel needs. For matrices of up to about a thousand rows that costs far more than threads gain.
"""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

THREADED_FROM, WORTHWHILE_FROM = 16, 1200  # rows of a square matrix


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy may bundle a BLAS of its own)

    return ThreadpoolController().select(user_api="blas")


class _OneThread:
    """The limit is process-wide, so the first thread in sets it and the last out lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _libraries().limit(limits=1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()

    def renew_lock(self) -> None:
        self._lock = Lock()


one_blas_thread = _OneThread()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.renew_lock)


def blas_threads_for(size: int) -> AbstractContextManager[None]:
    """A context for kernels that alternate with factorisations of `size` × `size` matrices."""
    return one_blas_thread if THREADED_FROM <= size < WORTHWHILE_FROM else nullcontext()
