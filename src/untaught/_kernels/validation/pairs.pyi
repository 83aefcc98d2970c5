from numpy import ndarray

def scratch_size(n_features: int) -> int: ...
def sweep(
    X: ndarray,
    weights: ndarray,
    bounds: ndarray,
    cluster_weights: ndarray,
    start: int,
    stop: int,
    metric: int,
    scratch: ndarray,
    own: ndarray,
    nearest: ndarray,
    mirrors: ndarray,
    mirror: ndarray | None,
    n_shards: int,
) -> None: ...
