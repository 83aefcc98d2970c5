from numpy import ndarray

TILE_ROWS: int
QUEUE_ROWS: int

def accumulate(
    X: ndarray,
    weights: ndarray | None,
    labels: ndarray | None,
    means: ndarray,
    factors: ndarray,
    constants: ndarray,
    scratch: ndarray,
    queues: ndarray,
    totals: ndarray,
    first: ndarray,
    second: ndarray,
) -> None: ...
def evaluate(
    X: ndarray,
    means: ndarray,
    factors: ndarray,
    constants: ndarray,
    scratch: ndarray,
    densities: ndarray | None = None,
    posteriors: ndarray | None = None,
    labels: ndarray | None = None,
) -> None: ...
