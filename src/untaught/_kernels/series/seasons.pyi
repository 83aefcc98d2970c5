from numpy import ndarray

def estimate(
    values: ndarray,
    starts: ndarray,
    rows: ndarray,
    periods: ndarray,
    edges: ndarray,
    seasons: ndarray,
    profiles: ndarray,
    n_threads: int,
) -> None: ...
