import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline.preparation import guerrero_power
from untaught.series.panel.points import offsets
from untaught.series.transform import box_cox_each


@pytest.mark.parametrize("period", [1, 4, 12])
def test_the_powers_are_the_twins(period, rng, isa):
    series = []
    for n in range(1, 150):
        level = np.linspace(1, 30, n)
        y = np.abs(level + level ** rng.random() * rng.normal(0, 0.3, n))
        y[1:][rng.random(n - 1) < 0.1] = rng.choice([np.nan, 0, 1])
        series.append(y)
    starts, periods = offsets(np.arange(1, 150)), np.full(149, period)
    found = box_cox_each("auto", np.concatenate(series), starts, periods, periods > 0)
    assert_array_equal(found.power, [guerrero_power(y, max(period, 2)) for y in series])
    assert_allclose(found.pivot, list(map(np.nanmean, series)))
