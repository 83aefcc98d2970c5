"""The kernels that prepare a series for every forecaster, against their NumPy twins."""

import numpy as np
import pandas as pd
import pytest

from bench.baseline import preparation as twin
from bench.bench_arima import contenders
from untaught.series.outliers import find_outliers
from untaught.series.reading import read_series
from untaught.series.seasons import Seasons, periods_of


def half_hours(n):
    t, noise = np.arange(n), np.random.default_rng(0).standard_normal(n)
    return 50 + 9 * np.sin(t * np.pi / 24) * (t % 336 < 240) + noise


@pytest.mark.parametrize("n", [100, 100_000])
@contenders(untaught=lambda y: find_outliers(y, None, ()), NumPy=twin.suspects)
def test_preparation_outliers(measure, run, n):
    y = half_hours(n)
    y[n // 2] = -999
    measure(f"Outliers among {n} points", lambda: run(y), len)


@contenders(
    untaught=lambda series: periods_of(series.values, series.timeline) == (48,),
    NumPy=lambda series: twin.follows(series.values, 48),
)
def test_preparation_period(measure, run):
    times = pd.date_range("2024", periods=480, freq="30min")
    series = read_series(pd.Series(half_hours(480), times))
    measure("The test for a day, in 10 days of half hours", lambda: run(series), float)


@contenders(
    untaught=lambda y, periods: Seasons.of(y, periods, np.zeros((1, len(y)))).profiles[0],
    NumPy=lambda y, periods: twin.seasons(y, periods, Seasons.edges(periods))[1],
)
def test_preparation_seasons(measure, run):
    y = half_hours(8 * 336)
    measure("Two seasons, in 8 weeks of half hours", lambda: run(y, (48, 336)), np.std)
