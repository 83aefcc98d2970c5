from numpy import ndarray

def find(
    values: ndarray,
    starts: ndarray,
    rows: ndarray,
    cycles: tuple[float, ...],
    search_below: float,
    found: ndarray,
    n_threads: int,
) -> None: ...
