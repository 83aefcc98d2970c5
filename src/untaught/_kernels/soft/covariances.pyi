from numpy import ndarray

def estimate(
    sums: ndarray,
    sizes: ndarray,
    spherical: bool,
    ridge: float,
    means: ndarray,
    covariances: ndarray,
    squares: ndarray,
) -> float: ...
def work_size(depth: int) -> int: ...
def factorize(
    covariances: ndarray,
    floor: ndarray,
    resolution: float,
    scratch: ndarray,
    factors: ndarray,
    precisions: ndarray,
) -> bool: ...
def extrapolate(earlier: ndarray, later: ndarray, share: float, factors: ndarray) -> None: ...
def conditioning(
    means: ndarray, squares: ndarray, precisions: ndarray
) -> tuple[float, float, float]: ...
