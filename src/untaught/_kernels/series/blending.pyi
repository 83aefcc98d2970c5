from numpy import ndarray

def combine(
    outlooks: ndarray,
    recent: ndarray,
    priors: ndarray | None,
    roots: ndarray | None,
    counts: ndarray,
    shares_estimation: bool,
    out: ndarray,
    df: ndarray,
    shares: ndarray | None,
    n_threads: int,
) -> None: ...
