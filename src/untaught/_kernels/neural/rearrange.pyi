import numpy as np

def move(
    matrices: list[dict[str, int]],
    flat: np.ndarray,
    arrays: list[np.ndarray],
    flattening: bool,
    n_threads: int,
) -> bool: ...
def transpose(
    matrices: list[dict[str, int]], flat: np.ndarray, out: np.ndarray, n_threads: int
) -> None: ...
