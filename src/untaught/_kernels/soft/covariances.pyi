from numpy import ndarray

def estimate(
    sums: ndarray,
    spherical: bool,
    ridge: float,
    weights: ndarray,
    means: ndarray,
    covariances: ndarray,
    squares: ndarray,
) -> tuple[float, float]: ...
def work_size(depth: int) -> int: ...
def factorize(
    covariances: ndarray,
    floor: ndarray,
    resolution: float,
    scratch: ndarray,
    factors: ndarray,
    precisions: ndarray,
) -> bool: ...
def strains(
    means: ndarray, squares: ndarray, precisions: ndarray
) -> tuple[float, float, float]: ...
