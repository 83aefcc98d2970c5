"""The silhouette: how much nearer each row is to its own cluster than to the next best."""

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.parameters import check_choice, check_integer
from untaught._kernels.validation import pairs
from untaught._runtime import tuning
from untaught._runtime.scratch import thread_scratch
from untaught._runtime.threads import row_blocks, shards_for, threads_for
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import as_matrix, as_weights
from untaught._tables.frames import Table
from untaught._tables.levels import read_labels
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import directions

METRICS = ("euclidean", "sqeuclidean", "cosine")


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
    X : array-like of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
        Each row's cluster: numbers, text or categories. There must be at least two clusters.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight w counts as w copies, of which one is left out of its own ``a``; all of it
        is left out if w is below 1. A row of weight 0 gets a silhouette but affects no other.
    verbose : bool, optional
        Whether to show progress. By default, long work shows it in a terminal or notebook.

    Returns
    -------
    ndarray of shape (n_samples,)
        Values from -1 to 1, in float32 if `X` is.

    Examples
    --------
    >>> from untaught import silhouette_samples
    >>> silhouette_samples([[0], [2], [10]], ["near", "near", "far"])
    array([0.8 , 0.75, 0.  ])
    """
    values, codes, weights = _read(X, labels, sample_weight)
    return _silhouettes(values, codes, weights, metric, verbose).astype(values.dtype, copy=False)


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
    """Compute the weighted mean of the rows' silhouettes.

    Parameters
    ----------
    X, labels, metric, sample_weight, verbose
        As for `silhouette_samples`.
    sample_size : int, optional
        Estimate the score from this many random rows. The time grows with the square of the rows.
    random_state : int, Generator or RandomState, optional
        Chooses those rows.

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
    values, codes, weights = _read(X, labels, sample_weight)
    kept = np.flatnonzero(weights)
    if sample_size is not None and check_integer("sample_size", sample_size, 2) < len(kept):
        kept = as_generator(random_state).choice(kept, sample_size, replace=False)
        values, codes, weights = values[kept], codes[kept], weights[kept]
    return float(np.average(_silhouettes(values, codes, weights, metric, verbose), weights=weights))


def _read(
    X: Table, labels: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    check_row_order(labels, "labels", X, "X")
    check_row_order(sample_weight, "sample_weight", X, "X")
    values = as_matrix(X)
    codes, _ = read_labels(labels, "labels")
    if len(codes) != len(values):
        raise ValueError(f"X has {len(values)} rows, but labels has {len(codes)}.")
    weights = as_weights(sample_weight, len(values))
    return values, codes, np.ones(len(values)) if weights is None else weights


def _silhouettes(
    X: np.ndarray, codes: np.ndarray, weights: np.ndarray, metric: str, verbose: Verbose
) -> np.ndarray:
    metric = check_choice("metric", metric, METRICS)
    totals = np.bincount(codes, weights)
    if np.count_nonzero(totals) < 2:
        raise ValueError("A silhouette needs at least 2 clusters, but the labels have only 1.")

    # Rows are sorted by cluster, largest first. Those of a cluster without weight score 0.
    sizes = np.bincount(codes) * (totals > 0)
    clusters = np.argsort(-sizes, kind="stable")
    ranks = np.argsort(clusters).astype(np.min_scalar_type(len(clusters)))
    order = np.argsort(ranks[codes], kind="stable")[: sizes.sum()]
    clusters = clusters[: np.count_nonzero(sizes)]
    bounds = np.concatenate([[0], np.cumsum(sizes[clusters])])

    unit = weights.max()
    rows = (directions(X) if metric == "cosine" else X)[order]
    dtype, scale = safe_units(rows)
    rows = rows.astype(dtype, copy=False)
    rows *= scale
    with Progress(verbose, "silhouette", len(order), "rows") as progress:
        own, nearest = _sum_distances(
            rows, weights[order] / unit, bounds, metric != "euclidean", progress
        )

    others = (totals[codes] - np.minimum(weights, 1))[order] / unit
    own = np.divide(own, others, out=nearest.copy(), where=others > 0)
    larger = np.maximum(own, nearest)
    result = np.zeros(len(X))
    result[order] = np.divide(nearest - own, larger, out=np.zeros(len(order)), where=larger > 0)
    return result


def _sum_distances(
    X: np.ndarray, weights: np.ndarray, bounds: np.ndarray, squared: bool, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sum of distances within its cluster, and its least mean distance to another.

    The rows are sorted by cluster, from the largest to the smallest, and `bounds` divides them.
    """
    n_samples, n_features = X.shape
    own, nearest = np.zeros(n_samples), np.full(n_samples, np.inf)
    totals, row_weights = np.add.reduceat(weights, bounds[:-1]), weights.astype(X.dtype)

    def sweep(cluster: int, end: int, mirror: np.ndarray | None) -> None:
        """Measure the rows from the start of a cluster to `end`, against it and all later ones."""
        first = int(bounds[cluster])
        row_work = (n_samples - first) * (n_features + tuning.ROOT_COST)
        for block in row_blocks(end - first, row_work):
            count = block.stop - block.start
            n_shards = shards_for(2 * count, row_work / 2, 8 * n_samples)  # of 32 rows or more
            n_threads = min(n_shards, threads_for(count * row_work))
            scratch = thread_scratch(n_threads, pairs.scratch_size(n_features), X.dtype)
            mirrors = None if mirror is None else np.zeros((n_shards, n_samples))
            pairs.sweep(
                X, row_weights, bounds[cluster:], totals[cluster:], first + block.start,
                first + block.stop, squared, scratch, own, nearest, mirrors, n_shards,
            )  # fmt: skip
            if mirror is not None and mirrors is not None:
                mirror[first:] += mirrors[:, first:].sum(axis=0)
            progress.advance(count)

    least = tuning.MIRRORED_ROWS // (2 if n_features >= tuning.MIRRORED_COLUMNS else 1)
    n_large = int(np.count_nonzero(bounds[1:] - bounds[:-1] >= least))
    for cluster in range(n_large):
        end, mirror = int(bounds[cluster + 1]), np.zeros(n_samples)
        sweep(cluster, end, mirror)
        own[:end] += mirror[:end]
        np.minimum(nearest[end:], mirror[end:] / totals[cluster], out=nearest[end:])
    sweep(n_large, n_samples, None)
    return own, nearest
