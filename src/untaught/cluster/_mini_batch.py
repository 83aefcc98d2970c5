"""Mini-batch k-means (Sculley 2010): each centre is the running mean of the rows that it won.

Alone, that would leave the centres wherever the first rows of a sorted or drifting stream put
them. So each cluster's rows are summed in two parts, which lie as far apart as the batches allow.
When a batch is served much worse than the earlier rows, or parts have drifted apart, the batch is
clustered together with the parts, which stand in for the earlier rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from untaught._core.progress import Progress
from untaught._core.randomness import RandomState, as_generator
from untaught._core.rows import Rows
from untaught.backend._arrays import FLOAT64
from untaught.backend._kmeans import nearest_centers, refuse_non_finite, update_centers
from untaught.cluster._lloyd import Search
from untaught.cluster._seeding import representative
from untaught.cluster._streamed_lloyd import sums_about

SURPRISE = 3  # a batch's mean squared distance, over that of the earlier rows
ENOUGH_ROWS = 30  # chance alone can make fewer surprising, or set two parts as far apart
APART = 0.15  # parts have drifted if their gap adds this share to their own inertia
GROWTH = 1.5  # and are clustered again whenever such gaps have grown by this factor
LEAST_SWAPS = 40  # with many clusters, later batches do the rest


class Groups(NamedTuple):
    """Groups of rows: their weights and means, and their squared distances from those means."""

    weights: np.ndarray
    means: np.ndarray
    inertias: np.ndarray  # by group
    column_inertias: np.ndarray  # the same total, by column

    def about(self, points: np.ndarray, sign: int = 1) -> "Groups":
        """Measured from other points. A `sign` of -1 goes back from such points to the means."""
        gaps = self.means - points
        gaps *= gaps
        inertias = self.inertias + sign * self.weights * gaps.sum(axis=1)
        columns = self.column_inertias + sign * np.einsum("i,ij->j", self.weights, gaps)
        return Groups(self.weights, points, inertias.clip(min=0), columns.clip(min=0))

    def joined(self, more: "Groups") -> "Groups":
        weights, means, inertias = map(np.concatenate, zip(self[:3], more[:3], strict=True))
        return Groups(weights, means, inertias, self.column_inertias + more.column_inertias)


def parts_of(clusters: Groups, spherical: bool) -> Groups:
    """The two parts of clusters that have been fitted at once: all their rows, and none."""
    if spherical:  # the mean of unit rows is shorter than their centre
        lengths = 1 - _share(clusters.inertias, 2 * clusters.weights)
        clusters = clusters.about(clusters.means * lengths[:, None], -1)
    return clusters.joined(Groups(*map(np.zeros_like, clusters)))


def absorb(
    parts: Groups, centers: np.ndarray, rows: Rows, search: Search, random_state: RandomState
) -> tuple[Groups, Groups]:
    """Take in finite rows of positive weight. Returns the new parts, and their clusters.

    Cluster c has parts c and k + c. The clusters are measured from their centres.
    """
    k, (batch, misfit) = len(centers), _assigned(rows, centers)
    new_parts, clusters = _divided(parts.joined(batch), np.arange(3 * k) % k, k)
    if search.refine is not False and _is_upset(parts, new_parts, misfit, rows.n_samples):
        search = replace(search, init=centers, least_swaps=LEAST_SWAPS)
        centers = _regrouped(parts, rows, search, as_generator(random_state))
        labels = np.concatenate([nearest_centers(parts.means, centers), np.arange(k)])
        new_parts, clusters = _divided(parts.joined(_assigned(rows, centers)[0]), labels, k)
    # A centre stays if it has no rows, or if their directions cancel.
    lengths = np.linalg.norm(clusters.means, axis=1) if search.spherical else np.ones(k)
    moves = (clusters.weights > 0) & (lengths > 0)
    centers = np.divide(clusters.means, lengths[:, None], out=centers.copy(), where=moves[:, None])
    return new_parts, clusters.about(centers.astype(rows.dtype))


def _share(amounts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return amounts / np.where(wholes > 0, wholes, np.inf)


def _assigned(rows: Rows, centers: np.ndarray) -> tuple[Groups, float]:
    """The rows that each centre wins, and their mean squared distance."""
    weights, offsets, squares = sums_about(rows, centers)
    if not (misfit := squares.sum() / weights.sum()) < np.inf:
        refuse_non_finite(centers.astype(rows.dtype))
    steps = _share(offsets, weights[:, None])
    squares = (squares - offsets * steps).clip(min=0)
    return Groups(weights, centers + steps, squares.sum(axis=1), squares.sum(axis=0)), misfit


def _pooled(groups: Groups, labels: np.ndarray, count: int) -> tuple[Groups, np.ndarray]:
    """The groups of each label as one, and what that adds to each group's inertia."""
    means, weights = update_centers(groups.means, labels, count, groups.weights)
    moved = groups.about(means[labels])
    inertias = np.bincount(labels, moved.inertias, count)
    return Groups(weights, means, inertias, moved.column_inertias), moved.inertias - groups.inertias


def _divided(groups: Groups, labels: np.ndarray, k: int) -> tuple[Groups, Groups]:
    """Parts and clusters. A cluster's second part is the group that it would gain most to lose."""
    clusters, added = _pooled(groups, labels, k)
    wholes = clusters.weights[labels]
    order = np.lexsort((added * _share(wholes, wholes - groups.weights), labels))
    second = order[np.diff(labels[order], append=k) > 0]
    labels = labels.copy()
    labels[second] += k
    return _pooled(groups, labels, 2 * k)[0], clusters


def _is_upset(old: Groups, new: Groups, misfit: float, n_samples: int) -> bool:
    """Whether the batch is a surprise, or the drift has passed one more of its marks."""
    if not (total := old.weights.sum()):
        return False
    (inertia, drift), new_drift = _spread(old), _spread(new)[1]
    if min(n_samples / ENOUGH_ROWS, 1) * misfit > SURPRISE * inertia / total:
        return True
    return new_drift > drift and (not drift or _mark(new_drift) > _mark(drift))


def _spread(parts: Groups) -> tuple[float, float]:
    """The clusters' inertia, and the gaps between parts that have drifted, in rows' worth of it."""
    (first, second), (here, there) = parts.weights.reshape(2, -1), np.split(parts.means, 2)
    apart = here - there
    gaps = first * _share(second, first + second) * np.einsum("ij,ij->i", apart, apart)
    within = parts.inertias.reshape(2, -1).sum(axis=0)
    per_row = within.sum() / parts.weights.sum()
    drifted = gaps > np.maximum(APART * within, ENOUGH_ROWS * per_row)
    return within.sum() + gaps.sum(), gaps[drifted].sum() / per_row if per_row else 0


def _mark(drift: float) -> float:
    return np.log(drift) // np.log(GROWTH)


def _regrouped(parts: Groups, rows: Rows, search: Search, rng: np.random.Generator) -> np.ndarray:
    earlier = Rows(parts.means, parts.weights).present()
    sample = representative(rows, search.init, rng)
    weights = [part.row_weights() for part in (earlier, sample)]
    both = Rows(np.vstack([earlier.values, sample.values], dtype=FLOAT64), np.concatenate(weights))
    if both.n_samples < search.n_clusters:
        return search.init
    return search.run(both, rng, Progress(False, "KMeans")).centers
