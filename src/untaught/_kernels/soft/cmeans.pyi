from numpy import ndarray

TILE_ROWS: int

def accumulate(
    X: ndarray,
    weights: ndarray | None,
    centers: ndarray,
    scaled: ndarray,
    scale: float,
    m: float,
    scratch: ndarray,
    sums: ndarray,
) -> None: ...
def move(
    sums: ndarray, centers: ndarray, scale: float, moved: ndarray
) -> tuple[float, float, int | None]: ...
def memberships(
    X: ndarray, scaled: ndarray, scale: float, m: float, scratch: ndarray, out: ndarray
) -> None: ...
