"""A start from two levels of k-means: about sqrt(2 k) cells, each of which is then clustered alone.

A row meets about 2 sqrt(k) centres in each iteration, and not k.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from untaught._base.randomness import kernel_seed
from untaught._runtime.tasks import side_by_side
from untaught._tables.rows import Block
from untaught._tables.sampling import even_sample
from untaught.cluster.kmeans.distances import distances_to
from untaught.cluster.kmeans.nearest import cluster_means, nearest_centers
from untaught.cluster.kmeans.passes import labels_and_squares

SAMPLE_ROWS_PER_CLUSTER = 8
ROWS_PER_CELL = 64  # that find the cells
MOST_TRIED, NEAR = 3072, 1024  # with more centres, the first iteration tries only so many

Fit = Callable[[Block, int, np.random.Generator], np.ndarray]


def two_levels(
    sample: Block, n_clusters: int, fit: Fit, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The cells' centres and the clusters'. ``fit(rows, k, rng)`` is a brief k-means."""
    n_cells = math.isqrt(2 * n_clusters)
    cells = fit(even_sample(sample, ROWS_PER_CELL * n_cells, rng), n_cells, rng)
    labels, squares = labels_and_squares(sample, cells)
    counts = np.bincount(labels, minlength=n_cells)
    weights = np.bincount(labels, sample.weights, n_cells)
    inertias = np.bincount(labels, sample.weigh(squares), n_cells)
    shares = _apportion(n_clusters, np.sqrt(weights / weights.max() * inertias), counts)
    members, seed = _members(labels), kernel_seed(rng)

    def fit_cell(cell: int) -> np.ndarray:
        own_rng = np.random.default_rng([seed, cell])
        return fit(sample.take(members[cell]), int(shares[cell]), own_rng)

    largest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    calls = [partial(fit_cell, cell) for cell in largest_first]
    return cells, np.concatenate(list(side_by_side(calls, max(n_cells // 4, 1))))


def near_step(rows: Block, cells: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """An iteration on dense, complete rows, each of which tries only the centres near its cell."""
    labels = nearest_centers(rows.values, cells)
    members, distances = _members(labels), distances_to(cells, centers)
    homes = distances.argmin(axis=0)  # the centres in a wide cell may be far from its middle

    def assign(cell: int) -> np.ndarray:
        near = np.union1d(np.argpartition(distances[cell], NEAR)[:NEAR], np.nonzero(homes == cell))
        return near[nearest_centers(rows.values[members[cell]], centers[near])]

    calls = [partial(assign, cell) for cell, own in enumerate(members) if len(own)]
    labels[np.concatenate(members)] = np.concatenate(list(side_by_side(calls, len(cells) // 4)))
    means, totals = cluster_means(rows.values, labels, len(centers), rows.weights)
    return np.where(totals[:, None] > 0, means.astype(centers.dtype), centers)


def _members(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())


def _apportion(total: int, claims: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Whole shares in proportion to the claims (Webster's method), from 1 up to each limit."""
    seats = np.minimum(limits, total)
    owners = np.repeat(np.arange(len(seats)), seats)
    ranks = np.arange(len(owners)) - np.repeat(seats.cumsum() - seats, seats)
    priorities = np.where(ranks == 0, np.inf, np.nan_to_num(claims)[owners] / (ranks + 0.5))
    winners = np.argpartition(-priorities, total - 1)[:total]
    return np.bincount(owners[winners], minlength=len(seats))
