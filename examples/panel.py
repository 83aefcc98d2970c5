"""Many series in one long table, as a database gives them: fit, judge, forecast and update."""

import numpy as np
import pandas as pd

from untaught import PanelForecaster, backtest, plot

# Invented daily sales of 20 products in 3 shops. A day without sales has no row.
rng = np.random.default_rng(0)
days = pd.date_range("2024-01-01", periods=20 * 7)
index = pd.MultiIndex.from_product(
    [["north", "south", "west"], [f"item {j}" for j in range(20)], days],
    names=["shop", "product", "day"],
)
week = np.array([0.7, 0.8, 0.8, 1, 1.4, 1.9, 0.4])[days.day_of_week]
units = rng.poisson(rng.lognormal(1.5, 1, (60, 1)) * week).ravel()
sales = pd.Series(units, index, name="units")[units > 0].reset_index()
earlier, latest = sales[sales["day"] < days[-7]], sales[sales["day"] >= days[-7]]

model = PanelForecaster(absent=0).fit(earlier)
print(model.summary(), end="\n\n")
print(backtest(PanelForecaster(absent=0), earlier, steps=7), end="\n\n")

model.update(latest)
print(model.forecast(7, level=0.9).head(7).to_string(float_format="%.1f"))
plot.panel(model, [("north", "item 0"), ("west", "item 7")], steps=14).figure.savefig("panel.png")
