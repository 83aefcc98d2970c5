import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from untaught._tables.rows import Block
from untaught._tables.sampling import even_positions, even_sample


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)])
def test_positions_are_distinct_and_in_step_with_no_period(rng):
    for n_samples in 5, 601, 1200, 7200, 10**12:
        positions = even_positions(n_samples, 600, rng)
        assert len(positions) == min(n_samples, 600)
        assert (np.diff(positions) > 0).all() and positions[0] >= 0 and positions[-1] < n_samples
    for period in 2, 3, 12:
        shares = np.bincount(even_positions(7200, 600, rng) % period) / 600
        assert_allclose(shares, np.full(period, 1 / period), atol=0.06)


def test_a_weighted_sample_stands_for_the_rows_wherever_they_are():
    weights = np.repeat([0.0, 1, 3], 400_000)
    rows = Block(np.repeat([[0.0], [1], [2]], 400_000, axis=0), weights)
    sample = even_sample(rows, 100)
    assert_allclose(np.bincount(sample.values[:, 0].astype(int), sample.weights), [0, 4e5, 12e5])
    assert_array_equal(even_sample(rows.in_blocks(), 100).values, sample.values)
