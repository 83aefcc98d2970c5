"""The best clusters of a single column, which are stretches of its sorted values.

The kernel finds the best clusters when each one costs a penalty. The least inertia is convex in the
number of clusters, so some penalty makes k clusters best, and a few tries find it (Aggarwal,
Schieber and Tokuyama 1994). Time and memory hardly depend on k.
"""

import numpy as np

from untaught._kernels.kmeans import cuts
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block

MOST_ROWS = 2**22  # at about 100 bytes each
RESOLUTION = 1e-10  # running totals cannot rank inertias that are a smaller share of the whole
MOST_TRIES = 100  # a dozen are usual
COARSE_VALUES = 4096  # a first search on about this many suggests the penalty


def best_centers(block: Block, n_clusters: int) -> np.ndarray | None:
    """The rising centres, or None if there are too few distinct values or rounding hides them."""
    if block.weights is None:
        values, weights = np.unique(block.values, return_counts=True)
    else:
        values, places = np.unique(block.values[:, 0], return_inverse=True)
        weights = np.bincount(places, block.weights / block.weights.max())
    if len(values) <= n_clusters:
        return None
    values, middle = values.astype(FLOAT64), float(values[len(values) // 2])
    unit = values[-1] - values[0]
    x = (values - middle) / unit
    totals = np.zeros((2, len(x) + 1))
    np.cumsum([weights, weights * x], axis=1, out=totals[:, 1:])
    whole = float(np.einsum("i,i,i", weights, x, x))
    penalty = whole / n_clusters**3
    if (step := len(x) // max(COARSE_VALUES, 16 * n_clusters)) > 4:
        coarse = np.hstack([totals[:, :-1:step], totals[:, -1:]])
        penalty = _best_edges(np.ascontiguousarray(coarse), n_clusters, penalty)[1]
    edges = _best_edges(totals, n_clusters, penalty)[0]
    if edges is None or not whole - _explained(totals, edges) > RESOLUTION * whole:
        return None
    means = np.add.reduceat(weights * x, edges[:-1]) / np.add.reduceat(weights, edges[:-1])
    return (middle + unit * means)[:, None]


def _explained(totals: np.ndarray, edges: np.ndarray) -> float:
    """The sum of w x², less the inertia of these clusters."""
    with np.errstate(divide="ignore", invalid="ignore"):
        weights, sums = np.diff(totals[:, edges])
        return float((sums**2 / weights).sum())


def _best_edges(
    totals: np.ndarray, n_clusters: int, penalty: float
) -> tuple[np.ndarray | None, float]:
    """The edges of the best clusters, and their penalty. It closes in from fewer and from more."""
    weights, sums = totals  # running, of w and of w x
    fewer, more, tied = np.array([0, len(sums) - 1]), np.arange(len(sums)), False
    for _ in range(MOST_TRIES):
        edges = cuts.best_edges(weights, sums, penalty)
        if len(edges) == n_clusters + 1:
            return edges, penalty
        if len(fewer) < len(edges) < len(more):
            fewer, more = (edges, more) if len(edges) <= n_clusters else (fewer, edges)
            penalty, tied = penalty * ((len(edges) - 1) / n_clusters) ** 3, False  # if smooth
        elif tied:
            return _spliced(fewer, more, n_clusters), penalty
        else:  # the penalty at which the two tie: any number of clusters between must then win
            gain = _explained(totals, more) - _explained(totals, fewer)
            penalty, tied = gain / (len(more) - len(fewer)), True
    return None, penalty


def _spliced(fewer: np.ndarray, more: np.ndarray, n_clusters: int) -> np.ndarray:
    """Two ways to cut that tie give a third, by crossing over where a cluster holds another."""
    n_fewer = len(fewer) - 1
    shift = n_clusters - n_fewer
    i = int(np.argmax(more[shift + 1 : n_clusters + 1] <= fewer[1:]))
    return np.concatenate([more[: i + shift + 1], fewer[i + 1 :]])
