from numpy import ndarray

LANES: int

def scratch_size(n_features: int, table_size: int, width: int) -> int: ...
def search(
    values: ndarray,
    codes: ndarray,
    codebook: ndarray,
    edges: ndarray,
    scale: float,
    width: int,
    scratch: ndarray,
    found: ndarray,
) -> None: ...
