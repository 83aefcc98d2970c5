from numpy import ndarray

def tile_rows(itemsize: int) -> int: ...
def to_points(
    X: ndarray, points: ndarray, zeros: ndarray, scale: float, scratch: ndarray, out: ndarray
) -> bool: ...
def pack(X: ndarray, zeros: ndarray, scale: float, tiles: ndarray) -> None: ...
def greedy_steps(
    tiles: ndarray,
    weights: ndarray,
    squares: ndarray,
    totals: ndarray,
    points: ndarray,
    winner: int,
    seed: int,
    chosen: ndarray,
    n_threads: int,
) -> int: ...
def unit_rows(X: ndarray, out: ndarray, n_threads: int) -> None: ...
