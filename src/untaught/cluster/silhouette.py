"""The silhouette: how much nearer each row is to its own cluster than to the next best."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.parameters import check_choice, check_integer
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import as_matrix, as_weights
from untaught._tables.frames import Table
from untaught._tables.levels import read_labels
from untaught._tables.rows import Block
from untaught._tables.suppliers import read_rows
from untaught.cluster._silhouette_sums import Clusters, Metric, distance_sums
from untaught.cluster.kmeans.nearest import blank_rows

METRICS = {metric.name.lower(): metric for metric in Metric}
METRICS |= {"l2": Metric.EUCLIDEAN, "l1": Metric.MANHATTAN, "cityblock": Metric.MANHATTAN}


def silhouette_samples(
    X: Table,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    sample_weight: ArrayLike | None = None,
    verbose: Verbose = None,
) -> np.ndarray:
    """Compute each row's silhouette, exactly, in memory linear in the rows.

    The silhouette is ``(b - a) / max(a, b)``, where ``a`` is the row's mean distance to the rest
    of its cluster and ``b`` is its least mean distance to another cluster. It is 0 for a row that
    is alone in its cluster.

    Parameters
    ----------
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        With gaps, two rows are compared on the columns that both have, and the sum over those is
        scaled up to all the columns. A pair that shares no column is left out of the means.
    labels : array-like of shape (n_samples,)
        Each row's cluster: numbers, text or categories. There must be at least two clusters.
    metric : {"euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed"}, default="euclidean"
        "l2", "l1" and "cityblock" are other names. With "precomputed", X is the square matrix of
        distances. Without gaps, "sqeuclidean" and "cosine" take time linear in the rows, and the
        others time that grows with their square.
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight w counts as w copies, of which one is left out of its own ``a``; all of it
        is left out if w is below 1. A row of weight 0 gets a silhouette but affects no other.
    verbose : bool, optional
        Whether to show progress. By default, long work shows it in a terminal or notebook.

    Returns
    -------
    ndarray of shape (n_samples,)
        Values from -1 to 1, in float32 if `X` is. A row that cannot be compared with another
        cluster gets NaN: one with no values, or under the cosine metric with only zeros.

    Examples
    --------
    >>> from untaught import silhouette_samples
    >>> silhouette_samples([[0], [2], [10]], ["near", "near", "far"])
    array([0.8 , 0.75, 0.  ])
    """
    kind = METRICS[check_choice("metric", metric, METRICS)]
    rows, codes, weights = _read(X, labels, kind, sample_weight)
    return _silhouettes(rows, codes, weights, kind, verbose).astype(rows.dtype, copy=False)


def silhouette_score(
    X: Table,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    sample_weight: ArrayLike | None = None,
    sample_size: int | None = None,
    random_state: RandomState = None,
    verbose: Verbose = None,
) -> float:
    """Compute the weighted mean of the rows' silhouettes, leaving out any that are NaN.

    Parameters
    ----------
    X, labels, metric, sample_weight, verbose
        As for `silhouette_samples`.
    sample_size : int, optional
        Estimate the score from this many random rows.
    random_state : int, Generator or RandomState, optional
        Chooses those rows. An int or a RandomState chooses the same as in scikit-learn.

    Returns
    -------
    float
        Near 1 for compact, distant clusters, and near 0 for clusters that overlap.

    Examples
    --------
    >>> from untaught import silhouette_score
    >>> round(silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    kind = METRICS[check_choice("metric", metric, METRICS)]
    rows, codes, weights = _read(X, labels, kind, sample_weight, sample_size, random_state)
    widths = _silhouettes(rows, codes, weights, kind, verbose)
    if not weights[known := ~np.isnan(widths)].any():
        raise ValueError("No row of X shares a column with a row of another cluster.")
    return float(np.average(widths[known], weights=weights[known]))


def _read(
    X: Table,
    labels: ArrayLike,
    metric: Metric,
    sample_weight: ArrayLike | None,
    sample_size: int | None = None,
    random_state: RandomState = None,
) -> tuple[Block, np.ndarray, np.ndarray]:
    """The rows, or a sample of those with weight; their clusters, from 0 up; and their weights."""
    check_row_order(labels, "labels", X, "X")
    check_row_order(sample_weight, "sample_weight", X, "X")
    is_given = metric == Metric.PRECOMPUTED
    rows = Block(_given_distances(X)) if is_given else read_rows(X, gaps=True, sparse=True)
    codes, n_samples = read_labels(labels, "labels")[0], rows.n_samples
    if len(codes) != n_samples:
        raise ValueError(f"X has {n_samples} rows, but labels has {len(codes)}.")
    weights = as_weights(sample_weight, n_samples)
    weights = np.ones(n_samples) if weights is None else weights
    kept = np.flatnonzero(weights)
    if sample_size is None or check_integer("sample_size", sample_size, 2) >= len(kept):
        return rows.gathered(), codes, weights
    is_legacy = isinstance(random_state, np.random.RandomState | Integral)
    rng = check_random_state(random_state) if is_legacy else as_generator(random_state)
    kept = np.sort(rng.permutation(kept)[:sample_size])
    sample = Block(rows.gathered().values[np.ix_(kept, kept)]) if is_given else rows.take(kept)
    return sample, codes[kept], weights[kept]


def _given_distances(X: Table) -> np.ndarray:
    distances = as_matrix(X, finite=False)
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(f'With metric="precomputed", X must be square, not {distances.shape}.')
    rounding = 100 * np.finfo(distances.dtype).eps * max(1, distances[0].max())
    if len(apart := np.flatnonzero(abs(distances.diagonal()) > rounding)):
        raise ValueError(
            f'With metric="precomputed", X must hold distances, but row {apart[0]} has '
            f"{distances[apart[0], apart[0]]:.3g} on the diagonal, not 0."
        )
    return distances


def _silhouettes(
    rows: Block, codes: np.ndarray, weights: np.ndarray, metric: Metric, verbose: Verbose
) -> np.ndarray:
    result = np.zeros(rows.n_samples)  # which stays for the rows of a cluster without weight
    if len(blank := _incomparable_rows(rows, metric)):
        result[blank], kept = np.nan, np.delete(np.arange(len(result)), blank)
        if len(kept):
            result[kept] = _silhouettes(
                rows.take(kept), codes[kept], weights[kept], metric, verbose
            )
        return result
    unit = weights.max() or 1
    clusters = Clusters.of(codes, weights / unit)
    if len(clusters.bounds) < 3:
        raise ValueError("A silhouette needs at least 2 clusters, but the labels have only 1.")
    with Progress(verbose, "silhouette", len(result), "rows") as progress:
        own, totals, nearest = distance_sums(rows, metric, clusters, progress).T
    others = totals - np.minimum(weights[clusters.order], 1) / unit
    own = np.divide(own, others, out=nearest.copy(), where=others > 0)
    larger = np.maximum(own, nearest)
    with np.errstate(invalid="ignore"):  # NaN, if no distance to another cluster is known
        result[clusters.order] = np.where(larger > 0, (nearest - own) / larger, 0)
    return result


def _incomparable_rows(rows: Block, metric: Metric) -> np.ndarray:
    """The positions of the rows with no values, or under the cosine metric no direction."""
    X = rows.values
    if metric == Metric.COSINE and not rows.sparse:
        suspects = np.flatnonzero(~(abs(X[:, 0]) > 0))
        return suspects[~(abs(X[suspects]) > 0).any(axis=1)]
    may_have_any = metric == Metric.COSINE or rows.missing is not None
    return blank_rows(X) if may_have_any else np.empty(0, np.intp)
