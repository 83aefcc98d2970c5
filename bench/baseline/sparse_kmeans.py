"""k-means of sparse rows in NumPy and SciPy."""

import numpy as np
from scipy.sparse import csr_array


def squared_distances(X, centers):
    """Exact only where no column has a large offset."""
    lengths = X.multiply(X).sum(axis=1)[:, None]
    return np.maximum(lengths + (centers**2).sum(axis=1) - 2 * (X @ centers.T), 0)


def update_centers(X, labels, n_clusters, weights=None):
    n_samples = X.shape[0]
    weights = np.ones(n_samples, X.dtype) if weights is None else weights
    members = csr_array((weights, (labels, np.arange(n_samples))), (n_clusters, n_samples))
    totals = members.sum(axis=1)
    return (members @ X).toarray() / np.where(totals > 0, totals, 1)[:, None], totals


def lloyd(X, centers, n_iter):
    """The centres and their inertia."""
    for _ in range(n_iter):
        labels = squared_distances(X, centers).argmin(axis=1)
        means, totals = update_centers(X, labels, len(centers))
        centers = np.where(totals[:, None] > 0, means, centers)
    return centers, squared_distances(X, centers).min(axis=1).sum()
