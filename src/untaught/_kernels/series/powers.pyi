from numpy import ndarray

def choose(
    values: ndarray,
    starts: ndarray,
    periods: ndarray,
    powers: ndarray,
    means: ndarray,
    n_threads: int,
) -> None: ...
