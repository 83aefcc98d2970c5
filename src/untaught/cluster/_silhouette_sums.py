"""The sums of distances behind a silhouette, for each kind of table and metric.

Each function gives three numbers for every row, in the order of `Clusters`: its weighted sum of
distances within its own cluster, the weight of the rows in that sum, and its least mean distance to
another cluster. Distances may be in any one unit.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import gen_batches

from untaught._base.progress import Progress
from untaught._kernels.validation import pairs, row_distances
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_zeros, thread_scratch
from untaught._runtime.threads import row_blocks, shards_for, threads_for
from untaught._tables.arrays import FLOAT64
from untaught._tables.errors import CellError
from untaught._tables.rows import MEMORY_FLOOR, Block
from untaught._tables.units import safe_units
from untaught.cluster.kmeans import sparse_rows
from untaught.cluster.kmeans.distances import distances_to, unit_rows
from untaught.cluster.kmeans.nearest import Matrix, cluster_means


class Metric(IntEnum):
    """Numbered as in the kernels."""

    EUCLIDEAN, SQEUCLIDEAN, MANHATTAN, COSINE, PRECOMPUTED = range(5)


class Clusters(NamedTuple):
    """The rows of the clusters that have weight, sorted by cluster from the largest down."""

    order: np.ndarray  # their positions in the table
    weights: np.ndarray
    bounds: np.ndarray  # between the clusters

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray) -> Self:
        sizes = np.bincount(codes) * (np.bincount(codes, weights) > 0)
        clusters = np.argsort(-sizes, kind="stable")
        ranks = np.argsort(clusters).astype(np.min_scalar_type(len(clusters)))
        order = np.argsort(ranks[codes], kind="stable")[: sizes.sum()]
        ends = sizes[clusters[: np.count_nonzero(sizes)]].cumsum()
        return cls(order, weights[order], np.concatenate([[0], ends]))

    def totals(self) -> np.ndarray:
        return np.add.reduceat(self.weights, self.bounds[:-1])


def distance_sums(
    rows: Block, metric: Metric, clusters: Clusters, progress: Progress
) -> np.ndarray:
    """The sums, by the quickest route. Under the cosine metric no row may be all zeros."""
    X, n_clusters = rows.values, len(clusters.bounds) - 1
    if metric == Metric.PRECOMPUTED:
        return _of_given(X, clusters, progress)
    if rows.missing is not None:
        return _of_known(X, metric, clusters, progress)
    if metric == Metric.COSINE:  # between unit rows, the squared distance is twice this one
        X, metric = unit_rows(X), Metric.SQEUCLIDEAN
    saving = X.shape[0] * (X.shape[0] - 8 * n_clusters) * (X.shape[1] + tuning.ROOT_COST)
    means_pay = saving > tuning.WORK_PER_THREAD and 64 * n_clusters * X.shape[1] <= MEMORY_FLOOR
    if metric == Metric.SQEUCLIDEAN and means_pay:
        return _by_means(X, clusters, progress)
    if not rows.sparse:
        return _of_dense(X, metric, clusters, progress)
    X = sparse_rows.without_empty_columns(X)
    if X.shape[0] * X.shape[1] <= min(4 * X.nnz, MEMORY_FLOOR / 32):
        return _of_dense(X.toarray(), metric, clusters, progress)
    return _of_sparse(X, metric, clusters, progress)


def _row_by_row(
    kernel: Callable[[slice, np.ndarray, np.ndarray], object],
    n_samples: int,
    row_work: float,
    scratch_size: int,
    progress: Progress,
) -> np.ndarray:
    """Call ``kernel(block, scratch, out)`` for each block of rows."""
    scratch = thread_scratch(threads_for(n_samples * row_work), scratch_size, FLOAT64)
    out = np.empty((n_samples, 3))
    for block in row_blocks(n_samples, row_work):
        kernel(block, scratch, out)
        progress.advance(block.stop - block.start)
    return out


def _of_given(X: np.ndarray, clusters: Clusters, progress: Progress) -> np.ndarray:
    order, weights, bounds = clusters
    ranks = np.full(len(X), -1)
    ranks[order] = np.arange(len(order))

    def kernel(block: slice, scratch: np.ndarray, out: np.ndarray) -> None:
        if not row_distances.sum_given(
            X[block], order, ranks[block], weights, bounds, scratch, out
        ):
            row, column = np.argwhere(~((X[block] >= 0) & (X[block] < np.inf)))[0]
            found = (
                f"Distances must be finite and not negative, but X has {X[block][row, column]} at "
            )
            raise CellError.at(found, (block.start + row, column), None)

    row_work = 2 * tuning.ROOT_COST * len(X)
    return _row_by_row(kernel, len(X), row_work, len(X), progress)[: len(order)]


def _of_known(X: np.ndarray, metric: Metric, clusters: Clusters, progress: Progress) -> np.ndarray:
    order, weights, bounds = clusters
    n_samples, n_features, width = len(order), X.shape[1], row_distances.TILE_ROWS
    scale = safe_units(np.nan_to_num(X))[1]
    tiles = aligned_zeros((-(-n_samples // width), n_features, width), FLOAT64)
    for lane in range(min(width, n_samples)):
        rows = X[order[lane::width]]
        np.multiply(rows, scale, out=tiles[: len(rows), :, lane], dtype=FLOAT64)

    def kernel(block: slice, scratch: np.ndarray, out: np.ndarray) -> None:
        row_distances.sum_known(
            metric, tiles, block.start, block.stop, weights, bounds, scratch, out
        )

    row_work = n_samples * 4 * (n_features + tuning.ROOT_COST)
    size = row_distances.BAND_ROWS * len(tiles) * width
    return _row_by_row(kernel, n_samples, row_work, size, progress)


def _of_sparse(X: csr_array, metric: Metric, clusters: Clusters, progress: Progress) -> np.ndarray:
    order, weights, bounds = clusters
    rows, n_samples = X[order].astype(FLOAT64, copy=False), len(order)
    entries = sparse_rows.both_ways(rows, metric == Metric.MANHATTAN)
    counts = np.bincount(rows.indices)

    def kernel(block: slice, scratch: np.ndarray, out: np.ndarray) -> None:
        ends = block.start, block.stop
        row_distances.sum_sparse(metric, *entries, *ends, weights, bounds, scratch, out)

    row_work = 2 * tuning.ROOT_COST * (n_samples + np.square(counts, dtype=float).sum() / n_samples)
    return _row_by_row(kernel, n_samples, row_work, n_samples + 8, progress)


def _by_means(X: Matrix, clusters: Clusters, progress: Progress) -> np.ndarray:
    """The mean squared distance to a cluster is that to its mean, plus its variance."""
    (order, weights, bounds), totals, (n_samples, n_features) = clusters, clusters.totals(), X.shape
    labels, all_weights, n_clusters = np.zeros(n_samples, np.intp), np.zeros(n_samples), len(totals)
    labels[order], all_weights[order] = np.arange(n_clusters).repeat(np.diff(bounds)), weights
    means = cluster_means(X, labels, n_clusters, all_weights)[0]
    is_dense, scale = isinstance(X, np.ndarray), safe_units(means)[1]
    measure = (
        partial(distances_to, centers=means)
        if is_dense
        else sparse_rows.SparseCenters(means).distances
    )
    size = 4 * tuning.HELD_CELLS // (n_clusters + is_dense * n_features) + 1

    def squares(block: slice) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """The squared distances to the means, and the places of the rows' own clusters."""
        distances = measure(X[block].astype(FLOAT64, copy=False))
        distances *= scale
        return np.square(distances, out=distances), (np.arange(len(distances)), labels[block])

    own, nearest = np.empty((2, n_samples))
    blocks = list(gen_batches(n_samples, size))
    for block in blocks:
        found, places = squares(block)
        own[block] = found[places]
    variances = np.bincount(labels[order], weights * own[order]) / totals
    for block in blocks:
        found, places = squares(block) if len(blocks) > 1 else (found, places)
        found += variances
        found[places] = np.inf
        nearest[block] = found.min(axis=1)
        progress.advance(len(found))
    own_totals = totals[labels]
    return np.column_stack([own_totals * (own + variances[labels]), own_totals, nearest])[order]


def _of_dense(X: np.ndarray, metric: Metric, clusters: Clusters, progress: Progress) -> np.ndarray:
    """Each pair with a row of a large cluster is measured once, and counts for both its rows."""
    (order, weights, bounds), totals = clusters, clusters.totals()
    X = X[order]
    dtype, scale = safe_units(X)
    X, (n_samples, n_features) = X.astype(dtype, copy=False), X.shape
    X *= scale
    own, nearest = np.zeros(n_samples), np.full(n_samples, np.inf)
    row_weights, mirrors = weights.astype(dtype), np.empty((0, n_samples))

    def sweep(cluster: int, end: int, mirror: np.ndarray | None) -> None:
        """Measure the rows from the start of a cluster to `end`, against it and all later ones."""
        nonlocal mirrors
        first = int(bounds[cluster])
        row_work = (n_samples - first) * (n_features + tuning.ROOT_COST)
        for block in row_blocks(end - first, row_work):
            count = block.stop - block.start
            n_shards = shards_for(2 * count, row_work / 2, 8 * n_samples)  # of 32 rows or more
            n_threads = min(n_shards, threads_for(count * row_work))
            scratch = thread_scratch(n_threads, pairs.scratch_size(n_features), X.dtype)
            if mirror is not None and len(mirrors) < n_shards:
                mirrors = np.zeros((n_shards, n_samples))
            pairs.sweep(
                X, row_weights, bounds[cluster:], totals[cluster:], first + block.start,
                first + block.stop, metric, scratch, own, nearest, mirrors, mirror, n_shards,
            )  # fmt: skip
            progress.advance(count)

    sizes = bounds[1:] - bounds[:-1]
    least = tuning.MIRRORED_ROWS // (2 if n_features >= tuning.MIRRORED_COLUMNS else 1)
    n_large = int(np.count_nonzero(sizes >= least))
    for cluster in range(n_large):
        end, mirror = int(bounds[cluster + 1]), np.zeros(n_samples)
        sweep(cluster, end, mirror)
        own[:end] += mirror[:end]
        np.minimum(nearest[end:], mirror[end:] / totals[cluster], out=nearest[end:])
    sweep(n_large, n_samples, None)
    return np.array([own, totals.repeat(sizes), nearest]).T
