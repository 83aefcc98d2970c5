from numpy import ndarray

CONTRASTS: dict[str, int]
SCRATCH: int

def contrast_sums(
    Z: ndarray,
    ZT: ndarray,
    terms: ndarray,
    unmixing: ndarray,
    contrast: int,
    scratch: ndarray,
    out: ndarray,
) -> None: ...
