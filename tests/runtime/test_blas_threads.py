from threadpoolctl import threadpool_info, threadpool_limits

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
