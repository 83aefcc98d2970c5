"""The two steps of k-means."""

import numpy as np
from numpy.typing import ArrayLike

from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_integer
from untaught._kernels.common import layout
from untaught._tables.alignment import check_column_order
from untaught._tables.arrays import FLOAT64, as_matrix, as_weights
from untaught._tables.frames import Table, float_type
from untaught.cluster.kmeans.nearest import (
    MAX_CLUSTERS,
    cluster_means,
    nearest_centers,
    refuse_non_finite,
)


def assign(X: Table, centers: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest centre of each row: the E step of k-means.

    The result is that of comparing sums of squared differences in float64, whatever the type and
    offset of the data. The lowest index wins a tie.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)

    Returns
    -------
    labels : int32 array of shape (n_samples,)
    squared_distances : array of shape (n_samples,), in the float type of `X`

    Examples
    --------
    >>> from untaught import backend
    >>> backend.assign([[0], [4], [9]], [[1], [10]])
    (array([0, 0, 1], dtype=int32), array([1., 9., 1.]))
    """
    values = as_matrix(X, finite=False, any_order=True, sparse=True, narrow=True)
    points = as_matrix(centers, "centers", FLOAT64)
    check_integer("The number of centers", len(points), 1, MAX_CLUSTERS)
    if points.shape[1] != values.shape[1]:
        raise ValueError(f"X has {values.shape[1]} columns, but centers has {points.shape[1]}.")
    if values is not X:
        check_column_order(centers, "centers", X)
    squares, dtype = np.empty(values.shape[0]), float_type(values.dtype)
    labels = nearest_centers(values, points, squares, X)
    if dtype != FLOAT64:
        with np.errstate(over="ignore"):
            squares = squares.astype(dtype)
    if not layout.all_finite(squares, 1):
        refuse_non_finite(values)
    return labels, squares


def update_centers(
    X: Table, labels: ArrayLike, n_clusters: int, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the mean of each cluster: the M step of k-means.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
        Integers from 0 to ``n_clusters - 1``.
    n_clusters : int
    weights : array-like of shape (n_samples,), optional

    Returns
    -------
    centers : array of shape (n_clusters, n_features), in the float type of `X`
        Zeros for a cluster without weight.
    total_weights : float64 array of shape (n_clusters,)

    Examples
    --------
    >>> from untaught import backend
    >>> backend.update_centers([[0], [4], [9]], [0, 0, 1], 2)
    (array([[2.],
           [9.]]), array([2., 1.]))
    """
    values = as_matrix(X, finite=False, any_order=True, sparse=True, narrow=True)
    n_samples, n_features = values.shape
    n_clusters = check_integer("n_clusters", n_clusters, 1, MAX_CLUSTERS)
    check_memory(32 * n_clusters * (n_features + 12), f"n_clusters={n_clusters}")
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iub":
        raise TypeError(f"labels must be integers, not {labels.dtype}.")
    if labels.shape != (n_samples,):
        raise ValueError(f"labels must have shape ({n_samples},), not {labels.shape}.")
    if labels.min() < 0 or labels.max() >= n_clusters:
        row = np.argmax((labels < 0) | (labels >= n_clusters))
        raise ValueError(f"labels must be 0 to {n_clusters - 1}, but row {row} has {labels[row]}.")
    weights = as_weights(weights, n_samples, "weights")
    centers, totals = cluster_means(values, labels, n_clusters, weights)
    if not layout.all_finite(centers.reshape(-1), 1):
        refuse_non_finite(values, X)
    return centers.astype(float_type(values.dtype), copy=False), totals
