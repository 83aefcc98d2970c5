"""k-means in NumPy."""

import numpy as np

BLOCK_CELLS = 2**18  # a block of scores stays in cache


def assign(X, centers):
    """The nearest centre of each row, and the squared distance to it."""
    half_norms = (centers**2).sum(axis=1) / 2
    blocks = np.array_split(X, len(X) * len(centers) // BLOCK_CELLS + 1)
    labels = np.concatenate([(half_norms - block @ centers.T).argmin(axis=1) for block in blocks])
    offsets = X - centers[labels]
    return labels, np.einsum("ij,ij->i", offsets, offsets)


def update_centers(X, labels, n_clusters, weights=None):
    """The weighted mean of each cluster (zeros if it is empty), and its total weight."""
    totals = np.bincount(labels, weights, n_clusters).astype(np.float64)
    weighted = X if weights is None else X * weights[:, None]
    sums = np.stack([np.bincount(labels, column, n_clusters) for column in weighted.T], axis=1)
    return (sums / np.where(totals > 0, totals, 1)[:, None]).astype(X.dtype), totals


def distances(X, centers):
    """The distance from each row to each centre."""
    squared = (X**2).sum(axis=1)[:, None] - 2 * X @ centers.T + (centers**2).sum(axis=1)
    return np.sqrt(np.maximum(squared, 0))


def lloyd(X, centers, max_iter, weights=None):
    """Alternate the two steps until no label changes. Returns centres, labels and inertia."""
    labels, squared = assign(X, centers)
    for _ in range(max_iter):
        means, totals = update_centers(X, labels, len(centers), weights)
        centers = np.where(totals[:, None] > 0, means, centers)
        previous, (labels, squared) = labels, assign(X, centers)
        if np.array_equal(labels, previous):
            break
    return centers, labels, squared.sum(dtype=np.float64) if weights is None else squared @ weights


def mini_batch_step(X, centers, totals, weights=None):
    """Move each centre to the running mean of the rows that it won. Returns those and `totals`."""
    means, more = update_centers(X, assign(X, centers)[0], len(centers), weights)
    shares = more / np.where(more > 0, totals + more, 1)
    return centers + shares[:, None] * (means - centers), totals + more


def greedy_seeds(X, n_clusters, rng):
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that helps most."""
    chosen = [rng.integers(len(X))]
    nearest = distances(X, X[chosen])[:, 0].astype(np.float64) ** 2
    while len(chosen) < n_clusters:
        trials = rng.choice(len(X), 2 + int(np.log(n_clusters)), p=nearest / nearest.sum())
        after = np.minimum(nearest[:, None], distances(X, X[trials]) ** 2)
        best = after.sum(axis=0).argmin()
        chosen.append(trials[best])
        nearest = after[:, best]
    return X[chosen]


def distances_over_known(X, centers):
    """The distance from each row to each centre, over the row's cells that are not NaN."""
    X = X.astype(np.float64)
    return np.sqrt(np.stack([np.nansum((X - center) ** 2, axis=1) for center in centers], axis=1))


def means_of_known(X, labels, centers, weights):
    """The M step with gaps. A centre stays where it is in a column that all of its rows lack."""
    members = (labels == np.arange(len(centers))[:, None]) * weights
    known = members @ ~np.isnan(X)
    return np.where(known > 0, members @ np.nan_to_num(X) / np.where(known, known, 1), centers)


def assign_locally(X, centers, labels, n_neighbors):
    """Move each row, by Hartigan's rule, among the centres that are nearest to its own."""
    candidates = np.argsort(distances(centers, centers), axis=1)[labels, :n_neighbors]
    sizes, is_own = np.bincount(labels)[candidates], candidates == labels[:, None]
    squares = np.take_along_axis(distances(X, centers), candidates, axis=1) ** 2
    best = (squares * sizes / np.where(is_own, np.maximum(sizes - 1, 1), sizes + 1)).argmin(axis=1)
    return candidates[np.arange(len(X)), best]


def least_inertias(x, n_clusters, weights=None):
    """The least inertia of one column in 1 to `n_clusters` clusters, by dynamic programming."""
    order = np.argsort(x)
    x, w = x[order] - np.median(x), np.ones(len(x)) if weights is None else weights[order]
    totals = (np.r_[0, np.cumsum(terms)] for terms in (w, w * x, w * x * x))
    weight, total, square = (running - running[:, None] for running in totals)
    costs = np.where(weight > 0, square - total**2 / np.where(weight > 0, weight, 1), np.inf)
    best = [costs[0]]
    while len(best) < n_clusters:
        best.append((best[-1][:, None] + costs).min(axis=0))
    return np.array(best)[:, -1]
