"""Three studies from start to finish: grouping wines, encoding them, and forecasting demand."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter
from sklearn.datasets import load_wine

from untaught import (
    PCA,
    AutoARIMA,
    KMeans,
    RNNForecaster,
    backtest,
    compare_with_classes,
    load,
    plot,
    save,
)

# 1. Which wines are alike? Groups of similar chemistry could be priced or blended together.
wine = load_wine()
X = (wine.data - wine.data.mean(axis=0)) / wine.data.std(axis=0)  # the columns differ in units
figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
meanings = {1: "says nothing", 3: "finds the three cultivars", len(X): "merely lists the wines"}
for ax, (k, meaning) in zip(axes, meanings.items(), strict=True):
    model = KMeans(k, random_state=0).fit(X)
    agreement = compare_with_classes(model.labels_, wine.target).adjusted_rand_index
    print(f"k = {k:3}: error {model.inertia_:6.1f}, agreement {agreement:.2f}. It {meaning}.")
    plot.clusters(model, X, ax=ax).set_title(f"k = {k}: error {model.inertia_:.0f}")
figure.savefig("assignment-clusters.png")
print("The error falls with every further cluster, so it cannot choose k by itself.\n")

# 2. How few numbers describe a wine? The encoder can be saved, and its codes decoded elsewhere.
for size in (1, 2, 5, 13):
    lost = PCA(size).fit(X).reconstruction_error(X).mean()
    print(f"A code of {size:2} loses {lost:5.1%} of the variance.")
encoder = PCA(5, scale=True).fit(wine.data)
save(encoder, "wine-encoder.npz")
code = encoder.transform(wine.data[:1])
decoded = load("wine-encoder.npz").inverse_transform(code)
print(f"The first wine's code is {code[0].round(1)}.", end=" ")
print(f"Its {wine.data[0, 0]}% of alcohol decodes as {decoded[0, 0]:.2f}%.\n")

# 3. How much power will a home draw? A forecast lets a supplier buy ahead, and a reading outside
# its interval can raise an alarm. These are five invented weeks of hours, with a few gaps.
rng, hours = np.random.default_rng(0), np.arange(35 * 24) % 24
habit = 0.4 + 0.8 * np.exp(-((hours - 7) ** 2) / 3) + 1.6 * np.exp(-((hours - 19) ** 2) / 6)
power = habit + lfilter([1], [1, -0.7], rng.normal(0, 0.08, len(hours)))
power[[100, 101, 500]] = np.nan
past, future = power[:-48], power[-48:]

repeated = np.abs(power[24:] - power[:-24])[-7 * 24 :].mean()
print(f"Over the last week, repeating the day before is off by {repeated:.3f} kW.")
figure, axes = plt.subplots(2, figsize=(11, 7), layout="constrained")
for ax, model in zip(axes, [RNNForecaster(random_state=0), AutoARIMA(period=24)], strict=True):
    forecast, name = model.fit(past).forecast(48), type(model).__name__
    days = backtest(model, power, steps=24, n_origins=7, refit=False)
    print(f"{name} is off by {days.mae:.3f} kW.")
    plot.forecast(forecast, past[-120:], future, ax=ax).set(title=name, xlabel="hour", ylabel="kW")
figure.savefig("assignment-forecast.png")
