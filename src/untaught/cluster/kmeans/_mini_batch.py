"""Mini-batch k-means (Sculley 2010): each centre is the running mean of the rows that it won.

Alone, that would leave the centres wherever the first rows of a sorted or drifting stream put
them. So each cluster's rows are summed in two parts, which lie as far apart as the batches allow.
When a batch is served much worse than the earlier rows, or parts have drifted apart, the batch is
clustered together with the parts, which stand in for the earlier rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from untaught._base.progress import Progress
from untaught._base.randomness import RandomState, as_generator
from untaught._kernels.kmeans import parts as kernel
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans._lloyd import Search
from untaught.cluster.kmeans._seeding import representative
from untaught.cluster.kmeans.nearest import nearest_centers, open_block, refuse_non_finite
from untaught.cluster.kmeans.passes import Sums, sums_about
from untaught.storage.fields import Array, Tuple
from untaught.storage.schema import D

SURPRISE = 3  # a batch's mean squared distance, over that of the earlier rows
ENOUGH_ROWS = 30  # chance alone can make fewer surprising, or set two parts as far apart
FEW_ROWS = 8  # centres with so few rows each serve new rows much worse than their own
APART = 0.15  # parts have drifted if their gap adds this share to their own inertia
LEAST_DRIFT = 0.01  # they are clustered again once such gaps add this share to the whole inertia,
GROWTH = 1.5  # and whenever the gaps have grown by this factor
LEAST_SWAPS = 40  # with many clusters, later batches do the rest


class Groups(NamedTuple):
    """Groups of rows: their weights and middles, and their squared distances from those."""

    weights: np.ndarray
    middles: np.ndarray  # the means of parts, or the centres of clusters
    inertias: np.ndarray  # by group
    column_inertias: np.ndarray  # the same total, by column


_PER_PART = Array("f8", lambda known: 2 * known["k"]).where(
    lambda array, _: array.min() >= 0, "must not be negative."
)
PARTS = Tuple(_PER_PART, Array("f8", lambda known: 2 * known["k"], D), _PER_PART, Array("f8", D))


class Outcome(NamedTuple):
    parts: Groups  # cluster c has parts c and k + c
    clusters: Groups
    gaps: np.ndarray  # what the gap between a cluster's parts adds to their inertia


def parts_of(clusters: Groups, spherical: bool) -> Groups:
    """The two parts of clusters that have been fitted at once: all their rows, and none."""
    weights, means, inertias, columns = clusters
    if spherical:  # the mean of unit rows is shorter than their centre
        shortfalls = inertias / np.where(weights > 0, 2 * weights, np.inf)
        excess = weights * shortfalls**2
        inertias, columns = inertias - excess, columns - np.einsum("i,ij->j", excess, means**2)
        means = means * (1 - shortfalls[:, None])
    halves = (np.concatenate([x, np.zeros(x.shape)]) for x in (weights, means, inertias.clip(0)))
    return Groups._make([*halves, columns.clip(0)])


def absorb(
    parts: Groups, clusters: Groups, rows: Rows, search: Search, random_state: RandomState
) -> tuple[Groups, Groups, np.ndarray | None]:
    """Take in finite rows of positive weight.

    Returns the new parts, their clusters, and the rows' labels if the rows are in memory.
    """
    centers = clusters.middles
    new, misfit, state = _step(Groups._make(map(np.array, parts)), centers, rows, search)
    may_regroup = search.refine is not False and clusters.weights.any()
    if may_regroup and (_surprises(clusters, rows, misfit) or _drifts(parts, centers, new)):
        search = replace(search, init=centers, least_swaps=LEAST_SWAPS)
        centers = _regrouped(parts, rows, search, as_generator(random_state))
        new, _, state = _step(_reassigned(parts, centers), centers, rows, search)
    labels = state and state.labels(rows.gathered().values, new.clusters.middles)
    return new.parts, new.clusters, labels


def _step(
    parts: Groups, centers: np.ndarray, rows: Rows, search: Search
) -> tuple[Outcome, float, Any]:
    """Add the rows to the parts, in place.

    Also gives their inertia about the old centres, and their `RowBlock` if they are in memory.
    """
    if (block := rows.resident) is None:
        state, sums, scale = None, sums_about(rows, centers), 1
    else:
        state = open_block(block.values, centers, tuning.KMEANS_BATCH_BOUND_BYTES)
        tallies, offsets, squares = state.step(block.values, block.weights, centers, True)
        sums, scale = Sums(tallies[:, 0], offsets, squares), state.scale
    misfit = kernel.Parts(*parts).add_sums(centers, *sums, scale)
    if not misfit < np.inf:
        refuse_non_finite(centers.astype(rows.dtype))
    return _outcome(parts, centers, search.spherical, rows.dtype == FLOAT32), misfit, state


def _outcome(parts: Groups, old: np.ndarray, spherical: bool, rounds: bool) -> Outcome:
    centers, inertias, columns, gaps = kernel.Parts(*parts).find_centers(old, spherical, rounds)
    weights = parts.weights[: len(old)] + parts.weights[len(old) :]
    return Outcome(parts, Groups(weights, centers, inertias, columns), gaps)


def _surprises(clusters: Groups, rows: Rows, misfit: float) -> bool:
    total, weight = clusters.weights.sum(), rows.total_weight
    rows_each = total / len(clusters.weights) / (weight / rows.n_samples)
    expected = clusters.inertias.sum() / total * (1 + FEW_ROWS / rows_each)
    return min(rows.n_samples / ENOUGH_ROWS, 1) * misfit / weight > SURPRISE * expected


def _drifts(old: Groups, centers: np.ndarray, new: Outcome) -> bool:
    """Whether the gaps between drifted parts have grown to the next power of GROWTH."""
    level = _drift_level(new)
    return level > -np.inf and level > _drift_level(_outcome(old, centers, False, False))


def _drift_level(outcome: Outcome) -> float:
    """The rounded logarithm of the gaps between drifted parts, in rows' worth of inertia."""
    (weights, _, inertias, _), _, gaps = outcome
    within, total = inertias[: len(gaps)] + inertias[len(gaps) :], inertias.sum()
    per_row = total / weights.sum()
    drift = gaps[gaps > np.maximum(APART * within, ENOUGH_ROWS * per_row)].sum()
    if drift <= LEAST_DRIFT * total or not per_row:
        return -np.inf
    return np.log(drift / per_row) // np.log(GROWTH)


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
    both = Block(np.vstack([earlier.values, sample.values], dtype=FLOAT64), np.concatenate(weights))
    if both.n_samples < search.n_clusters:
        return search.init
    return search.run(both, rng, Progress(False, "KMeans")).centers
