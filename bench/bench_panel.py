"""Panels from a long table to a long table, beside statsforecast; and passes over input."""

from functools import cache
from itertools import count

import numpy as np
import pandas as pd
import pytest

import untaught
from bench.baseline import tables as twin
from bench.conftest import by
from untaught._tables.gaps import count_gaps

POINTS, STEPS = 100, 12


@cache
def sales(n_series):
    """A long table of monthly series with a wandering level and a season; and what follows."""
    rng, months = np.random.default_rng(0), np.arange(POINTS + STEPS)
    levels = 100 + rng.normal(0.1, 1, (n_series, len(months))).cumsum(axis=1)
    seasons = rng.uniform(0, 10, (n_series, 1)) * np.sin(months * np.pi / 6)
    values = levels + seasons + rng.normal(0, 2, levels.shape)
    names = pd.Series([f"item {i:06}" for i in range(n_series)]).repeat(POINTS).array
    times = np.tile(pd.date_range("2015", periods=POINTS, freq="MS"), n_series)
    table = pd.DataFrame({"unique_id": names, "ds": times, "y": values[:, :POINTS].ravel()})
    return table, values[:, POINTS:].ravel()


def run(measure, job, n_series, library, ours, theirs, **parameters):
    table, actual = sales(n_series)
    if library == "untaught":

        def forecast():
            return ours.fit(table).forecast(STEPS)["mean"]

    else:
        peer = pytest.importorskip("statsforecast")
        model = getattr(pytest.importorskip("statsforecast.models"), theirs)(**parameters)

        def forecast():
            result = peer.StatsForecast([model], "MS", n_jobs=-1).forecast(df=table, h=STEPS)
            return result[model.alias]

    name = f"{job}, a long table of {n_series:,} monthly series [MAE]"
    measure(name, forecast, lambda means: np.abs(means.to_numpy() - actual).mean())


@pytest.mark.parametrize("n_series", [10_000, 100_000])
@by("untaught", "statsforecast")
def test_panel_default(measure, library, n_series):
    if library == "statsforecast" and n_series > 10_000:
        pytest.skip("AutoETS takes most of an hour")
    ours = untaught.PanelForecaster()
    run(measure, "PanelForecaster", n_series, library, ours, "AutoETS", season_length=12)


@pytest.mark.parametrize("n_series", [10_000, 100_000])
@by("untaught", "statsforecast")
def test_panel_smoothing(measure, library, n_series):
    """One model, so quick that reading and writing show."""
    ours = untaught.PanelForecaster(untaught.ARIMA((0, 1, 1)))
    run(
        measure,
        "Exponential smoothing",
        n_series,
        library,
        ours,
        "SimpleExponentialSmoothingOptimized",
    )


@pytest.mark.parametrize("n_points", [100, 1000, 10_000])
@by("untaught")
def test_panel_update(measure, library, n_points):
    rng, names, days = np.random.default_rng(0), np.arange(1000), count(n_points)
    keys = {"unique_id": names.repeat(n_points), "ds": np.tile(np.arange(n_points), len(names))}
    table = pd.DataFrame(keys | {"y": rng.normal(size=len(names) * n_points)})
    model = untaught.PanelForecaster(untaught.AR(2)).fit(table)

    def update():
        rows = {"unique_id": names, "ds": next(days), "y": rng.normal(size=len(names))}
        model.update(pd.DataFrame(rows))

    measure(f"A panel's update, one row for each of 1,000 series of {n_points:,} points", update)


@by("untaught", "NumPy")
def test_count_gaps(measure, library):
    X = np.where(np.random.default_rng(0).random((100_000, 16)) < 0.03, np.nan, 1)
    function = count_gaps if library == "untaught" else twin.count_gaps
    measure("Counting gaps, 100,000 × 16", lambda: function(X))
