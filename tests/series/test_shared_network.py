"""One network across a panel."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.contract import threads
from untaught import AutoForecaster, PanelForecaster, RNNForecaster, load, save
from untaught.series.rnn.shared import WEIGHT


def lives(n, rng):
    """Series that rise 12 times and then fall. Every other one has only been seen to rise."""
    t = np.arange(30)
    shape = np.minimum(t, 24 - t) * (t < 24)
    each = [size * (20 + shape + 0.2 * rng.standard_normal(30)) for size in rng.uniform(1, 9, n)]
    stops = np.where(np.arange(n) % 2, 26, 13)
    past = [y[:stop] for y, stop in zip(each, stops, strict=True)]
    return past, np.array([y[stop : stop + 4] for y, stop in zip(each, stops, strict=True)])


def walks(n, rng, length=40):
    return list(100 + rng.standard_normal((n, length)).cumsum(axis=1))


def column(forecasts, name="mean"):
    return np.array([getattr(forecast, name) for forecast in forecasts])


def quick(**parameters):
    return PanelForecaster(RNNForecaster(hidden_size=8, max_epochs=1, **parameters))


def test_a_large_panel_learns_what_no_series_shows_alone_and_serves_new_ones(rng):
    (past, future), (new, new_future) = lives(140, rng), lives(20, rng)
    errors = []
    for shared in False, "auto":
        model = PanelForecaster(AutoForecaster(period=1), shared=shared).fit(dict(enumerate(past)))
        assert model.shared_ == bool(shared)
        forecasts = model.update(dict(enumerate(new, 140))).forecast(4).values()
        misses = np.abs(column(forecasts) / np.vstack([future, new_future]) - 1)
        errors.append(np.array([misses[:140:2].mean(), misses[140::2].mean()]))
    assert (errors[1] < 0.8 * errors[0]).all(), errors


def test_a_small_panel_gets_a_network_only_if_it_asks(rng):
    series = walks(20, rng)
    assert not PanelForecaster().fit(series).shared_
    assert PanelForecaster(shared=True).fit(series).shared_
    assert quick().fit(series).shared_
    assert not quick().set_params(shared=False).fit(series[:2]).shared_


def test_quantiles_are_in_order_and_cover_their_level(rng):
    series = np.array(walks(200, rng, 60))
    forecasts = (
        PanelForecaster(RNNForecaster(period=1, hidden_size=8))
        .fit(list(series[:, :40]))
        .forecast(20)
    )
    inside = (column(forecasts, "lower") < series[:, 40:]) & (
        series[:, 40:] < column(forecasts, "upper")
    )
    assert 0.92 < inside.mean() < 0.995
    quantiles = [forecasts[0].quantile(q) for q in (0.001, 0.05, 0.3, 0.5, 0.8, 0.99)]
    assert (np.diff(quantiles, axis=0) > 0).all()
    assert_allclose(quantiles[3], forecasts[0].mean)


def test_a_short_forecast_is_the_start_of_a_long_one(rng):
    model = quick().fit(walks(100, rng))
    short, long = model.forecast(3), model.forecast(100)
    for name in "mean", "lower", "upper":
        assert_allclose(column(short, name), column(long, name)[:, :3])
    assert np.isfinite(column(long, "upper")).all()


def test_threads_and_files_change_no_bit(rng):
    series, results = walks(100, rng), []
    for count in 1, 3:
        with threads(count):
            results.append(column((model := quick().fit(series)).forecast(10), "upper"))
    save(model, file := io.BytesIO())
    file.seek(0)
    assert_array_equal(results, [column(load(file).forecast(10), "upper")] * 2)


def test_units_do_not_matter(rng):
    series = walks(12, rng)
    expected = column(quick().fit(series).forecast(5))
    assert_allclose(
        column(quick().fit([y * 1e-9 for y in series]).forecast(5)) * 1e9, expected, rtol=1e-4
    )


def test_regressors_seasons_and_updates_reach_the_network(rng):
    X = rng.standard_normal((15, 70, 1))
    truth = 100 + 10 * np.sin(np.arange(70) * np.pi / 3) + rng.uniform(2, 9, (15, 1)) * X[:, :, 0]
    y = truth + 0.3 * rng.standard_normal((15, 70))
    model = quick(period=6).fit(list(y[:, :60]), list(X[:, :60]))
    model.update(list(y[:, 60:64]), list(X[:, 60:64]))
    assert_allclose(column(model.forecast(6, list(X[:, 64:]))), truth[:, 64:], atol=1)


@pytest.mark.parametrize(
    "odd", [[5.0] * 30, [0, 0, 3, 0, 0, 0, 1] * 5, [1, 2], [*range(20), 5, 9, np.nan]]
)
def test_a_series_that_the_network_cannot_read_keeps_its_own_forecast(rng, odd):
    series = [odd, *walks(10, rng)]
    series[1][[0, 7, 8]] = np.nan
    ours, own = (column(PanelForecaster(shared=s).fit(series).forecast(4)) for s in (True, False))
    assert_array_equal(ours[0], own[0])
    assert 0 < np.abs(ours - own)[1:].min() <= np.abs(ours - own).max() < 5


def test_skewed_sales_keep_their_total(rng):
    sales = list(rng.exponential(10, (120, 40)))
    own, shared = (
        column(PanelForecaster(AutoForecaster(period=1), shared=shared).fit(sales).forecast(4))
        for shared in (False, True)
    )
    network = own.mean() + (shared.mean() - own.mean()) / WEIGHT
    assert_allclose(network, 10, rtol=0.12)  # the median is 6.9
