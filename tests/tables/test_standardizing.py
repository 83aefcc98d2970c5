import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from untaught._tables.units import Units


@pytest.mark.parametrize("n_features", [1, 3, 100, 256, 257, 600])
@pytest.mark.parametrize("n_samples", [2, 7, 300])
def test_scaling_matches_numpy(isa, dtype, rng, n_samples, n_features):
    X = (rng.standard_normal((n_samples, n_features)) + np.arange(n_features)).astype(dtype)
    exact, units = X.astype(float), Units.of(X)
    expected = (exact - exact.mean(axis=0)) / exact.std(axis=0)
    assert_allclose(units.standardize(X), expected, atol=1e-6)
    assert_allclose(units.standardize_exactly(X), expected, atol=1e-8)
    assert_allclose(units.restore(expected), exact, atol=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(1e300, 0), (1e-290, 0), (1, 1.7e12)])
def test_units_and_offsets_do_not_matter(scale, offset):
    X = np.array([[-1.0], [1.0]] * 50) * scale + offset
    assert_allclose(Units.of(X).standardize(X)[:2, 0], [-1, 1])


def test_a_constant_column_is_ignored_and_an_outlier_stays_finite():
    units = Units.of(np.array([[0.1, 0.3, 1], [0.1, 0.1 + 0.2, 3]]))
    assert_array_equal(units.standardize(np.array([[5, 5, 1e300]])), np.float32([[0, 0, 1e15]]))
