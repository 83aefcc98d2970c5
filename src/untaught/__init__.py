"""Fast unsupervised learning and time series for the CPU."""

from importlib import import_module
from typing import Any

# The OpenMP runtime is loaded now, so that threadpoolctl can find it before the first fit.
from untaught import _kernels  # noqa: F401

# Each name is imported on first use, so that the backend loads without scikit-learn.
_HOMES = {
    "KMeans": "cluster.kmeans.model",
    "FuzzyCMeans": "cluster.fuzzy",
    "Mixture": "cluster.mixture.mixed",
    "GaussianMixture": "cluster.mixture.gaussian",
    "CategoricalMixture": "cluster.mixture.categorical",
    "SelfOrganizingMap": "cluster.som",
    "VectorQuantizer": "cluster.quantizer",
    "scan_clusters": "cluster.scan.search",
    "silhouette_samples": "cluster.silhouette",
    "silhouette_score": "cluster.silhouette",
    "compare_with_classes": "cluster.comparison",
    "describe_clusters": "cluster.describe",
    "OutlierDetector": "cluster.outliers.detector",
    "PCA": "decompose.pca",
    "ICA": "decompose.ica",
    "FeatureSelector": "decompose.selection",
    "Autoencoder": "neural.autoencoder.plain",
    "VariationalAutoencoder": "neural.autoencoder.variational",
    "RNNRegressor": "neural.recurrent.models",
    "PanelForecaster": "series.panel.model",
    "RNNClassifier": "neural.recurrent.models",
    "RNNForecaster": "series.rnn.model",
    "Forecaster": "series.forecaster",
    "Distribution": "series.distribution",
    "Forecast": "series.forecast",
    "AR": "series.arima.ar",
    "ARIMA": "series.arima.model",
    "AutoARIMA": "series.arima.auto",
    "AutoForecaster": "series.auto",
    "forecast_many": "series.panel.many",
    "backtest": "series.backtesting",
    "acf": "series.diagnostics",
    "pacf": "series.diagnostics",
    "ljung_box": "series.diagnostics",
    "kpss": "series.diagnostics",
    "adf": "series.diagnostics",
    "save": "saving",
    "load": "saving",
}

__all__ = ["backend", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("backend", "plot", "sklearn"):
        return import_module(f"untaught.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("untaught")
    if name not in _HOMES:
        raise AttributeError(f"module 'untaught' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"untaught.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
