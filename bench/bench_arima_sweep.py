"""The ARIMA family on series of random length, order and form: `python -m bench -k series_sweep`.

SWEEP_SEED and SWEEP_CASES work as in bench_sweep.py. Peers get series with their gaps bridged.
"""

import os
import zlib
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import untaught
from bench.baseline import arma as twin

SEED, N_CASES = int(os.environ.get("SWEEP_SEED", 0)), int(os.environ.get("SWEEP_CASES", 10))
MODULES = {
    "statsmodels": "statsmodels.tsa.api",
    "statsforecast": "statsforecast.models",
    "rustima": "rustima",
    "pmdarima-rs": "pmdarima_rs",
}


class Case(NamedTuple):
    n: int
    order: tuple = (0, 0, 0)
    seasonal: tuple = (0, 0, 0)
    period: int = 1
    n_regressors: int = 0
    gaps: float = 0.0
    k: int = 1  # steps, lags or series
    form: str = "array"

    def __str__(self):
        usual = self._field_defaults
        return ", ".join(f"{k} {v}" for k, v in self._asdict().items() if v != usual.get(k))

    @property
    def state(self):
        return sum(self.order) + sum(self.seasonal) * self.period + 1

    @property
    def with_period(self):
        return (*self.seasonal, self.period if self.period > 1 else 0)

    def series(self, library, seed=0):
        """A series of the case's own order."""
        rng, m = np.random.default_rng(seed), self.period
        (p, d, q), (P, D, Q) = self.order, self.seasonal
        ar, ma, sar, sma = (
            twin.stable_factor(rng.uniform(-0.8, 0.8, count) / np.arange(1, count + 1) ** 0.5, lag)
            for count, lag in [(p, 1), (q, 1), (P, m), (Q, m)]
        )
        y = lfilter(np.convolve(ma, sma), np.convolve(ar, sar), rng.standard_normal(self.n))
        for lag in [1] * d + [m] * D:
            y = lfilter([1], np.r_[1, np.zeros(lag - 1), -1], y)
        if library != "untaught":
            return y
        y[rng.random(self.n) < self.gaps] = np.nan
        hours = pd.date_range("1900", periods=self.n, freq="h")
        return y if self.form == "array" else pd.Series(y, hours)

    @property
    def X(self):
        X = np.random.default_rng(1).standard_normal((self.n, self.n_regressors))
        return X if X.size else None


def load(library):
    return pytest.importorskip(MODULES[library]) if library in MODULES else None


# Each of these takes a contender and a case, and returns the call to time.


def fit(library, c, y=None):
    peer, y, X = load(library), c.series(library) if y is None else y, c.X
    if library == "untaught":
        return partial(
            untaught.ARIMA(c.order, c.seasonal, period=c.period, constant=False).fit, y, X
        )
    if library == "rustima":
        return lambda: peer.SARIMAXModel(y, c.order, c.with_period, X).fit()
    if library == "pmdarima-rs":
        return partial(peer.ARIMA(c.order, c.with_period, with_intercept=False).fit, y, X)
    return partial(peer.ARIMA(c.order, c.period, c.seasonal, include_mean=False).fit, y, X)


def forecast(library, c):
    model = fit(library, c)()
    if library == "pmdarima-rs":
        return partial(model.predict, c.k, return_conf_int=True)
    if library == "statsforecast":
        return partial(model.predict, c.k, level=[95])
    return partial(model.forecast, c.k)


def update(library, c):
    """Take in a point and forecast the next. pmdarima-rs is left out, since it refits."""
    model, y = fit(library, c)(), c.series("NumPy")
    if library == "untaught":
        return lambda: model.update(y[-1:]).forecast(1)
    if library == "statsforecast":
        return partial(model.forward, np.r_[y, y[-1]], 1)
    return lambda: model.extend(y[-1:]).forecast(1)


def backtest(library, c):
    y = c.series(library)
    if library == "untaught":
        model = untaught.ARIMA(c.order, c.seasonal, period=c.period, constant=False)
        return partial(untaught.backtest, model, y, n_origins=5)
    fits = [fit(library, c, y[:-back]) for back in range(1, 6)]
    return lambda: [
        getattr(one(), "forecast" if library == "rustima" else "predict")(1) for one in fits
    ]


def many(library, c):
    series = [c.series(library, seed) for seed in range(c.k)]
    if library == "rustima":
        peer, orders = load(library), (series, c.order, c.with_period)
        return lambda: peer.sarimax_batch_forecast(
            *orders, [np.array(one["params"]) for one in peer.sarimax_batch_fit(*orders)], 6
        )
    if c.form != "array":
        series = dict(enumerate(series))
    if c.form == "long table":
        series = pd.concat(series, names=["id", "time"]).rename("y").reset_index()
    model = untaught.ARIMA(c.order, c.seasonal, period=c.period, constant=False)
    return partial(untaught.forecast_many, model, series, 6)


def automatic(library, c):
    peer, y, X = load(library), c.series(library), c.X
    if library == "untaught":
        return partial(untaught.AutoARIMA(period=c.period).fit, y, X)
    if library == "rustima":
        return partial(peer.auto_arima, y, X, s=c.with_period[3])
    return partial(peer.AutoARIMA(season_length=c.period).fit, y, X)


def autoregression(method, library, c):
    peer, y = load(library), c.series(library)
    if library == "untaught":
        return partial(untaught.AR(c.k, method=method).fit, y)
    if library == "NumPy":
        return partial(twin.burg if method == "burg" else twin.yule_walker, y, c.k)
    return lambda: peer.AutoReg(y, c.k).fit()


def tool(name, library, c):
    peer, y = load(library), c.series(library)
    if library != "statsmodels":
        return partial(getattr(twin if library == "NumPy" else untaught, name), y, c.k)
    return {
        "acf": lambda: peer.acf(y, nlags=c.k),
        "pacf": lambda: peer.pacf(y, c.k, "ldb"),
        "ljung_box": lambda: peer.acf(y, nlags=c.k, qstat=True),
        "kpss": lambda: peer.kpss(y, nlags=c.k),
        "adf": lambda: peer.adfuller(y, c.k, "ct", None),
    }[name]


def likelihood(library, c):
    y, (p, _, q) = np.asarray(c.series(library)), c.order
    ar, ma = 0.4 ** np.arange(1, p + 1), (-0.4) ** np.arange(1, q + 1)
    if library == "rustima":
        orders = (p, 0, q), (0, 0, 0, 0)
        return partial(load(library).sarimax_loglike, y, *orders, np.r_[ar, ma, 1.0])
    return partial((twin if library == "NumPy" else untaught.backend).arma_loglik, y, ar, ma)


def fitting(c):
    return c.n * (c.state + 3) ** 2 * (sum(c.order + c.seasonal) + c.n_regressors)


def passing(c):
    return c.n * c.k


ORDER, LAGS = "order form", "k form"
MODEL = f"{ORDER} seasonal period gaps"
RUST, TOOLS = ("rustima", "pmdarima-rs"), ("NumPy", "statsmodels")
ALL = (*RUST, "statsforecast")
CALLS = {  # the call, its rivals, what varies, its cost, and the most that rivals finish soon
    "ARIMA.fit": (fit, ALL, f"{ORDER} gaps n_regressors", fitting, 1e8),
    "ARIMA.fit, seasonal": (fit, ALL, f"{MODEL} n_regressors", fitting, 1e7),
    "ARIMA.forecast": (forecast, ALL, f"{MODEL} k", fitting, 1e7),
    "ARIMA.update": (update, ("rustima", "statsforecast"), MODEL, fitting, 1e7),
    "backtest": (backtest, RUST, MODEL, fitting, 2e6),
    "forecast_many": (many, RUST[:1], f"{MODEL} k", lambda c: c.k * fitting(c), 1e7),
    "AutoARIMA.fit": (automatic, RUST[:1], f"{MODEL} n_regressors", fitting, 2e5),
    "AR.fit, Yule-Walker": (partial(autoregression, "yule-walker"), TOOLS[:1], LAGS, passing, 1e8),
    "AR.fit, Burg": (partial(autoregression, "burg"), TOOLS[:1], LAGS, passing, 2e7),
    "AR.fit, least squares": (partial(autoregression, "ols"), TOOLS[1:], LAGS, passing, 2e6),
    **{
        name: (partial(tool, name), TOOLS, LAGS, passing, 2e6 if name == "adf" else 1e8)
        for name in ("acf", "pacf", "ljung_box", "kpss", "adf")
    },
    "arma_loglik": (likelihood, ("rustima",), "order", fitting, 1e9),
}


def draw(rng, name, varied):
    n, k = (10 ** rng.uniform([1, 0], [6, 3])).astype(int).tolist()
    p, q = rng.choice([0, 1, 1, 2, 2, 3, 5, 12], 2).tolist()
    case = Case(
        n,
        (p, int(rng.integers(2)) * (name != "arma_loglik"), q or int(p == 0)),
        tuple(rng.integers(2, size=3).tolist()),
        int(rng.choice([4, 7, 12, 24, 52, 168, 365])),
        int(rng.choice([0, 0, 1, 8])),
        float(rng.choice([0, 0, 0.01])),
        k,
        str(rng.choice(["array", "pandas", "long table"][: 2 + (name == "forecast_many")])),
    )
    case = Case(n, **{field: getattr(case, field) for field in varied.split()})
    return case if any(case.seasonal) else case._replace(period=1)


def cases():
    for name, (_, rivals, varied, cost, most) in CALLS.items():
        rng, count = np.random.default_rng([SEED, zlib.crc32(name.encode())]), 0
        while count < N_CASES:
            case = draw(rng, name, varied)
            needed = case.state + case.n_regressors + case.k * (varied == LAGS)
            if 3 * needed <= case.n and cost(case) <= most:
                count += 1
                for library in ("untaught", *rivals):
                    yield pytest.param(library, name, case, marks=pytest.mark.by(library))


@pytest.mark.parametrize(("library", "name", "case"), list(cases()))
def test_series_sweep(measure, library, name, case):
    measure(f"{name}: {case}", CALLS[name][0](library, case), budget=0.03)
