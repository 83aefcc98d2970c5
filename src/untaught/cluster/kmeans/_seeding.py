"""Where the centres start, and the samples of rows on which starts are found."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from untaught._checks.parameters import check_choice
from untaught._kernels.kmeans import distances
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._tables.arrays import FLOAT32, as_matrix
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_positions, even_sample, weighted_positions
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import cluster_means, sparse_steps, squares_to, team_for
from untaught.cluster.kmeans.passes import as_centers, labels_and_squares, sums_about

# Greedy k-means++ costs as much as 2 + ln k iterations, so on many rows it runs on a sample.
SAMPLE_ROWS = 8192
SAMPLE_ROWS_PER_CLUSTER = 12
ROUGH_CLUSTERS = 128  # the most that are used to rate the rows for a sample

# From this many clusters, seeds are chosen in batches, each of which adds a share to their number
# and is the best part of a few times as many candidates.
MANY_CLUSTERS, FIRST_SEEDS, GROWTH, CANDIDATES = 512, 64, 0.5, 3

Seeder = Callable[[np.random.Generator], np.ndarray]


def is_drawn(init: Any) -> bool:
    """Whether `init` is a way to draw starts, and not the centres themselves."""
    return isinstance(init, str) or callable(init)


def check_enough(rows: Rows, n_clusters: int) -> None:
    if rows.n_samples < n_clusters:
        rule = " (not counting rows of weight 0)" if rows.weighted else ""
        raise ValueError(f"n_samples={rows.n_samples}{rule} should be >= n_clusters={n_clusters}.")


def seeder(init: Any, rows: Rows, n_clusters: int) -> Seeder:
    """Return a function that draws one start, in the rows' type, from finite, present rows."""
    check_enough(rows, n_clusters)
    if isinstance(init, str):
        return METHODS[check_choice("init", init, METHODS)](rows, n_clusters)
    if callable(init):
        return partial(_from_function, init, rows, n_clusters)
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


def sample_size(n_clusters: int, rows_each: int = SAMPLE_ROWS_PER_CLUSTER) -> int:
    return max(SAMPLE_ROWS, rows_each * n_clusters)


def is_few(rows: Rows, n_clusters: int) -> bool:
    """Whether the rows may serve as their own sample."""
    return rows.n_samples <= 2 * sample_size(n_clusters)


def seeding_sample(
    rows: Rows, n_clusters: int, rng: np.random.Generator, size: int | None = None
) -> Block:
    """All the rows if they are at most twice the `size`, and else a sample that misses no group."""
    size = size or sample_size(n_clusters)
    if rows.n_samples <= 2 * size:
        return rows.gathered()
    rough = rough_centers(rows, min(n_clusters, ROUGH_CLUSTERS), rng)
    return representative(rows, rough, rng, size)


def thinned(sample: Block, n_clusters: int, rng: np.random.Generator) -> Block:
    """As much of a sample as k-means++ needs, if a search will find the groups that it misses."""
    return sample.take(even_positions(sample.n_samples, sample_size(n_clusters), rng))


def rough_centers(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """A start from a small even sample, which shows the rows that a real one must not miss."""
    scouts = rows.take(even_positions(rows.n_samples, sample_size(n_clusters) // 4, rng))
    return _greedy(scouts, n_clusters)(rng)


def representative(
    rows: Rows, centers: np.ndarray, rng: np.random.Generator, size: int | None = None
) -> Block:
    """A weighted sample, in which half of a row's chance is for how badly the centres serve it.

    A uniform sample would miss small, distant groups. Unless its `size` is given, few rows are
    their own sample.
    """
    if size is None and is_few(rows, len(centers)):
        return rows.gathered()
    size = size or sample_size(len(centers))
    if rows.n_samples > tuning.KMEANS_RATED_ROWS:
        rows = rows.in_blocks()
    misfits = rows.apply(partial(_misfits, centers, rows.missing is not None)).kept()
    total, misfit = rows.total_weight, misfits.total_weight
    chances = misfits.apply(partial(_chances, total, misfit))
    picks = weighted_positions(chances, size, rng)
    drawn, sample = chances.take(picks), rows.take(picks)
    sample.weights = drawn.values[:, 0] / (drawn.row_weights() * size)
    return sample


def _misfits(centers: np.ndarray, gaps: bool, block: Block) -> Block:
    """Rows whose one column is the weight w, and whose weight is w d²."""
    weights = np.broadcast_to(1.0, block.n_samples) if block.weights is None else block.weights
    return Block(weights[:, None], block.weigh(squares_to(block.values, centers, gaps)))


def _chances(total: float, misfit: float, block: Block) -> Block:
    if not 0 < misfit < np.inf:
        return Block(block.values, block.values[:, 0] / total)
    chances = block.row_weights() * (0.5 / misfit)
    chances += block.values[:, 0] * (0.5 / total)
    return Block(block.values, chances)


def gap_filler(rows: Rows) -> np.ndarray | None:
    """What a row that becomes a centre has in its gaps: the means of the columns."""
    if rows.missing is None:
        return None
    return sums_about(rows, np.zeros((1, rows.n_features))).mean_offsets()[0].astype(rows.dtype)


def _from_function(
    function: Callable[..., Any], rows: Rows, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    block = rows.resident or even_sample(rows, 2 * sample_size(n_clusters), rng)
    values = block.values.astype(rows.dtype, copy=False)
    start = function(values, n_clusters, random_state=np.random.RandomState(rng.integers(2**32)))
    return given_centers(start, rows, n_clusters)


def _random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    some, chances = rows, None
    if rows.weighted:
        some = sample = even_sample(rows, 2 * sample_size(n_clusters), rng)
        chances = sample.row_weights() / sample.total_weight
    drawn = some.take(rng.choice(some.n_samples, n_clusters, replace=False, p=chances))
    return as_centers(drawn.values, gap_filler(rows)).astype(rows.dtype, copy=False)


def _random_partition(rows: Rows, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """The means of groups of equal size, so that none is empty."""
    some = even_sample(rows, 2 * sample_size(n_clusters), rng)
    values = some.values if some.sparse else as_centers(some.values, gap_filler(rows))
    labels = rng.permutation(some.n_samples) % n_clusters
    return cluster_means(values, labels, n_clusters, some.weights)[0].astype(rows.dtype)


class _GreedySeeder:
    """Greedy k-means++ on all of a dense block, which is packed once for any number of starts."""

    def __init__(self, block: Block, n_clusters: int) -> None:
        self.values, self.dtype, self.fill = block.values, block.dtype, gap_filler(block)
        self.is_plain = self.fill is None and self.values.dtype == self.dtype
        X = block.values if block.values.itemsize > 2 else block.values.astype(FLOAT32)
        dtype, scale = safe_units(as_centers(X, self.fill))
        X = X.astype(dtype, copy=False)
        self.draws = n_clusters, (n_trials := 2 + int(math.log(n_clusters)))
        width = distances.tile_rows(X.itemsize)
        n_tiles = -(-block.n_samples // width)

        weights = np.zeros(n_tiles * width, dtype)
        weights[: len(X)] = 1 if block.weights is None else block.weights / block.weights.max()
        tiles = aligned_empty((n_tiles, block.n_features, width), dtype)
        squares = aligned_empty((n_tiles, n_trials, width), dtype)
        points = np.zeros((n_trials, block.n_features), dtype)
        totals = np.empty((n_tiles, n_trials))
        fill = None if self.fill is None else self.fill.astype(dtype) * dtype.type(scale)
        self.n_threads = team_for(tiles.size * (2 * n_trials + tuning.READ_COST))
        distances.pack(X, points[0], scale, tiles, self.n_threads)
        self.state = tiles, weights.reshape(n_tiles, width), squares, totals, points, fill

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        chosen = np.empty(self.draws[0], np.intp)
        distances.greedy_rows(*self.state, rng.random(self.draws), chosen, self.n_threads)
        seeds = self.values.take(chosen, axis=0)
        return seeds if self.is_plain else as_centers(seeds, self.fill).astype(self.dtype)


def _greedy_batches(block: Block, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ at the speed of an E step, since each round measures many candidates."""
    fill = gap_filler(block)
    seeds = [_greedy(even_sample(block, SAMPLE_ROWS // 8, rng), count := FIRST_SEEDS)(rng)]
    least = labels_and_squares(block, seeds[0])[1]
    while count < n_clusters:
        size = min(math.ceil(GROWTH * count), n_clusters - count)
        keys = block.weigh(least) / rng.exponential(size=len(least))  # the largest: a draw by w d²
        n_drawn = min(CANDIDATES * size, len(keys))
        drawn = np.sort(np.argpartition(-keys, n_drawn - 1)[:n_drawn])
        candidates = as_centers(block.values[drawn], fill).astype(block.dtype, copy=False)
        labels, squares = labels_and_squares(block, candidates)
        gains = np.bincount(labels, block.weigh(np.maximum(least - squares, 0)), n_drawn)
        chosen = np.argsort(-gains, kind="stable")[:size]
        seeds.append(candidates[chosen])
        let_down = np.flatnonzero((squares < least) & ~np.isin(labels, chosen))
        if len(let_down):
            squares[let_down] = labels_and_squares(block.take(let_down), seeds[-1])[1]
        least, count = np.minimum(least, squares), count + size
    return np.concatenate(seeds)


def _greedy(rows: Rows, n_clusters: int) -> Seeder:
    if n_clusters == 1:  # any row will do
        first = as_centers(rows.take(slice(1)).values, gap_filler(rows))
        return lambda rng: first.astype(rows.dtype)
    if not is_few(rows, n_clusters):
        return lambda rng: _greedy(seeding_sample(rows, n_clusters, rng), n_clusters)(rng)
    block = rows.gathered()
    if n_clusters >= MANY_CLUSTERS:
        return partial(_greedy_batches, block, n_clusters)
    if block.sparse:
        return sparse_steps().greedy_seeder(block.values, block.weights, n_clusters)
    return _GreedySeeder(block, n_clusters)


METHODS: dict[str, Callable[[Rows, int], Seeder]] = {
    "k-means++": _greedy,
    "random": lambda rows, n_clusters: partial(_random_rows, rows, n_clusters),
    "random-partition": lambda rows, n_clusters: partial(_random_partition, rows, n_clusters),
}
