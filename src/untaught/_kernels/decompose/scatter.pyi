from numpy import ndarray

STRIP_COLUMNS: int
SCRATCH: int

def cross_products(
    A: ndarray,
    a_terms: ndarray,
    B: ndarray,
    b_terms: ndarray,
    symmetric: bool,
    by_row: bool,
    scratch: ndarray,
    out: ndarray,
) -> None: ...
def column_squares(X: ndarray, terms: ndarray, scratch: ndarray, out: ndarray) -> None: ...
def widen_ranges(X: ndarray, low: ndarray, high: ndarray) -> None: ...
