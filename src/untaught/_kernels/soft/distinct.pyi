from numpy import ndarray

MOST_CELLS: int

def number(
    cells: ndarray, codes: ndarray, firsts: ndarray, n_found: ndarray, n_threads: int
) -> None: ...
