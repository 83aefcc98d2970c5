"""Where the centres start."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from untaught._base.randomness import kernel_seed
from untaught._checks.parameters import check_choice
from untaught._kernels.kmeans import distances
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import as_matrix
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_positions, even_sample, weighted_positions
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import cluster_means, squares_to

# Greedy k-means++ costs as much as 2 + ln k iterations, so on many rows it runs on a sample.
SAMPLE_ROWS = 8192
SAMPLE_ROWS_PER_CLUSTER = 12

Seeder = Callable[[np.random.Generator], np.ndarray]


def seeder(init: Any, rows: Rows, n_clusters: int) -> Seeder:
    """Return a function that draws one start, in the rows' type, from finite, present rows."""
    if rows.n_samples < n_clusters:
        rule = " (not counting rows of weight 0)" if rows.weighted else ""
        raise ValueError(f"n_samples={rows.n_samples}{rule} should be >= n_clusters={n_clusters}.")
    if isinstance(init, str):
        return _METHODS[check_choice("init", init, _METHODS)](rows, n_clusters)
    centers = given_centers(init, rows, n_clusters)
    return lambda rng: centers.copy()


def given_centers(init: Any, rows: Rows, n_clusters: int) -> np.ndarray:
    centers = as_matrix(init, "init", rows.dtype)
    if centers.shape != (n_clusters, rows.n_features):
        raise ValueError(
            f"init must have a row for each cluster and the columns of X, that is shape "
            f"{(n_clusters, rows.n_features)}, not {centers.shape}."
        )
    return centers


def _sample_size(n_clusters: int) -> int:
    return max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * n_clusters)


def is_few(rows: Rows, n_clusters: int) -> bool:
    """Whether the rows may serve as their own sample."""
    return rows.n_samples <= 2 * _sample_size(n_clusters)


def representative(
    rows: Rows, centers: np.ndarray, rng: np.random.Generator, size: int | None = None
) -> Block:
    """A weighted sample, in which half of a row's chance is for how badly the centres serve it.

    A uniform sample would miss small, distant groups. Unless its `size` is given, few rows are
    their own sample.
    """
    if size is None and is_few(rows, len(centers)):
        return rows.gathered()
    size = size or _sample_size(len(centers))
    if rows.n_samples > tuning.KMEANS_RATED_ROWS:
        rows = rows.in_blocks()
    misfits = rows.apply(partial(_misfits, centers)).kept()
    total, misfit = rows.total_weight, misfits.total_weight
    chances = misfits.apply(partial(_chances, total, misfit))
    picks = weighted_positions(chances, size, rng)
    drawn = chances.take(picks)
    return Block(rows.take(picks).values, drawn.values[:, 0] / (drawn.row_weights() * size))


def _misfits(centers: np.ndarray, block: Block) -> Block:
    """Rows whose one column is the weight w, and whose weight is w d²."""
    weights = np.broadcast_to(1.0, block.n_samples) if block.weights is None else block.weights
    return Block(weights[:, None], block.weigh(squares_to(block.values, centers)))


def _chances(total: float, misfit: float, block: Block) -> Block:
    if not 0 < misfit < np.inf:
        return Block(block.values, block.values[:, 0] / total)
    chances = block.row_weights() * (0.5 / misfit)
    chances += block.values[:, 0] * (0.5 / total)
    return Block(block.values, chances)


def _random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    if not rows.weighted:
        return rows.take(rng.choice(rows.n_samples, n_clusters, replace=False)).values
    some = even_sample(rows, 2 * _sample_size(n_clusters), rng)
    chances = some.row_weights() / some.total_weight
    return some.values[rng.choice(some.n_samples, n_clusters, replace=False, p=chances)]


def _random_partition(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """The means of groups of equal size, so that none is empty."""
    some = even_sample(rows, 2 * _sample_size(n_clusters), rng)
    labels = rng.permutation(some.n_samples) % n_clusters
    return cluster_means(some.values, labels, n_clusters, some.weights)[0].astype(rows.dtype)


class _GreedySeeder:
    """Greedy k-means++ on all the given rows, which are packed once for any number of starts."""

    def __init__(self, rows: Block, n_clusters: int) -> None:
        self.values = rows.values
        dtype, scale = safe_units(rows.values)
        X = rows.values.astype(dtype, copy=False)
        self.n_clusters = n_clusters
        width = distances.tile_rows(X.itemsize)
        n_tiles = -(-rows.n_samples // width)
        n_points = 2 + int(math.log(n_clusters))

        weights = np.zeros(n_tiles * width, X.dtype)
        weights[: len(X)] = 1 if rows.weights is None else rows.weights / rows.weights.max()
        tiles = aligned_empty((n_tiles, rows.n_features, width), X.dtype)
        squares = aligned_empty((n_tiles, n_points, width), X.dtype)
        points = np.zeros((n_points, rows.n_features), X.dtype)
        distances.pack(X, points[0], scale, tiles)
        totals = np.empty((n_tiles, n_points))
        self.state = tiles, weights.reshape(n_tiles, width), squares, totals, points
        self.step_work = tiles.size * (n_points + tuning.READ_COST)

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        chosen = np.empty(self.n_clusters, np.intp)
        n_steps, n_threads = (
            max(tuning.WORK_PER_BLOCK // self.step_work, 1),
            threads_for(self.step_work),
        )
        winner = -1
        for done in range(0, self.n_clusters, n_steps):
            part, seed = chosen[done : done + n_steps], kernel_seed(rng)
            winner = distances.greedy_steps(*self.state, winner, seed, part, n_threads)
        return self.values.take(chosen, axis=0)


def _greedy(rows: Rows, n_clusters: int) -> Seeder:
    if n_clusters == 1:  # any row will do
        return lambda rng: rows.take(slice(1)).values.copy()
    if is_few(rows, n_clusters):
        return _GreedySeeder(rows.gathered(), n_clusters)
    return partial(_greedy_on_sample, rows, n_clusters)


def rough_centers(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """A start from a small uniform sample, which shows the rows that a real one must not miss."""
    scouts = rows.take(even_positions(rows.n_samples, _sample_size(n_clusters) // 4, rng))
    return _GreedySeeder(scouts, n_clusters)(rng)


def _greedy_on_sample(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    sample = representative(rows, rough_centers(rows, n_clusters, rng), rng)
    return _GreedySeeder(sample, n_clusters)(rng)


_METHODS: dict[str, Callable[[Rows, int], Seeder]] = {
    "k-means++": _greedy,
    "random": lambda rows, n_clusters: partial(_random_rows, rows, n_clusters),
    "random-partition": lambda rows, n_clusters: partial(_random_partition, rows, n_clusters),
}
