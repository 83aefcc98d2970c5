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
