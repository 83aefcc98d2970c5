"""A small fitted model of every kind, and all that can be asked of one."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import untaught as u

# Formulas rather than random draws, which NumPy may change: the sample files' outputs rest on them.
T = np.arange(72.0)
NOISE = np.sin(T**2 * 0.7)
TABLE = np.column_stack([T % 3 * 4 + NOISE, np.sin(T), (T % 3 * 4 + NOISE) ** 2 / 20, np.cos(T**2)])
SINGLES, FRAME = TABLE.astype(np.float32), pd.DataFrame(TABLE, columns=list("abcd"))
CELLS = pd.DataFrame(
    {
        "ill": T % 3 == 0,
        "ward": np.array(["north", "south", None])[(T % 7 % 3).astype(int)],
        "day": [date(2020, 1, 1 + int(t % 3 > 0)) for t in T],
        "dose": pd.cut(TABLE[:, 0], [-2, 2, 10]),
    }
)
SEQUENCES = TABLE.reshape(12, 12, 2)
VALUES = 20 + T / 4 + 3 * np.sin(T * np.pi / 2) + NOISE
QUARTERS = pd.Series(
    np.where(T == 30, np.nan, VALUES), pd.period_range("2000", periods=72, freq="Q")
)
HOURS = pd.Series(VALUES, pd.date_range("2020-03-28", periods=72, freq="h", tz="Europe/Paris"))
DAYS = pl.DataFrame(
    {"day": np.arange(72).astype("m8[D]") + np.datetime64("2020-01-01"), "y": VALUES}
)
REGRESSORS = FRAME[["b", "d"]]

SEEDED = {"random_state": 0}
NETWORK = {"max_epochs": 3, **SEEDED}
RECURRENT = {"hidden_size": 3, **NETWORK}


@dataclass
class Case:
    model: Any
    X: Any
    options: dict = field(default_factory=dict)
    method: str = "fit"


PANEL = pd.DataFrame({"shop": ["a", "b"] * 24, "item": 1, "sales": TABLE[:48, 0] ** 2})
PANEL = PANEL.set_index(["shop", "item", QUARTERS.index[:24].repeat(2).rename("quarter")]).iloc[
    1:-1
]

CASES = {
    "kmeans": Case(u.KMeans(3, **SEEDED), FRAME),
    "kmeans-cosine": Case(
        u.KMeans(2, metric="cosine", init=SINGLES[:2]), SINGLES, {"sample_weight": T}
    ),
    "kmeans-streamed": Case(u.KMeans(3, **SEEDED), TABLE, method="partial_fit"),
    "fuzzy": Case(u.FuzzyCMeans(3, **SEEDED), FRAME),
    "gaussian-full": Case(u.GaussianMixture(2, **SEEDED), FRAME),
    "gaussian-tied": Case(u.GaussianMixture(2, covariance_type="tied", **SEEDED), SINGLES),
    "gaussian-diag": Case(u.GaussianMixture(2, covariance_type="diag", **SEEDED), TABLE),
    "gaussian-spherical": Case(u.GaussianMixture(2, covariance_type="spherical", **SEEDED), TABLE),
    "categorical": Case(u.CategoricalMixture(2, tol=1e-3, **SEEDED), CELLS),
    "mixture": Case(u.Mixture(2, **SEEDED), FRAME.mask(FRAME > 8).assign(ward=CELLS["ward"])),
    "mixture-numbers": Case(u.Mixture(2, covariance_type="diag", **SEEDED), SINGLES),
    "mixture-categories": Case(u.Mixture(2, categorical=["day"], tol=1e-3, **SEEDED), CELLS),
    "outliers": Case(u.OutlierDetector(**SEEDED), FRAME),
    "outliers-mixture": Case(u.OutlierDetector(u.GaussianMixture(), **SEEDED), TABLE),
    "map": Case(u.SelfOrganizingMap((2, 3), topology="hexagonal"), FRAME),
    "quantizer": Case(u.VectorQuantizer(5, n_subspaces=2, **SEEDED), SINGLES),
    "pca": Case(u.PCA(2), FRAME),
    "pca-whitened": Case(u.PCA(2, scale=True, whiten=True), SINGLES),
    "pca-wide": Case(u.PCA(2), TABLE.reshape(6, 48)),
    "pca-streamed": Case(u.PCA(2).set_output(transform="pandas"), FRAME, method="partial_fit"),
    "pca-uncentred": Case(u.PCA(2, center=False), TABLE),
    "autoencoder-gaps": Case(
        u.Autoencoder(1, hidden_sizes=4, noise=0.1, **NETWORK),
        np.where(TABLE % 0.1 < 0.01, np.nan, TABLE),
    ),
    "ica": Case(u.ICA(2, tol=1e-2, **SEEDED), TABLE),
    "selector": Case(u.FeatureSelector(2, scale=True), FRAME),
    "autoencoder": Case(u.Autoencoder(2, hidden_sizes=(5, 3), noise=0.1, **NETWORK), FRAME),
    "autoencoder-scaled": Case(u.Autoencoder(scale=True, early_stopping=True, **NETWORK), TABLE),
    "autoencoder-sparse": Case(u.Autoencoder(5, hidden_sizes=(), sparsity=0.1, **NETWORK), SINGLES),
    "autoencoder-as-pca": Case(u.Autoencoder(2, hidden_sizes=(), **NETWORK), TABLE),
    "variational": Case(u.VariationalAutoencoder(2, hidden_sizes=4, **NETWORK), TABLE),
    "rnn-regressor": Case(
        u.RNNRegressor(cell="lstm", n_layers=2, **RECURRENT), SEQUENCES, {"y": SEQUENCES.cumsum(1)}
    ),
    "rnn-classifier": Case(u.RNNClassifier(**RECURRENT), FRAME, {"y": ["no", "yes", "no"] * 24}),
    "rnn-tokens": Case(
        u.RNNClassifier(bidirectional=True, embedding_size=2, **RECURRENT),
        ["abca", "cb", "bbad"] * 8,
        {"y": [1, 2, 1] * 8},
    ),
    "rnn-ensemble": Case(
        u.RNNRegressor(points_per_step=2, n_networks=2, pooling="mean", **RECURRENT),
        SEQUENCES,
        {"y": SEQUENCES.sum((1, 2))},
    ),
    "rnn-forecaster": Case(
        u.RNNForecaster(cell="elman", window=4, early_stopping=False, **RECURRENT),
        VALUES,
        {"X": REGRESSORS},
    ),
    "rnn-forecaster-linear": Case(u.RNNForecaster(**RECURRENT), DAYS),
    "rnn-forecaster-growth": Case(
        u.RNNForecaster(outliers="keep", **RECURRENT), 1.1**T * (1 + NOISE / 50)
    ),
    "ar": Case(u.AR(), HOURS),
    "ar-regressors": Case(u.AR(2), QUARTERS.rename_axis("quarter"), {"X": REGRESSORS}),
    "ar-trending": Case(u.AR(1, method="ols"), (1.1**T + NOISE).astype(np.float32)),
    "arima": Case(u.ARIMA((1, 0, 1), (0, 1, 1), box_cox=0.5), QUARTERS, {"X": REGRESSORS}),
    "arima-holidays": Case(
        u.ARIMA(),
        pd.Series(
            VALUES,
            pd.date_range(
                "2024-10-01",
                periods=len(VALUES),
                freq=pd.offsets.CDay(holidays=["2024-12-25", "2025-01-13"]),
            ),
        ),
    ),
    "auto-forecaster": Case(u.AutoForecaster(), QUARTERS),
    "auto-forecaster-regressors": Case(u.AutoForecaster(), QUARTERS, {"X": REGRESSORS}),
    "panel": Case(u.PanelForecaster(absent=0), PANEL),
    "panel-shared": Case(u.PanelForecaster(u.RNNForecaster(**RECURRENT), absent=0), PANEL),
    "panel-alone": Case(u.PanelForecaster(u.AR(1, holidays=["2020-01-01"])), {"a": HOURS, 7: DAYS}),
    "auto-arima": Case(u.AutoARIMA(max_p=1, max_q=1), VALUES),
}
OF_ROWS = (
    "predict predict_proba transform score_samples reconstruction_error grid_positions impute bic "
    "topographic_error distortion"
)


@cache
def fitted(name):
    case = CASES[name]
    return getattr(case.model, case.method)(case.X, **case.options)


def questions(model, name):
    """Calls of every public method and attribute, by name."""
    case, found = CASES[name], {}
    for attribute in sorted({*vars(model), *dir(type(model))}):
        if attribute.endswith("_") and not attribute.startswith("_"):
            found[attribute] = lambda attribute=attribute: getattr(model, attribute, "absent")
    of_rows = [] if isinstance(model, u.Forecaster) else OF_ROWS.split()
    for method in filter(lambda method: hasattr(model, method), of_rows):
        found[method] = lambda method=method: getattr(model, method)(case.X)
    future = {key: X[:4] for key, X in case.options.items()} if hasattr(model, "update") else {}
    if isinstance(model, u.PanelForecaster):
        return found | panel_questions(model, name)
    others = {
        "inverse_transform": lambda: model.inverse_transform(model.transform(case.X)),
        "forecast": lambda: model.forecast(4, **future).to_frame(),
        "simulate": lambda: model.simulate(4, **future, random_state=0),
        "sample": lambda: model.sample(3, random_state=0),
        "update": lambda: updated(model, name).forecast(4, **future).to_frame(),
        "summary": lambda: model.summary(),
        "get_params": model.get_params,
    }
    if isinstance(model, u.PCA) and name != "pca-wide":
        others["partial_fit"] = lambda: deepcopy(model).partial_fit(case.X[:3]).components_
    return found | {method: call for method, call in others.items() if hasattr(model, method)}


def panel_questions(model, name):
    def forecasts(model):
        return [one.to_frame() for one in model.forecast_each(model.names_, 4).values()]

    return {
        "models_": lambda: [one.forecast(2).to_frame() for one in model.models_.values()],
        "forecast": lambda: forecasts(model),
        "update": lambda: forecasts(updated(model, name)),
        "summary": model.summary,
    }


def updated(model, name):
    if isinstance(model, u.PanelForecaster):
        return deepcopy(model).update(CASES[name].X)
    regressors = {key: X[:3] for key, X in CASES[name].options.items()}
    return deepcopy(model).update([30, np.nan, 31], **regressors)


def answers(model, name):
    return {question: plain(ask()) for question, ask in questions(model, name).items()}


def plain(value):
    """The value as JSON holds it."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return {
            "index": plain(value.index.to_flat_index().astype(str).tolist()),
            "values": plain(value.to_numpy()),
        }
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dict(as_series=False))
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "cells": plain(value.tolist())}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    return value if isinstance(value, int | None) else str(value)
