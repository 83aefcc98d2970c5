from numpy import ndarray

def scratch_size(width: int, depth: int, n_features: int) -> int: ...
def bind(
    X: ndarray,
    means: ndarray,
    factors: ndarray,
    means_across: ndarray,
    precisions_across: ndarray,
    imputing: bool,
) -> tuple[object, ...]: ...
