import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from untaught._tables.units import Units


def test_columns_in_any_units_are_standardized_and_restored(isa, dtype, rng):
    for n_features in 1, 3, 300:
        Z = np.round(rng.standard_normal((257, n_features)) * 64) / 64
        X = (Z * 2.0**40 + 2.0**50).astype(dtype)
        units, expected = Units.of(X), (Z - Z.mean(axis=0)) / Z.std(axis=0)
        assert_allclose(units.standardize(X), expected, atol=1e-6)
        assert_allclose(units.restore(units.standardize_exactly(X)), X, rtol=1e-15)


def test_a_column_that_varies_by_rounding_is_constant(dtype):
    X = np.full((10, 2), 0.3, dtype)
    X[::2] += np.spacing(dtype(0.3)) * dtype([1, 8])
    assert_array_equal(Units.of(X).scale > 0, [False, True])
