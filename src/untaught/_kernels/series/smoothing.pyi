from numpy import ndarray

from untaught.series.smoothing import Smoothers

def fit(
    smoothers: Smoothers,
    values: ndarray,
    starts: ndarray,
    X: ndarray | None,
    nonnegative: ndarray,
    discount: float,
    n_threads: int,
) -> None: ...
def advance(
    smoothers: Smoothers,
    values: ndarray,
    starts: ndarray,
    X: ndarray | None,
    errors: ndarray | None,
    n_threads: int,
) -> None: ...
def predict(
    smoothers: Smoothers,
    starts: ndarray,
    X: ndarray | None,
    out: ndarray,
    recent: ndarray,
    n_threads: int,
) -> None: ...
