"""The silhouette, from blocks of the distance matrix."""

import numpy as np


def silhouette_samples(X, labels, sample_weight=None):
    """`labels` are 0, ..., k - 1."""
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    members = (labels[:, None] == np.arange(labels.max() + 1)) * weights[:, None]
    X = X - X.mean(axis=0)
    norms = (X * X).sum(axis=1)
    sums = np.empty(members.shape)
    for start in range(0, len(X), 256):
        block = slice(start, start + 256)
        squares = norms[block, None] + norms - 2 * X[block] @ X.T
        np.fill_diagonal(squares[:, block], 0)
        sums[block] = np.sqrt(np.maximum(squares, 0)) @ members

    totals, own = members.sum(axis=0), (np.arange(len(X)), labels)
    others = totals[labels] - np.minimum(weights, 1)
    a = sums[own] / np.where(others > 0, others, 1)
    sums[own] = np.inf
    b = (sums / totals).min(axis=1)
    return np.where(others > 0, (b - a) / np.maximum(a, b), 0)


def known_distances(X, metric):
    """Over the columns that two rows both have; NaN if there are none."""
    shared = ~np.isnan(X[:, None] - X)
    x, y = np.where(shared, X[:, None], 0), np.where(shared, X, 0)
    with np.errstate(invalid="ignore"):
        if metric == "cosine":
            return 1 - (x * y).sum(axis=2) / np.sqrt((x * x).sum(axis=2) * (y * y).sum(axis=2))
        sums = (abs(x - y) ** (1 if metric == "manhattan" else 2)).sum(axis=2) / shared.mean(axis=2)
    return np.sqrt(sums) if metric == "euclidean" else sums


def from_distances(distances, labels, weights):
    """A distance of NaN is left out of its mean."""
    members = (labels[:, None] == np.arange(labels.max() + 1)) * weights[:, None]
    sums, totals = np.nan_to_num(distances) @ members, ~np.isnan(distances) @ members
    own = np.arange(len(labels)), labels
    others = totals[own] - np.minimum(weights, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        a, means = sums[own] / others, sums / totals
        means[own] = np.nan
        b = np.fmin.reduce(means, axis=1)
        return np.where(others > 0, (b - a) / np.maximum(a, b), 0 * b)
