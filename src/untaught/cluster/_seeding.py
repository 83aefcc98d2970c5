"""Where the centres start."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from untaught._core.randomness import kernel_seed
from untaught._core.rows import Rows
from untaught._kernels.kmeans import distances
from untaught.backend._arrays import aligned_empty, as_matrix
from untaught.backend._checks import check_choice
from untaught.backend._kmeans import nearest_centers, safe_units, update_centers
from untaught.backend._threads import READ_COST, WORK_PER_BLOCK, threads_for

# Greedy k-means++ costs as much as 2 + ln k iterations, so on many rows it runs on a sample.
SAMPLE_ROWS = 8192
SAMPLE_ROWS_PER_CLUSTER = 12

Seeder = Callable[[np.random.Generator], np.ndarray]


def seeder(init: Any, rows: Rows, n_clusters: int) -> Seeder:
    """Return a function that draws one start, in the rows' type. The rows must be finite."""
    present = rows.n_samples if rows.weights is None else np.count_nonzero(rows.weights)
    if present < n_clusters:
        rule = "" if rows.weights is None else " (not counting rows of weight 0)"
        raise ValueError(f"n_samples={present}{rule} should be >= n_clusters={n_clusters}.")
    if isinstance(init, str):
        return _METHODS[check_choice("init", init, _METHODS)](rows, n_clusters)
    centers = as_matrix(init, "init", rows.values.dtype)
    if centers.shape != (n_clusters, rows.n_features):
        raise ValueError(
            f"init must have a row for each cluster and the columns of X, that is shape "
            f"{(n_clusters, rows.n_features)}, not {centers.shape}."
        )
    return lambda rng: centers.copy()


def _random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    chances = None if rows.weights is None else rows.weights / rows.total_weight
    return rows.values[rng.choice(rows.n_samples, n_clusters, replace=False, p=chances)]


def _random_partition(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """The means of groups of equal size, so that none is empty."""
    present = np.arange(rows.n_samples) if rows.weights is None else np.flatnonzero(rows.weights)
    labels = np.zeros(rows.n_samples, np.int32)
    labels[present] = rng.permutation(len(present)) % n_clusters
    return update_centers(rows.values, labels, n_clusters, rows.weights)[0]


class _GreedySeeder:
    """Greedy k-means++ on all the given rows, which are packed once for any number of starts."""

    def __init__(self, rows: Rows, n_clusters: int) -> None:
        self.values = rows.values
        dtype, scale = safe_units(rows.values)
        X = rows.values.astype(dtype, copy=False)
        self.n_clusters = n_clusters
        self.n_trials = 2 + int(math.log(n_clusters))
        width = distances.tile_rows(X.itemsize)
        n_tiles = -(-rows.n_samples // width)
        n_points = -(-self.n_trials // distances.GROUP) * distances.GROUP

        weights = np.zeros(n_tiles * width, X.dtype)
        weights[: len(X)] = 1 if rows.weights is None else rows.weights / rows.weights.max()
        tiles = aligned_empty((n_tiles, rows.n_features, width), X.dtype)
        squares = aligned_empty((n_tiles, n_points, width), X.dtype)
        points = np.zeros((n_points, rows.n_features), X.dtype)
        distances.pack(X, points[0], scale, tiles)
        totals = np.empty((n_tiles, n_points))
        self.state = tiles, weights.reshape(n_tiles, width), squares, totals, points
        self.step_work = tiles.size * (n_points + READ_COST)

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        chosen = np.empty(self.n_clusters, np.intp)
        n_steps, n_threads = max(WORK_PER_BLOCK // self.step_work, 1), threads_for(self.step_work)
        winner = -1
        for done in range(0, self.n_clusters, n_steps):
            part, seed = chosen[done : done + n_steps], kernel_seed(rng)
            winner = distances.greedy_steps(
                *self.state, winner, self.n_trials, seed, part, n_threads
            )
        return self.values.take(chosen, axis=0)


def _greedy(rows: Rows, n_clusters: int) -> Seeder:
    rows = rows.present()
    size = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * n_clusters)
    if rows.n_samples <= 2 * size:
        return _GreedySeeder(rows, n_clusters)
    return partial(_greedy_on_sample, rows, n_clusters, size)


def _greedy_on_sample(
    rows: Rows, n_clusters: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Seed on a sample that favours the rows which a rough first start serves badly.

    A uniform sample would miss the small, distant groups that k-means++ is there to find.
    """
    scouts = rows.take(rng.integers(rows.n_samples, size=size // 4))
    importance = np.empty(rows.n_samples)
    nearest_centers(rows.values, _GreedySeeder(scouts, n_clusters)(rng), importance)
    typical = np.average(importance, weights=rows.weights)
    importance += typical if typical > 0 else 1
    running = np.cumsum(importance if rows.weights is None else importance * rows.weights)
    targets = (np.arange(size) + rng.random(size)) * (running[-1] / size)
    picks = np.searchsorted(running[:-1], targets, side="right")
    sample = Rows(rows.values[picks], importance[picks].min() / importance[picks])
    return _GreedySeeder(sample, n_clusters)(rng)


_METHODS: dict[str, Callable[[Rows, int], Seeder]] = {
    "k-means++": _greedy,
    "random": lambda rows, n_clusters: partial(_random_rows, rows, n_clusters),
    "random-partition": lambda rows, n_clusters: partial(_random_partition, rows, n_clusters),
}
