from collections.abc import Callable
from typing import Any

from numpy import ndarray

from untaught.series.arima._estimation import Plan
from untaught.series.arima.order import Order
from untaught.series.arima.process import Processes

def log_likelihood_of(
    order: Order, coefs: ndarray, mean: float, conditional: bool, values: ndarray
) -> tuple[float, int]: ...
def fit(
    plan: Plan,
    values: ndarray,
    X: ndarray | None,
    n_threads: int,
    progress: Callable[[int], object] | None,
) -> tuple[Any, ...] | None: ...
def fit_each(
    plan: Plan,
    values: ndarray,
    starts: ndarray,
    periods: ndarray,
    X: ndarray | None,
    queue: ndarray,
    out: Processes,
    n_threads: int,
    progress: Callable[[int], object] | None,
) -> None: ...
def advance(
    processes: Processes,
    states: list[bytes] | None,
    values: ndarray,
    starts: ndarray,
    X: ndarray | None,
    errors: ndarray | None,
    n_threads: int,
) -> list[bytes]: ...
def are_states_valid(processes: Processes) -> bool: ...
def predict(
    processes: Processes,
    X: ndarray | None,
    out: ndarray,
    recent: ndarray,
    effects: ndarray | None,
    n_threads: int,
) -> None: ...
def simulate(processes: Processes, seed: int, out: ndarray) -> None: ...
