from collections.abc import Callable
from typing import Any

from numpy import ndarray

_Callback = Callable[[int], object]

def fit(
    plan: Any, values: ndarray, X: ndarray | None, n_threads: int, callback: _Callback
) -> tuple[Any, ...] | None: ...
def innovations(
    model: Any,
    values: ndarray,
    errors: ndarray | None,
    weights: ndarray | None,
    callback: _Callback,
) -> tuple[float, int]: ...
def predict(model: Any, values: ndarray, out: ndarray, callback: _Callback) -> None: ...
def simulate(model: Any, values: ndarray, seed: int, out: ndarray, callback: _Callback) -> None: ...
def forecast_each(
    plan: Any,
    values: ndarray,
    starts: ndarray,
    periods: ndarray,
    queue: ndarray,
    out: ndarray,
    done: ndarray,
    n_threads: int,
    callback: _Callback,
) -> None: ...
def kpss_statistic(errors: ndarray, lags: int) -> float: ...
def seasonal_strength(values: ndarray, period: int) -> float: ...
def lag_products(values: ndarray, out: ndarray) -> None: ...
def partials_of(correlations: ndarray, partials: ndarray) -> None: ...
def burg_partials(
    forward: ndarray, backward: ndarray, partials: ndarray, callback: _Callback
) -> None: ...
def coefs_of(partials: ndarray) -> list[float]: ...
