from numpy import ndarray

def copy(
    source: ndarray, firsts: ndarray, target: ndarray, tos: ndarray, counts: ndarray
) -> None: ...
