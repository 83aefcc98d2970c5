from numpy import ndarray

SCRATCH: int

def project(
    XT: ndarray,
    terms: ndarray,
    matrix: ndarray,
    out_terms: ndarray,
    n_shards: int,
    scratch: ndarray,
    out: ndarray,
) -> bool: ...
def misfit(
    XT: ndarray,
    terms: ndarray,
    matrix: ndarray,
    targetT: ndarray,
    out_terms: ndarray,
    scratch: ndarray,
    out: ndarray,
) -> bool: ...
