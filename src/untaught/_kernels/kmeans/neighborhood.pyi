from numpy import ndarray

def move_units(
    centers: ndarray,
    hits: ndarray,
    offsets: ndarray,
    n_columns: int,
    hexagonal: bool,
    sigma: float,
    row_sigma: float,
) -> float: ...
