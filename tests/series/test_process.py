"""Known ARIMA models: their filters, states and forecasts."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from tests.series.contract import wave
from tests.series.reference import Dense
from untaught import AR, ARIMA, AutoARIMA, AutoForecaster, load, save
from untaught._base.progress import Progress
from untaught._kernels.series import arima
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes, alone
from untaught.series.prepared import Batch

MODELS = [
    ((0, 1, 0, 0, 0, 0, 1), []),
    ((1, 0, 1, 0, 0, 0, 1), [0.7, 0.4]),
    ((3, 1, 0, 0, 0, 0, 1), [0.5, -0.3, 0.2]),
    ((1, 2, 2, 0, 0, 0, 1), [0.3, -1.2, 0.25]),
    ((0, 1, 1, 0, 1, 1, 12), [-0.4, -1.0]),
    ((5, 0, 1, 2, 1, 1, 4), [0.4, 0.1, 0, 0.1, -0.2, 0.3, 0.3, -0.2, -0.6]),
    ((1, 0, 0, 1, 0, 0, 40), [0.5, 0.6]),
]
GAPS = {
    "none": [],
    "two": [70, 71],
    "early and last": [1, 3, 9, 15, -2, -1],
    "a third": np.flatnonzero(np.random.default_rng(0).random(149) < 1 / 3) + 1,
    "a long one": range(40, 100),
}


def known(order, coefs):
    return Processes.of(Order(*order), coefs, [0.0], 1.0)


def walk_with(gaps, rng):
    y = rng.standard_normal(150).cumsum()
    y[list(GAPS[gaps])] = np.nan
    return y


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize(("order", "coefs"), MODELS)
def test_likelihood_and_forecasts_are_those_of_the_dense_covariance(order, coefs, gaps, rng, isa):
    y, coefs = walk_with(gaps, rng), np.array(coefs, float)
    with threadpool_limits(1, user_api="blas"):
        dense = Dense(order, coefs, 195)
        expected, (mean, covariance) = dense.log_likelihood(y), dense.predict(y)
    found = arima.log_likelihood_of(Order(*order), coefs, 0, False, y)[0]
    assert found == pytest.approx(expected, abs=1e-5)
    predicted = known(order, coefs).replay(alone(y)).predict(45)[0]
    assert_allclose(
        [predicted.mean, predicted.std], [mean, covariance.diagonal() ** 0.5], atol=1e-5
    )


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize(("order", "coefs"), MODELS)
def test_a_filter_goes_on_from_its_state(order, coefs, gaps, rng, isa):
    y, X, process = walk_with(gaps, rng), rng.standard_normal((160, 2)), known(order, coefs)
    process.betas, process.beta_errors = np.array([[0.1, 1, -2]]), np.full((1, 3, 3), 0.1)
    process.calibrated = True
    expected = process.replay(alone(y, X[:150])).outlooks(10, X[None, 150:])
    cuts = [14, 15, 15, 16, 19, 41, 70, 71, 72, 73, 110, 148, 149, 150]
    process = process.replay(alone(y[:14], X[:14]))
    for start, stop in pairwise(cuts):
        process = process.update(alone(y[start:stop], X[start:stop]))
    found = process.outlooks(10, X[None, 150:])
    assert_allclose(found.rows, expected.rows, rtol=1e-6, atol=1e-6)
    assert_allclose(found.recent, expected.recent, rtol=1e-6)


@pytest.mark.parametrize(("order", "coefs"), MODELS)
def test_the_distant_past_is_skipped_without_effect(order, coefs, rng):
    y, process = rng.standard_normal(9000).cumsum(), known(order, coefs)
    process.calibrated = True
    whole = process.replay(alone(y[:50])).update(alone(y[50:])).predict(5)
    found = process.replay(alone(y)).predict(5)
    assert_allclose([found.mean, found.std], [whole.mean, whole.std], rtol=1e-6)


def test_a_state_does_not_grow_with_the_past(rng):
    process, y = known(*MODELS[4]), rng.standard_normal(20_000)
    short, long = (process.replay(alone(y[:n])).states[0] for n in (100, 20_000))
    assert len(short) == len(long)


def test_paths_have_the_covariance_of_the_forecast_errors(rng, isa):
    order, coefs = (1, 1, 1, 0, 1, 1, 4), np.array([0.5, -0.9, -1.0])
    y = np.r_[rng.standard_normal(14), np.nan, 0.5, np.nan]
    _, covariance = Dense(order, coefs, 23).predict(y)
    process = known(order, coefs).replay(alone(y))
    paths = process.draw_errors(6, None, 100_003, rng) * process.predict(6).std
    assert_allclose(paths.mean(axis=0), 0, atol=0.03)
    assert_allclose(np.cov(paths.T), covariance, atol=0.05)


@pytest.mark.parametrize("model", [ARIMA((0, 0, 0)), AR(), AutoARIMA()], ids=repr)
def test_a_discontinued_product_is_forecast_by_its_mean(model):
    model.fit([0, 200] + [0] * 32)
    assert_allclose(model.forecast(2).mean, 200 / 34)
    assert np.isfinite(model.update([0, 0]).simulate(3, n_paths=5, random_state=0)).all()


def batch_of(series, regressors=None, period=12):
    n, starts = len(series), np.cumsum([0, *map(len, series)])
    X = None if regressors is None else np.concatenate(regressors)
    nonnegative = np.array([np.nanmin(y) >= 0 for y in series])
    return Batch(np.concatenate(series), starts, np.full(n, period), nonnegative, X)


BATCH_MODELS = [
    AR(),
    AR(method="burg"),
    AR(method="ols"),
    ARIMA((1, 1, 1), (0, 1, 1), period=12),
    AutoARIMA(period=12),
    AutoForecaster(period=12),
]


@pytest.mark.parametrize("n_regressors", [0, 2])
@pytest.mark.parametrize("model", BATCH_MODELS, ids=repr)
def test_a_batch_is_fitted_and_updated_as_its_series_are(model, n_regressors, rng):
    series = [wave(n, n) - 10 * (n < 100) for n in (90, 4, 61, 120)]
    series[2][[0, 30, -2]] = np.nan
    Xs = [rng.standard_normal((len(y) + 5, n_regressors)) for y in series]

    def rows(part):
        return [X[part] for X in Xs] if n_regressors else None

    past = batch_of([y[:-3] for y in series], rows(slice(-8)))
    fits = model.fit_batch(past, Progress(False, ""))
    assert fits.failed.tolist() == [False, True, False, False]
    fits = fits.update(batch_of([y[-3:] for y in series], rows(slice(-8, -5))))
    fits = type(fits).join([fits.take(np.array([0])), fits.take(np.array([1, 2, 3]))])
    found = fits.predict(5, np.array(rows(slice(-5, None))) if n_regressors else None)
    assert np.isnan(found.mean[1]).all()
    for i in (0, 2, 3):
        X = [Xs[i][part] if n_regressors else None for part in np.s_[:-8, -8:-5, -5:]]
        forecast = model.fit(series[i][:-3], X[0]).update(series[i][-3:], X[1]).forecast(5, X[2])
        assert_array_equal([found.mean[i], found.std[i]], [forecast.mean, forecast.std])


@pytest.mark.parametrize("model", BATCH_MODELS, ids=repr)
def test_an_updated_model_is_saved_exactly(model, tmp_path):
    y = wave(150)
    y[[40, 120, 149]] = np.nan
    save(model.fit(y[:99]).update(y[99:130]).update(y[130:]), tmp_path / "model.npz")
    found, wanted = load(tmp_path / "model.npz").forecast(5), model.forecast(5)
    assert_array_equal([found.mean, found.std], [wanted.mean, wanted.std])
