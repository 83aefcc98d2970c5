"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns it."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "untaught.plot needs matplotlib. Install it with: pip install matplotlib", name=error.name
    ) from error

from untaught.plot._clusters import clusters, outliers
from untaught.plot._forecasts import backtest, decomposition, forecast
from untaught.plot._map import u_matrix
from untaught.plot._panel import panel
from untaught.plot._profiles import profiles
from untaught.plot._reduction import biplot, codes, reconstruction_errors, scree
from untaught.plot._series import acf, pacf, residuals
from untaught.plot._training import loss_curve
from untaught.plot._validation import contingency, scan, silhouettes

__all__ = [
    "acf",
    "backtest",
    "biplot",
    "clusters",
    "codes",
    "contingency",
    "decomposition",
    "forecast",
    "loss_curve",
    "outliers",
    "pacf",
    "panel",
    "profiles",
    "reconstruction_errors",
    "residuals",
    "scan",
    "scree",
    "silhouettes",
    "u_matrix",
]
