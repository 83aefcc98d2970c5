"""Recurrent networks: sequences to sequences, sequences to classes, and a forecast."""

import matplotlib.pyplot as plt
import numpy as np

from untaught import RNNClassifier, RNNForecaster, RNNRegressor, plot

rng = np.random.default_rng(0)
steps = [rng.normal(size=length) for length in rng.integers(5, 30, size=600)]

# A value at every step: the position of a walker, from its steps. The walks differ in length.
positions = [walk.cumsum() for walk in steps]
regressor = RNNRegressor(max_epochs=60, random_state=0).fit(steps[:500], positions[:500])
print(f"R² on new walks: {regressor.score(steps[500:], positions[500:]):.3f}")

# A class for each sequence: the side on which the walker ends.
sides = ["right" if walk.sum() > 0 else "left" for walk in steps]
classifier = RNNClassifier(max_epochs=60, random_state=0).fit(steps[:500], sides[:500])
print(f"Accuracy on new walks: {classifier.score(steps[500:], sides[500:]):.2f}")

# A chaotic series, which no linear model can forecast.
series = [0.3]
for _ in range(404):
    series.append(3.9 * series[-1] * (1 - series[-1]))
forecast = RNNForecaster(window=4, random_state=0).fit(series[:400]).forecast(5)
print(forecast)
print("What happened:", np.round(series[400:], 3))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
plot.loss_curve(regressor, ax=left).set_title("Learning a walker's position")
plot.forecast(forecast, series[380:400], series[400:], ax=right).set_title("Forecasting chaos")
figure.savefig("recurrent.png")
