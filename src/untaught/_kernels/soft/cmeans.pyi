from numpy import ndarray

def sums_width(n_features: int, gaps: bool) -> int: ...
def scratch_size(n_clusters: int, n_features: int, gaps: bool) -> int: ...
def accumulate(
    X: ndarray,
    gaps: bool,
    weights: ndarray | None,
    centers: ndarray,
    m: float,
    scratch: ndarray,
    sums: ndarray,
) -> None: ...
def move(
    sums: ndarray, gaps: bool, centers: ndarray, moved: ndarray
) -> tuple[float, float, float, int | None]: ...
def memberships(
    X: ndarray, gaps: bool, centers: ndarray, m: float, scratch: ndarray, out: ndarray
) -> None: ...
