from numpy import ndarray

TILE_ROWS: int

def accumulate(
    codes: ndarray,
    weights: ndarray | None,
    offsets: ndarray,
    table: ndarray,
    n_components: int,
    scratch: ndarray,
    counts: ndarray,
) -> None: ...
def evaluate(
    codes: ndarray,
    offsets: ndarray,
    table: ndarray,
    n_components: int,
    scratch: ndarray,
    densities: ndarray | None = None,
    posteriors: ndarray | None = None,
    labels: ndarray | None = None,
) -> None: ...
