from numpy import ndarray

def tile_rows(itemsize: int) -> int: ...
def to_points(
    X: ndarray,
    points: ndarray,
    zeros: ndarray,
    scale: float,
    gaps: bool,
    scratch: ndarray,
    out: ndarray,
) -> bool: ...
def pack(X: ndarray, zeros: ndarray, scale: float, tiles: ndarray, n_threads: int) -> None: ...
def greedy_rows(
    tiles: ndarray,
    weights: ndarray,
    squares: ndarray,
    totals: ndarray,
    points: ndarray,
    fill: ndarray | None,
    draws: ndarray,
    chosen: ndarray,
    n_threads: int,
) -> None: ...
def unit_rows(X: ndarray, out: ndarray, n_threads: int) -> None: ...
