"""Mini-batch k-means (Sculley 2010): each centre is the running mean of the rows that it won.

Alone, that would leave the centres wherever the first rows of a sorted or drifting stream put
them. So each cluster's rows are summed in two parts, which lie as far apart as the batches allow.
When a batch is served much worse than the earlier rows, or parts have drifted apart, the batch is
clustered together with the parts, which stand in for the earlier rows.

A few rows among many centres change few of them, and their step then touches no others.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from untaught._base.progress import Progress
from untaught._base.randomness import RandomState, as_generator
from untaught._kernels.kmeans import parts as kernel
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._seeding import representative
from untaught.cluster.kmeans.nearest import (
    PackedCenters,
    nearest_centers,
    open_block,
    refuse_non_finite,
)
from untaught.cluster.kmeans.passes import Sums, sums_about
from untaught.storage.fields import Array, Converted, Tuple
from untaught.storage.schema import D

SURPRISE = 3  # a batch's mean squared distance, over that of the earlier rows
ENOUGH_ROWS = 30  # chance alone can make fewer surprising, or set two parts as far apart
FEW_ROWS = 8  # centres with so few rows each serve new rows much worse than their own
APART = 0.15  # parts have drifted if their gap adds this share to their own inertia
LEAST_DRIFT = 0.01  # they are clustered again once such gaps add this share to the whole inertia,
GROWTH = 1.5  # and whenever the gaps have grown by this factor
LEAST_SWAPS = 40  # with many clusters, later batches do the rest
MANY_CELLS, CLUSTERS_PER_ROW = 2**14, 4  # such centres are many for a batch


class Groups(NamedTuple):
    """Groups of rows: their weights and middles, and their squared distances from those."""

    weights: np.ndarray
    middles: np.ndarray  # the means of parts, or the centres of clusters
    inertias: np.ndarray  # by group
    column_inertias: np.ndarray  # the same total, by column


class Parts(NamedTuple):
    """What a stream leaves behind: cluster c of k has the groups c and k + c. It never changes."""

    groups: Groups
    newer: dict[int, np.ndarray]  # means that supersede the groups', so that a step copies only few

    def copy(self) -> Groups:
        groups = Groups._make(map(np.array, self.groups))
        for index, mean in self.newer.items():
            groups.middles[index] = mean
        return groups

    def take(self, which: np.ndarray) -> Groups:
        weights, means, inertias, columns = self.groups
        means = np.array([self.newer.get(index, means[index]) for index in which.tolist()])
        return Groups(weights[which], means, inertias[which], columns.copy())

    def replaced(self, which: np.ndarray, some: Groups) -> Self:
        newer = self.newer | dict(zip(which.tolist(), map(np.array, some.middles), strict=True))
        weights, means, inertias, _ = self.groups
        weights, inertias = _put(weights, which, some.weights), _put(inertias, which, some.inertias)
        return type(self)(Groups(weights, means, inertias, some.column_inertias), newer)


def _put(numbers: np.ndarray, which: np.ndarray, new: np.ndarray) -> np.ndarray:
    numbers = numbers.astype(FLOAT64)
    numbers[which] = new
    return numbers


_PER_PART = Array("f8", lambda known: 2 * known["k"]).where(
    lambda array, _: array.min() >= 0, "must not be negative."
)
SAVED_PARTS = Converted(
    Tuple(_PER_PART, Array("f8", lambda known: 2 * known["k"], D), _PER_PART, Array("f8", D)),
    Parts.copy,
    lambda arrays, _: Parts(Groups(*arrays), {}),
)


class Outcome(NamedTuple):
    parts: Groups
    clusters: Groups
    gaps: np.ndarray  # what the gap between a cluster's parts adds to their inertia


def parts_of(clusters: Groups, spherical: bool) -> Parts:
    """The two parts of clusters that have been fitted at once: all their rows, and none."""
    weights, means, inertias, columns = clusters
    if spherical:  # the mean of unit rows is shorter than their centre
        shortfalls = inertias / np.where(weights > 0, 2 * weights, np.inf)
        excess = weights * shortfalls**2
        inertias, columns = inertias - excess, columns - np.einsum("i,ij->j", excess, means**2)
        means = means * (1 - shortfalls[:, None])
    halves = (np.concatenate([x, np.zeros(x.shape)]) for x in (weights, means, inertias.clip(0)))
    return Parts(Groups._make([*halves, columns.clip(0)]), {})


class Absorbed(NamedTuple):
    parts: Parts
    clusters: Groups
    labels: np.ndarray | None = None  # of the rows, if the step found them
    packed: PackedCenters | None = None  # the clusters' centres


def absorb(
    parts: Parts, clusters: Groups, rows: Rows, search: Search, random_state: RandomState
) -> Absorbed:
    """Take in finite rows that each have a value and a positive weight."""
    centers = np.ascontiguousarray(clusters.middles, FLOAT64)
    new, misfit, state = _step(parts.copy(), centers, rows, search)
    if search.refine is not False and _needs_regrouping(
        clusters, rows, misfit, new, lambda: _outcome(parts.copy(), centers, False, False)
    ):
        search, old = replace(search, init=centers, least_swaps=LEAST_SWAPS), parts.copy()
        centers = _regrouped(old, rows, search, as_generator(random_state))
        new, _, state = _step(_reassigned(old, centers), centers, rows, search)
    labels = state and state.labels(rows.gathered().values, new.clusters.middles)
    return Absorbed(Parts(new.parts, {}), new.clusters, labels)


def is_small_batch(rows: Rows, centers: np.ndarray) -> bool:
    return centers.size >= MANY_CELLS and CLUSTERS_PER_ROW * rows.n_samples <= len(centers)


def absorb_small(
    parts: Parts, clusters: Groups, packed: PackedCenters, block: Block, search: Search
) -> Absorbed | None:
    """`absorb`, on only the clusters that win rows. Returns None if they call for regrouping."""
    winners = np.unique(packed.nearest(block.values, blank_label=int)).astype(np.intp)
    which = np.concatenate([winners, len(packed.centers) + winners])
    centers, some = packed.centers[winners].astype(FLOAT64), parts.take(which)
    old = _outcome(some, centers, search.spherical, block.dtype == FLOAT32)
    new, misfit, _ = _step(Groups._make(map(np.array, some)), centers, block, search)
    if search.refine is not False and _needs_regrouping(clusters, block, misfit, new, lambda: old):
        return None
    packed = packed.moved(winners, new.clusters.middles)
    change = new.clusters.column_inertias - old.clusters.column_inertias
    clusters = Groups(
        _put(clusters.weights, winners, new.clusters.weights),
        packed.centers.copy(),
        _put(clusters.inertias, winners, new.clusters.inertias),
        np.maximum(clusters.column_inertias + change, 0),
    )
    labels = packed.nearest(block.values, blank_label=int)
    return Absorbed(parts.replaced(which, new.parts), clusters, labels, packed)


def _step(
    parts: Groups, centers: np.ndarray, rows: Rows, search: Search
) -> tuple[Outcome, float, Any]:
    """Add the rows to the parts, in place.

    Also gives their inertia about the old centres, and their `RowBlock` if they have one.
    """
    if (block := rows.resident) is None or block.sparse or block.missing is not None:
        state, sums, scale = None, _as_if_complete(sums_about(rows, centers)), 1.0
    else:
        state = open_block(block.values, centers, False, tuning.KMEANS_BATCH_BOUND_BYTES)
        tallies, offsets, squares, _ = state.step(block.values, block.weights, centers, True)
        sums, scale = (tallies[:, 0], offsets, squares), state.scale
    misfit = kernel.Parts(*parts).add_sums(centers, *sums, scale)
    if not misfit < np.inf:
        refuse_non_finite(centers.astype(rows.dtype))
    return _outcome(parts, centers, search.spherical, rows.dtype == FLOAT32), misfit, state


def _as_if_complete(sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sums of rows whose gaps hold the means of the known cells in their cluster and batch."""
    if sums.known.shape[1] == 1:
        return sums.weights, sums.offsets, sums.squares
    means, unknown = sums.mean_offsets(), sums.weights[:, None] - sums.known
    return sums.weights, sums.offsets + unknown * means, sums.squares + unknown * means**2


def _outcome(parts: Groups, old: np.ndarray, spherical: bool, rounds: bool) -> Outcome:
    *clusters, gaps = kernel.Parts(*parts).find_centers(old, spherical, rounds)
    return Outcome(parts, Groups._make(clusters), gaps)


def _needs_regrouping(
    earlier: Groups, rows: Rows, misfit: float, new: Outcome, old: Callable[[], Outcome]
) -> bool:
    """Whether the rows are served far worse than earlier ones, or the drift has grown by GROWTH."""
    seen, inertia = float(np.add.reduce(earlier.weights)), float(np.add.reduce(earlier.inertias))
    if not seen:
        return False
    weight = rows.total_weight
    rows_each = seen / len(earlier.weights) / (weight / rows.n_samples)
    per_row = inertia / seen * (1 + FEW_ROWS / rows_each)  # what a new row can expect
    if min(rows.n_samples / ENOUGH_ROWS, 1) * misfit / weight > SURPRISE * per_row:
        return True
    least = LEAST_DRIFT * inertia
    if not per_row or (drift := _drift(new, per_row)) <= least:
        return False
    before = _drift(old(), per_row)
    return before <= least or _level(drift / per_row) > _level(before / per_row)


def _drift(outcome: Outcome, per_row: float) -> float:
    """What the gaps between drifted parts add to their inertia."""
    inertias, gaps = outcome.parts.inertias, outcome.gaps
    if gaps[gaps.argmax()] <= ENOUGH_ROWS * per_row:
        return 0
    within = inertias[: len(gaps)] + inertias[len(gaps) :]
    return gaps[gaps > np.maximum(APART * within, ENOUGH_ROWS * per_row)].sum()


def _level(value: float) -> int:
    return math.floor(math.log(value, GROWTH))


def _reassigned(parts: Groups, centers: np.ndarray) -> Groups:
    """The same rows, once each part has joined its nearest centre."""
    new = Groups._make([*map(np.zeros_like, parts[:3]), parts.column_inertias.copy()])
    squares = np.empty(len(parts.weights))
    labels = nearest_centers(parts.middles, centers, squares)
    order = np.argsort(squares)  # so that outlying parts are the last to be merged
    kernel.Parts(*new).add_groups(*(x[order] for x in (labels, *parts[:3])))
    return new


def _regrouped(parts: Groups, rows: Rows, search: Search, rng: np.random.Generator) -> np.ndarray:
    earlier = Block(parts.middles, parts.weights).present()
    sample = representative(rows, search.init, rng)
    weights = [part.row_weights() for part in (earlier, sample)]
    if sample.sparse:
        from scipy.sparse import csr_array, vstack

        values = vstack([csr_array(earlier.values), sample.values], "csr", FLOAT64)
    else:
        values = np.vstack([earlier.values, sample.values], dtype=FLOAT64)
    both = Block(values, np.concatenate(weights)).with_missing(rows.missing)
    if both.n_samples < search.n_clusters:
        return search.init
    return search.run(both, rng, Progress(False, "KMeans")).centers
