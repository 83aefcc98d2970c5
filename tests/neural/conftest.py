import pytest

from untaught._runtime.blas import one_blas_thread


@pytest.fixture(autouse=True, scope="module")
def small_products_on_one_thread():
    """The twins make thousands of small products, which threaded BLAS slows many times over."""
    with one_blas_thread:
        yield
