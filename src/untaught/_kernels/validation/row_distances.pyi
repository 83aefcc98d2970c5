from numpy import ndarray

TILE_ROWS: int
BAND_ROWS: int

def sum_given(
    given: ndarray,
    order: ndarray,
    ranks: ndarray,
    weights: ndarray,
    bounds: ndarray,
    scratch: ndarray,
    out: ndarray,
) -> bool: ...
def sum_sparse(
    metric: int,
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    column_ends: ndarray,
    rows: ndarray,
    by_columns: ndarray,
    lengths: ndarray,
    start: int,
    stop: int,
    weights: ndarray,
    bounds: ndarray,
    scratch: ndarray,
    out: ndarray,
) -> None: ...
def sparse_squares(
    ends: ndarray,
    columns: ndarray,
    values: ndarray,
    column_ends: ndarray,
    rows: ndarray,
    by_columns: ndarray,
    lengths: ndarray,
    which: ndarray,
    out: ndarray,
    n_threads: int,
) -> None: ...
def sum_known(
    metric: int,
    tiles: ndarray,
    start: int,
    stop: int,
    weights: ndarray,
    bounds: ndarray,
    scratch: ndarray,
    out: ndarray,
) -> None: ...
