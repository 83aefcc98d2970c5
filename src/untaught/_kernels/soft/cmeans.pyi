from numpy import ndarray

def scratch_size(n_clusters: int, n_features: int) -> int: ...
def accumulate(
    X: ndarray,
    weights: ndarray | None,
    centers: ndarray,
    m: float,
    scratch: ndarray,
    sums: ndarray,
) -> None: ...
def move(
    sums: ndarray, centers: ndarray, moved: ndarray
) -> tuple[float, float, float, int | None]: ...
def memberships(X: ndarray, centers: ndarray, m: float, scratch: ndarray, out: ndarray) -> None: ...
