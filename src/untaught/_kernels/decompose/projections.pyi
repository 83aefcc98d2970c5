from numpy import ndarray

def update(
    vectors: ndarray,
    source: ndarray,
    rows: ndarray,
    a: ndarray,
    b: ndarray,
    weights: ndarray,
    lengths: ndarray,
    n_threads: int,
) -> None: ...
