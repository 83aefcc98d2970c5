"""Keeps BLAS on one thread between kernels.

After a threaded call, OpenBLAS's threads spin for a tenth of a second, on the cores that the next
kernel needs. For matrices of up to about a thousand rows that costs far more than threads gain.
"""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from threading import Lock

from threadpoolctl import LibController, ThreadpoolController

from untaught._runtime import tuning


@cache
def _libraries() -> ThreadpoolController:
    """Those with a pool of their own. One that runs on OpenMP obeys OpenMP's limit."""
    import scipy.linalg  # noqa: F401  (SciPy may bundle a BLAS of its own)

    return ThreadpoolController().select(threading_layer="pthreads")


def _set_threads(counts: Iterable[tuple[LibController, int]]) -> None:
    # The first thread to set a limit keeps control of it until it leaves a `with` block of
    # threadpoolctl's. This block limits nothing, and so only gives that control back.
    with _nothing().limit():
        for library, count in counts:
            library.set_num_threads(count)


@cache
def _nothing() -> ThreadpoolController:
    return _libraries().select(user_api=[])


class _OneThread:
    """The limit is process-wide, so the first thread in sets it and the last out lifts it.

    A limit that another thread holds, or sets meanwhile, is left alone.
    """

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                before = [(each, each.num_threads) for each in _libraries().lib_controllers]
                _set_threads((library, 1) for library, _ in before)
                self._lowered = [
                    (each, count) for each, count in before if each.num_threads < count
                ]
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                _set_threads(
                    (each, count) for each, count in self._lowered if each.num_threads == 1
                )

    def renew_lock(self) -> None:
        self._lock = Lock()


one_blas_thread = _OneThread()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.renew_lock)


def blas_threads_for(size: int) -> AbstractContextManager[None]:
    """A context for kernels that alternate with factorisations of `size` × `size` matrices."""
    wasteful = tuning.BLAS_THREADED <= size < tuning.BLAS_WORTHWHILE
    return one_blas_thread if wasteful else nullcontext()
