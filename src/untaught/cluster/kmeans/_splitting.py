"""A search for well separated groups that a start has missed, by splitting and merging clusters.

Where one centre serves two groups, splitting its cluster gains much. Where two centres share a
group, merging them costs little. Each round cuts every cluster in two, and pairs the best splits
with the cheapest merges, so its cost is that of a few passes, however many centres it moves.
"""

import numpy as np

from untaught._runtime import tuning
from untaught._tables.rows import Block
from untaught.cluster.kmeans.distances import distances_to
from untaught.cluster.kmeans.passes import as_centers, labels_and_squares, passes_over, sums_about

SAMPLE_ROWS_PER_CLUSTER = 40  # a group that the sample lacks loses its centre
MOST_ROUNDS = 8
NUDGE = 0.05  # two points this share of the way to a row, on either side, cut a centre's cluster
# A move must gain this share of an average cluster's inertia, or this share of the whole.
LEAST_CLUSTER_SHARE, LEAST_SHARE = 0.25, 0.002
# Beyond a few columns, noise makes up most of the inertia and hides a small group from a random
# cut. If the centres are few enough, each cut then gets more steps, and the least gain is a share
# of only so many columns' inertia.
CLOSE_COLUMNS, CLOSE_STEPS, CLOSE_WORK = 8, 3, 2**15
# It compares all pairs of centres, and holds about twenty float64 copies of them.
MOST_CLUSTERS, MOST_CELLS = 2048, 2**21


def can_split(n_clusters: int, n_features: int) -> bool:
    return 3 <= n_clusters <= MOST_CLUSTERS and n_clusters * n_features <= MOST_CELLS


def looks_closely(n_clusters: int, n_features: int) -> bool:
    return n_features >= CLOSE_COLUMNS and n_clusters * (n_features + 128) <= CLOSE_WORK


def split_and_merge(sample: Block, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return float64 centres that serve these rows better than the start does."""
    k, n_features = start.shape
    is_close = looks_closely(k, n_features)
    least_share = min(LEAST_CLUSTER_SHARE / k, LEAST_SHARE)
    least_share *= CLOSE_COLUMNS / n_features if is_close else 1
    centers = start + sums_about(sample, start).mean_offsets()
    spare_bytes = tuning.KMEANS_BATCH_BOUND_BYTES if is_close else -1
    sums_for = passes_over(
        sample, np.tile(centers, (2, 1)), sample.missing is not None, spare_bytes
    )
    for _ in range(MOST_ROUNDS):
        members, inertia = _drawn_members(sample, centers, rng)
        nudges = NUDGE * (members - centers)
        points = np.concatenate([centers + nudges, centers - nudges])
        for _ in range(CLOSE_STEPS if is_close else 1):
            sums = sums_for(points)
            points += sums.mean_offsets()
        halves, shares = np.split(points, 2), np.split(sums.weights, 2)
        weights, apart = shares[0] + shares[1], halves[1] - halves[0]
        gains = _joint_weight(*shares) * np.einsum("ij,ij->i", apart, apart)
        centers = halves[0] + apart * (shares[1] / np.where(weights > 0, weights, 1))[:, None]
        if not np.isfinite(gains).all():
            return start
        gains -= inertia * least_share
        moves = _best_moves(centers.astype(sample.dtype), weights, gains)
        for split, kept, freed in moves:
            share = weights[freed] / (weights[kept] + weights[freed] or 1)
            centers[kept] += share * (centers[freed] - centers[kept])
            centers[split], centers[freed] = halves[0][split], halves[1][split]
        if not moves or (not is_close and gains[moves[0][0]] < inertia / k):
            break
    return centers


def _joint_weight(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Merging two groups of these weights costs this many times their means' squared distance."""
    return a * (b / np.maximum(a + b, np.finfo(a.dtype).tiny))


def _drawn_members(
    sample: Block, centers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A row of each cluster, drawn by w d², and the sum of w d² over all the rows."""
    labels, squares = labels_and_squares(sample, centers)
    squares = sample.weigh(squares)
    keys, most = squares / rng.exponential(size=len(labels)), np.zeros(len(centers))
    np.maximum.at(most, labels, keys)
    winners, members = np.flatnonzero((keys == most[labels]) & (keys > 0)), centers.copy()
    own = labels[winners]
    members[own] = as_centers(sample.values[winners], centers[own])
    return members, squares.sum()


def _best_moves(
    centers: np.ndarray, weights: np.ndarray, gains: np.ndarray
) -> list[tuple[int, int, int]]:
    """Triples of a cluster to split and two to merge, which gain on balance and do not overlap."""
    distances = distances_to(centers, centers)
    np.fill_diagonal(distances, np.inf)
    partners = distances.argmin(axis=1)
    costs = _joint_weight(weights, weights[partners]) * distances.min(axis=1).astype(float) ** 2
    merges, moves, used = np.argsort(costs, kind="stable").tolist(), [], set()
    for split in np.argsort(-gains, kind="stable").tolist():
        if split in used:
            continue
        used.add(split)
        while merges and not used.isdisjoint((merges[0], partners[merges[0]])):
            del merges[0]
        if not merges or gains[split] <= costs[merges[0]]:
            break
        moves.append((split, int(partners[merges[0]]), merges[0]))
        used.update(moves[-1])
    return moves
