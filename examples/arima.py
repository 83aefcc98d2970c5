"""The Box-Jenkins workflow on a monthly series: identify, estimate, check, forecast."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

from untaught import (
    ARIMA,
    AutoARIMA,
    AutoForecaster,
    acf,
    backtest,
    kpss,
    ljung_box,
    plot,
)

rng = np.random.default_rng(0)
level = lfilter([1, -0.4], [1, -1], rng.normal(0.2, 1, 168))
sales = 100 + level + 8 * np.sin(np.arange(168) * np.pi / 6)

# Identify: difference until the series is stationary, and see which lags stand out.
changes = np.diff(sales[12:] - sales[:-12])
print(f"KPSS p-value: {kpss(sales).p_value} as it is, {kpss(changes).p_value} differenced")
stand_out = np.abs(acf(changes, 24)) > 3 / np.sqrt(len(changes))
print("Autocorrelation at lags", np.flatnonzero(stand_out)[1:], end="\n\n")
figure, axes = plt.subplots(2, 2, figsize=(14, 9), layout="constrained", height_ratios=[1, 2])
plot.acf(changes, 26, ax=axes[0, 0])
plot.pacf(changes, 26, ax=axes[0, 1])

# Estimate an MA term at lag 1 and one at lag 12, and check that only noise is left.
model = ARIMA((0, 1, 1), (0, 1, 1), period=12).fit(sales)
print(model.summary(), end="\n\n")
print(ljung_box(model.residuals_, 12, n_coefs=2), end="\n\n")
plot.residuals(model, ax=axes[1, 0])

# Forecast.
print(model.forecast(6), end="\n\n")
plot.forecast(model.forecast(24), sales, ax=axes[1, 1]).set(xlabel="month", ylabel="sales")
figure.savefig("arima.png")

# Or leave the choice to the library, and see how it would have done.
print(AutoForecaster(period=12).fit(sales).summary(), end="\n\n")
models = {"blend": AutoForecaster(period=12), "AutoARIMA": AutoARIMA(period=12)}
print(backtest(models, sales, steps=6))
