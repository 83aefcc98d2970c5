from collections.abc import Callable

from numpy import ndarray

def fit_each(
    values: ndarray,
    starts: ndarray,
    exact: ndarray,
    method: int,
    order: int,
    max_order: int,
    coefs: ndarray,
    scores: ndarray,
    out: ndarray,
    n_threads: int,
    progress: Callable[[int], object] | None,
) -> None: ...
