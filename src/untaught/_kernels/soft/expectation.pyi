from numpy import ndarray

TILE_ROWS: int

def accumulate(
    bindings: list[tuple[object, ...]],
    priors: ndarray,
    n_samples: int,
    weights: ndarray | None,
    labels: ndarray | None,
    survey: bool,
    scratch: ndarray,
    sums: ndarray,
) -> None: ...
def estimate_priors(sizes: ndarray, priors: ndarray) -> float: ...
def extrapolate_priors(earlier: ndarray, later: ndarray, share: float, priors: ndarray) -> None: ...
def evaluate(
    scratch: ndarray,
    bindings: list[tuple[object, ...]],
    priors: ndarray,
    n_samples: int,
    densities: ndarray | None = None,
    posteriors: ndarray | None = None,
    labels: ndarray | None = None,
) -> None: ...
