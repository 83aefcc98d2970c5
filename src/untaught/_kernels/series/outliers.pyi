from numpy import ndarray

def find(table: ndarray, cycles: tuple[float, ...]) -> list[tuple[int, int]]: ...
def find_each(
    values: ndarray,
    starts: ndarray,
    rows: ndarray,
    cycles: tuple[float, ...],
    wild: ndarray,
    n_threads: int,
) -> None: ...
