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
    totals: ndarray,
    sums: ndarray,
    offsets: ndarray,
    squares: ndarray,
    n_threads: int,
) -> None: ...
def squares_of(
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    bounds: ndarray,
    rows: ndarray,
    weights: ndarray,
    centers: ndarray,
    scratch: ndarray,
    squares: ndarray,
) -> None: ...
def follow_changes(
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    bounds: ndarray,
    rows: ndarray,
    weights: ndarray,
    sums: ndarray,
    n_threads: int,
) -> None: ...
def offsets_of(
    sums: ndarray, totals: ndarray, centers: ndarray, scale: float, offsets: ndarray, n_threads: int
) -> None: ...
def unit_rows(ends: ndarray, values: ndarray, out: ndarray, n_threads: int) -> None: ...
