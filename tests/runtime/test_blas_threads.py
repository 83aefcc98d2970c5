from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from untaught import PCA
from untaught._runtime.blas import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_last_user_out_lifts_the_limit():
    with one_blas_thread:  # loads every BLAS
        pass
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert blas_threads() <= {1}
        assert blas_threads() == before


def in_a_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


@pytest.fixture
def three_threads():
    """BLAS on three threads, with no thread in control of that limit."""
    with one_blas_thread:
        pass
    libraries = ThreadpoolController().select(threading_layer="pthreads")
    if not libraries.lib_controllers:
        pytest.skip("BLAS has no pool of its own here")
    limit = in_a_thread(lambda: libraries.limit(limits=3))
    yield
    in_a_thread(limit.restore_original_limits)


def test_the_limit_is_lifted_by_another_thread_than_set_it(three_threads):
    one_blas_thread.__enter__()
    assert blas_threads() == {1}
    in_a_thread(one_blas_thread.__exit__)
    assert blas_threads() == {3}


def test_another_thread_can_set_a_limit_after_a_fit(three_threads):
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    PCA(2).fit(np.random.default_rng(0).normal(size=(100, 20)))
    assert in_a_thread(limited) == {1}
    assert blas_threads() == {3}
