from numpy import ndarray

def find(values: ndarray, cycles: tuple[float, ...]) -> list[int]: ...
def find_each(
    values: ndarray,
    starts: ndarray,
    rows: ndarray,
    cycles: tuple[float, ...],
    wild: ndarray,
    n_threads: int,
) -> None: ...
