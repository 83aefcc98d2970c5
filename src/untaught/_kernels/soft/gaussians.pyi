from numpy import ndarray

def sizes(n_components: int, n_factors: int, depth: int, n_features: int) -> tuple[int, int]: ...
def accumulate(
    X: ndarray,
    weights: ndarray | None,
    labels: ndarray | None,
    priors: ndarray,
    means: ndarray,
    factors: ndarray,
    scratch: ndarray,
    sums: ndarray,
) -> None: ...
def evaluate(
    X: ndarray,
    priors: ndarray,
    means: ndarray,
    factors: ndarray,
    scratch: ndarray,
    densities: ndarray | None = None,
    posteriors: ndarray | None = None,
    labels: ndarray | None = None,
) -> None: ...
