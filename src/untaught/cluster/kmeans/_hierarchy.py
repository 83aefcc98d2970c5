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
from untaught.cluster.kmeans.passes import labels_and_squares

SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER = 8192, 8
ROWS_PER_CELL = 64  # that find the cells

Fit = Callable[[Block, int, np.random.Generator], np.ndarray]


def sample_size(n_clusters: int) -> int:
    return max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * n_clusters)


def two_levels(sample: Block, n_clusters: int, fit: Fit, rng: np.random.Generator) -> np.ndarray:
    """``fit(rows, k, rng)`` gives the centres of a brief k-means."""
    n_cells = math.isqrt(2 * n_clusters)
    cells = fit(even_sample(sample, ROWS_PER_CELL * n_cells, rng), n_cells, rng)
    labels, squares = labels_and_squares(sample, cells)
    counts = np.bincount(labels, minlength=n_cells)
    weights, inertias = (
        np.bincount(labels, x, n_cells) for x in (sample.weights, sample.weigh(squares))
    )
    shares = _apportion(n_clusters, np.sqrt(weights / weights.max() * inertias), counts)
    members, seed = np.split(np.argsort(labels, kind="stable"), counts.cumsum()), kernel_seed(rng)

    def fit_cell(cell: int) -> np.ndarray:
        return fit(
            sample.take(members[cell]), int(shares[cell]), np.random.default_rng([seed, cell])
        )

    largest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    calls = [partial(fit_cell, cell) for cell in largest_first]
    return np.concatenate(list(side_by_side(calls, max(n_cells // 4, 1))))


def _apportion(total: int, claims: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Whole shares in proportion to the claims (Webster's method), from 1 up to each limit."""
    seats = np.minimum(limits, total)
    owners = np.repeat(np.arange(len(seats)), seats)
    ranks = np.arange(len(owners)) - np.repeat(seats.cumsum() - seats, seats)
    priorities = np.where(ranks == 0, np.inf, np.nan_to_num(claims)[owners] / (ranks + 0.5))
    winners = np.argpartition(-priorities, total - 1)[:total]
    return np.bincount(owners[winners], minlength=len(seats))
