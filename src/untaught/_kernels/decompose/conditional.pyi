from numpy import ndarray

def by_factors(
    X: ndarray,
    terms: ndarray,
    loadings: ndarray,
    products: ndarray,
    uncertainty: ndarray,
    noise: float,
    filled: ndarray | None,
    logs: ndarray | None,
    scratch: ndarray,
    sums: ndarray | None,
) -> None: ...
def by_precision(
    X: ndarray,
    terms: ndarray,
    precision: ndarray,
    filled: ndarray | None,
    logs: ndarray | None,
    scratch: ndarray,
    sums: ndarray | None,
) -> None: ...
def known_sums(X: ndarray, origin: ndarray, scratch: ndarray, sums: ndarray) -> None: ...
