"""Fuzzy c-means and the self-organizing map over the known cells of rows with gaps."""

import numpy as np


def squares(X, centers):
    return np.nansum((X[:, None] - centers) ** 2, axis=2)


def means(X, pulls):
    """`pulls` has each row's weight in each centre's mean."""
    return pulls.T @ np.nan_to_num(X) / (pulls.T @ ~np.isnan(X))


def fuzzy_memberships(X, centers, m):
    shares = squares(X, centers) ** (-1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True)


def fuzzy_step(X, weights, centers, m):
    return means(X, weights[:, None] * fuzzy_memberships(X, centers, m) ** m)


def map_epoch(X, weights, centers, coordinates, sigma):
    places = coordinates[squares(X, centers).argmin(axis=1)]
    return means(X, weights[:, None] * np.exp(-squares(places, coordinates) / (2 * sigma**2)))
