from numpy import ndarray

def multiply(
    data: ndarray,
    indices: ndarray,
    indptr: ndarray,
    matrix: ndarray,
    start: ndarray,
    out: ndarray,
    n_threads: int,
) -> None: ...
def column_sums(data: ndarray, indices: ndarray, origin: ndarray, out: ndarray) -> None: ...
