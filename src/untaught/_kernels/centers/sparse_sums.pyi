from numpy import ndarray

def sum_afresh(
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    bounds: ndarray,
    rows: ndarray,
    weights: ndarray,
    centers: ndarray,
    scale: float,
    scratch: ndarray,
    totals: ndarray,
    offsets: ndarray,
    squares: ndarray,
) -> None: ...
def follow_changes(
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    bounds: ndarray,
    rows: ndarray,
    weights: ndarray,
    centers: ndarray,
    scale: float,
    sums: ndarray,
    totals: ndarray,
    offsets: ndarray,
    n_threads: int,
) -> None: ...
def unit_rows(ends: ndarray, values: ndarray, out: ndarray, n_threads: int) -> None: ...
