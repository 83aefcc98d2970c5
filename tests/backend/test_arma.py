import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from bench.baseline import arma as twin
from untaught.backend import arma_loglik

pytestmark = pytest.mark.usefixtures("isa", "one_blas_thread")


@pytest.fixture(scope="module")
def one_blas_thread():
    """The oracles' matrices are small, and threads would only spin."""
    with threadpool_limits(1, user_api="blas"):
        yield


angles = st.lists(st.floats(-1.1, 1.1), max_size=7)


@given(angles, angles, st.integers(1, 200), st.sampled_from([0, 0.02, 0.5]), st.integers(0, 99))
def test_the_likelihood_is_the_kalman_filters(ar, ma, n, missing, seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.where(rng.random(n - 1) < missing, np.nan, rng.standard_normal(n - 1)), 1]
    ar, ma = -twin.stable_factor(ar)[1:], twin.stable_factor(ma)[1:]
    assert arma_loglik(y, ar, ma) == pytest.approx(twin.arma_loglik(y, ar, ma), abs=1e-6)


def test_every_length_around_the_blocks(rng):
    y, ar, ma = rng.standard_normal(70), [0.5, *[0] * 9, 0.2], [0.4, 0.1]
    for n in range(1, 71):
        assert arma_loglik(y[:n], ar, ma) == pytest.approx(twin.arma_loglik(y[:n], ar, ma))


@pytest.mark.parametrize("ma", [[-1], [1, 1], [3], [0.5, -40]])
def test_the_ma_part_need_not_be_invertible(ma, rng):
    y = rng.standard_normal(300)
    assert arma_loglik(y, [0.3], ma) == pytest.approx(twin.arma_loglik(y, [0.3], ma), abs=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e12, 1e200])
def test_units_only_shift_the_likelihood(scale, rng):
    y = rng.standard_normal(50)
    expected = arma_loglik(y, [0.5], [0.2]) - 50 * np.log(scale)
    assert arma_loglik(y * scale, [0.5], [0.2]) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("y", "ar", "words"),
    [
        ([1, 2], [1.0], "not stationary"),
        ([1, 2], [0.1, 1.5], "not stationary"),
        ([1, 2], [np.nan], "ar contains NaN"),
        ([1, np.inf], [], "infinity at row 1"),
        ([], [], "no observations"),
        ([np.nan], [0.5], "no observations"),
        ([[1, 2]], [], "one dimension"),
        ([1, 2], np.zeros(10**5), "limit"),
    ],
)
def test_bad_input_is_named(y, ar, words):
    with pytest.raises(ValueError, match=words):
        arma_loglik(y, ar, [])
