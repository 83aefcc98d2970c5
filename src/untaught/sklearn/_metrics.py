"""Silhouettes with scikit-learn's signatures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_random_state

from untaught._base.randomness import RandomState
from untaught._tables.frames import Table
from untaught._tables.levels import read_labels
from untaught._tables.suppliers import count_rows, rows_at
from untaught.cluster import silhouette

Metric = str | Callable[..., float]


def _measured(
    X: Table, labels: ArrayLike, metric: Metric, options: dict[str, Any]
) -> tuple[Table, str]:
    """Our kernels' metrics as they are. Any other is computed by scikit-learn, for all pairs."""
    codes, clusters = read_labels(labels, "labels")
    if not 1 < len(clusters) < len(codes):
        raise ValueError(
            f"labels must have from 2 to {len(codes) - 1} values, not {len(clusters)}."
        )
    if metric in silhouette.METRICS and options.keys() <= {"n_jobs"}:
        return X, str(metric)
    return pairwise_distances(X, metric=metric, **options), "precomputed"


def silhouette_samples(
    X: Table, labels: ArrayLike, *, metric: Metric = "euclidean", **kwds: Any
) -> np.ndarray:
    """``sklearn.metrics.silhouette_samples``. The arguments are those of ours, with any metric.

    Examples
    --------
    >>> from untaught.sklearn import silhouette_samples
    >>> silhouette_samples([[0], [2], [10]], [0, 0, 1], metric="chebyshev")
    array([0.8 , 0.75, 0.  ])
    """
    X, metric = _measured(X, labels, metric, kwds)
    return silhouette.silhouette_samples(X, labels, metric=metric)


def silhouette_score(
    X: Table,
    labels: ArrayLike,
    *,
    metric: Metric = "euclidean",
    sample_size: int | None = None,
    random_state: RandomState = None,
    **kwds: Any,
) -> float:
    """``sklearn.metrics.silhouette_score``. The arguments are those of ours, with any metric.

    Examples
    --------
    >>> from untaught.sklearn import silhouette_score
    >>> round(silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    if sample_size is not None:
        rows = check_random_state(random_state).permutation(count_rows(X))[:sample_size]
        X, labels = rows_at(X, rows), np.asarray(labels)[rows]
        X = X[:, rows] if metric == "precomputed" else X
    return float(np.mean(silhouette_samples(X, labels, metric=metric, **kwds)))
