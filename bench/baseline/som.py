"""A batch self-organizing map in NumPy."""

import numpy as np

from bench.baseline.kmeans import assign, update_centers


def train(X, centers, coordinates, sigmas, weights=None):
    """One epoch for each width: every unit moves to the mean of the rows on the units near it."""
    grid_squares = ((coordinates[:, None] - coordinates) ** 2).sum(axis=2)
    for sigma in sigmas:
        means, hits = update_centers(X, assign(X, centers)[0], len(centers), weights)
        pulls = np.exp(-grid_squares / (2 * sigma**2)) * hits
        centers = (pulls @ means / pulls.sum(axis=1, keepdims=True)).astype(X.dtype)
    return centers


def errors(X, centers, coordinates):
    """The mean distance to the nearest unit; the share of rows whose two nearest do not touch."""
    squares = (centers**2).sum(axis=1) - 2 * X @ centers.T
    first, second = np.argpartition(squares, 1, axis=1)[:, :2].T
    apart = np.abs(coordinates[first] - coordinates[second]).max(axis=1) > 1
    return np.linalg.norm(X - centers[first], axis=1).mean(), apart.mean()
