"""The steps of k-means for sparse rows, in time and memory that follow the stored entries.

Rows are a CSR array of finite floats, with sorted columns and no repeats. Centres are dense.
"""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from scipy.sparse import csr_array

from untaught._checks.memory import check_memory
from untaught._kernels.centers import sparse_nearest, sparse_sums
from untaught._kernels.validation import row_distances
from untaught._runtime import tuning
from untaught._runtime.scratch import thread_scratch
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import new_result
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import team_for

LEAST_SEED_GAIN = 1e-5  # of one trial over another, so that rounding does not decide a tie

Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]
BothWays = tuple[*Compressed, *Compressed, np.ndarray]


def _compressed(ends: np.ndarray, places: np.ndarray, values: np.ndarray) -> Compressed:
    """A CSR matrix as the kernels take it. They need the address of a first entry."""
    if not len(values):
        return ends, np.zeros(1, places.dtype), np.zeros(1, values.dtype)
    return ends, places, values


def entries_of(values: csr_array) -> Compressed:
    return _compressed(values.indptr, values.indices, values.data)


def _members(labels: np.ndarray, rows: np.ndarray, weights: np.ndarray, k: int) -> Compressed:
    """These rows and their weights, sorted by label."""
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    bounds = np.concatenate([[0], np.bincount(labels, minlength=k).cumsum()])
    return _compressed(bounds, rows[order], weights[order])


def _or_ones(weights: np.ndarray | None, n_samples: int) -> np.ndarray:
    return np.ones(n_samples) if weights is None else weights


def _row_work(values: csr_array, n_clusters: int) -> float:
    return (values.nnz / values.shape[0] + 4) * tuning.ENTRY_COST * (n_clusters + 32)


def step_team(values: csr_array, n_clusters: int) -> int:
    """One number of threads for all the kernels of a step."""
    n_samples, n_features = values.shape
    packing = tuning.PACKING_COST * n_clusters * n_features
    return team_for(n_samples * _row_work(values, n_clusters) + packing)


def row_squares(array: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j", array, array)


def _refuse_overflow(values: csr_array) -> NoReturn:
    raise ValueError(f"The distances in X overflow {values.dtype}: rescale the data.")


class SparseCenters:
    """Centres, packed for sparse rows. Any number of threads may use them at once."""

    def __init__(self, centers: np.ndarray, n_threads: int | None = None) -> None:
        self.n_clusters, n_features = centers.shape
        check_memory(20 * centers.size, f"{self.n_clusters} centres of {n_features} columns")
        self._panel = sparse_nearest.Panel(self.n_clusters, n_features, safe_units(centers)[1])
        self.place(centers, n_threads or team_for(tuning.PACKING_COST * centers.size))

    def place(self, centers: np.ndarray, n_threads: int) -> None:
        """Put centres of the same shape and about the same size in place of these."""
        ones, centers = np.ones(self.n_clusters), np.ascontiguousarray(centers, FLOAT64)
        with np.errstate(over="ignore"):
            self._panel.move(centers, ones, 0 * ones, False, n_threads)

    def step(
        self, sums: "RunningSums", stride: float, spherical: bool, rounds: bool, n_threads: int
    ) -> np.ndarray | None:
        """Move each centre by `stride` times its way to its rows' mean, or the mean's direction.

        Returns the squared movements, or None if a cluster has no such place.
        """
        divisors = np.sqrt(row_squares(sums.values)) if spherical else sums.totals
        if not divisors.all():
            return None
        kept, leaves_sphere = np.full(self.n_clusters, 1.0 - stride), spherical and stride != 1
        movements, squares = self._panel.move(
            sums.values, stride / divisors, kept, rounds and not leaves_sphere, n_threads
        )
        if not leaves_sphere:
            return movements
        lengths = np.sqrt(squares)
        self._panel.move(sums.values, 0 * kept, 1 / lengths, rounds, n_threads)
        return (movements - (lengths - 1) ** 2) / lengths

    def as_array(self, n_threads: int) -> np.ndarray:
        return self._panel.as_array(n_threads)

    def nearest(
        self, values: csr_array, squares: np.ndarray | None = None, n_threads: int | None = None
    ) -> np.ndarray:
        """Return each row's nearest centre, and fill in its float64 `squares` if any."""
        (ends, columns, entries), labels = entries_of(values), np.empty(values.shape[0], np.int32)
        row_work = _row_work(values, self.n_clusters)
        n_threads = n_threads or team_for(len(labels) * row_work)
        scratch = thread_scratch(n_threads, self.n_clusters + 32, np.float32)
        for block in row_blocks(len(labels), row_work):
            some = None if squares is None else squares[block]
            self._panel.nearest(ends[block.start :], columns, entries, labels[block], some, scratch)
        if labels.min() < 0:
            _refuse_overflow(values)
        return labels

    def distances(self, values: csr_array) -> np.ndarray:
        """Return the distance from each row to each centre, in the rows' type."""
        ends, columns, entries = entries_of(values)
        out = new_result(values.shape[0], (self.n_clusters,), values.dtype)
        row_work = 4 * _row_work(values, self.n_clusters)
        n_threads = team_for(len(out) * row_work)
        for block in row_blocks(len(out), row_work):
            if not self._panel.distances(
                ends[block.start :], columns, entries, out[block], n_threads
            ):
                _refuse_overflow(values)
        return out


def nearest_centers(
    values: csr_array, centers: np.ndarray, squares: np.ndarray | None = None
) -> np.ndarray:
    return SparseCenters(centers).nearest(values, squares)


def distances_to(values: csr_array, centers: np.ndarray) -> np.ndarray:
    return SparseCenters(centers).distances(values)


def directions(values: csr_array) -> csr_array:
    """Return the rows at unit length. A row of zeros stays as it is."""
    ends, _, entries = entries_of(values)
    units = np.empty_like(entries)
    sparse_sums.unit_rows(ends, entries, units, team_for(8 * tuning.READ_COST * len(units)))
    return csr_array((units[: values.nnz], values.indices, ends), values.shape)


class RunningSums:
    """Each cluster's weight and sums of w x, which follow the rows that change their cluster."""

    def __init__(self, n_clusters: int, n_features: int) -> None:
        check_memory(24 * n_clusters * n_features, f"{n_clusters} centres of {n_features} columns")
        self.values, self.offsets, self._squares = (
            np.zeros((n_clusters, n_features)) for _ in "vos"
        )
        self.totals, self.labels = np.zeros(n_clusters), np.empty(0, np.int32)

    def follow(self, values: csr_array, weights: np.ndarray | None, labels: np.ndarray) -> int:
        """Take in new labels for the same rows. Returns how many have changed."""
        n_clusters, earlier = len(self.totals), self.labels
        moved = np.flatnonzero(labels != earlier) if len(earlier) else np.arange(len(labels))
        clusters, rows = labels[moved], moved
        changes = np.ones(len(moved)) if weights is None else weights[moved]
        if len(earlier):  # each also leaves a cluster
            clusters, rows = np.append(clusters, earlier[moved]), np.append(rows, moved)
            changes = np.append(changes, -changes)
        members = _members(clusters, rows, changes, n_clusters)
        n_threads = step_team(values, n_clusters)
        sparse_sums.follow_changes(*entries_of(values), *members, self.values, n_threads)
        self.labels, self.totals = labels, np.bincount(labels, weights, n_clusters).astype(FLOAT64)
        return len(moved)

    def afresh(
        self,
        values: csr_array,
        weights: np.ndarray | None,
        labels: np.ndarray,
        centers: np.ndarray,
        scale: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Start again, and return the sums of w (x - c) `scale` and of w ((x - c) `scale`)²."""
        n_clusters, n_samples = len(centers), len(labels)
        members = _members(labels, np.arange(n_samples), _or_ones(weights, n_samples), n_clusters)
        self.labels, self.totals = labels, np.empty(n_clusters)
        sums = self.totals, self.values, self.offsets, self._squares
        n_threads = step_team(values, n_clusters)
        sparse_sums.sum_afresh(*entries_of(values), *members, centers, scale, *sums, n_threads)
        return self.offsets, self._squares


def squares_about(
    values: csr_array,
    weights: np.ndarray | None,
    labels: np.ndarray,
    centers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each cluster's sums of w (x - c)², with no memory for any other sums."""
    n_samples, (n_clusters, n_features) = len(labels), centers.shape
    members = _members(labels, np.arange(n_samples), _or_ones(weights, n_samples), n_clusters)
    scratch = thread_scratch(step_team(values, n_clusters), 2 * n_features, FLOAT64)
    sparse_sums.squares_of(*entries_of(values), *members, centers, scratch, out)


def cluster_sums(
    values: csr_array, weights: np.ndarray | None, centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Assign the rows. Return each cluster's weight, sums of w (x - c), and of w (x - c)²."""
    centers, sums = np.ascontiguousarray(centers, FLOAT64), RunningSums(*centers.shape)
    offsets, squares = sums.afresh(values, weights, nearest_centers(values, centers), centers, 1)
    return sums.totals, offsets, squares


def update_centers(
    values: csr_array, labels: np.ndarray, n_clusters: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's float64 mean, or zeros if it has no weight, and its weight."""
    sums = RunningSums(n_clusters, values.shape[1])
    sums.follow(values, weights, labels)
    divisors = np.where(sums.totals > 0, sums.totals, 1)[:, None]
    means = sums.values / divisors
    offsets = sums.afresh(values, weights, labels, means, 1)[0]  # the means' rounding
    return np.add(means, np.divide(offsets, divisors, out=offsets), out=means), sums.totals


class BlockSteps:
    """The E steps of one block of rows, for the general solver."""

    def __init__(self, values: csr_array, n_clusters: int) -> None:
        self._centers: SparseCenters | None = None
        self._sums = RunningSums(n_clusters, values.shape[1])

    def step(
        self,
        values: csr_array,
        weights: np.ndarray | None,
        centers: np.ndarray,
        scale: float,
        afresh: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """Assign the rows, which must be the same each time, to float64 centres.

        Returns the labels, each cluster's weight, its sums of w (x - c) `scale`, and those of
        w ((x - c) `scale`)² if the step is the first or `afresh`. The next overwrites the sums.
        """
        sums, n_threads = self._sums, step_team(values, len(centers))
        if self._centers is None:
            self._centers, afresh = SparseCenters(centers, n_threads), True
        else:
            self._centers.place(centers, n_threads)
        labels, squares = self._centers.nearest(values, None, n_threads), None
        if afresh:
            squares = sums.afresh(values, weights, labels, centers, scale)[1]
        else:
            sums.follow(values, weights, labels)
            sparse_sums.offsets_of(
                sums.values, sums.totals, centers, scale, sums.offsets, n_threads
            )
        return labels, sums.totals, sums.offsets, squares


def with_columns(values: csr_array, kept: np.ndarray) -> csr_array:
    """The columns where `kept` is true, which must be all of those with entries."""
    places = kept.cumsum(dtype=values.indices.dtype) - 1
    shape = values.shape[0], int(places[-1]) + 1
    return csr_array((values.data, places[values.indices], values.indptr), shape)


def without_empty_columns(values: csr_array) -> csr_array:
    """The same distances between rows, in the first column and those that have entries."""
    used = np.zeros(values.shape[1], bool)
    used[values.indices] = used[0] = True
    return with_columns(values, used)


def both_ways(rows: csr_array, manhattan: bool = False) -> BothWays:
    """What the distances between rows need: their entries by row and by column, and their lengths.

    The rows are float64, and are shifted and scaled in place.
    """
    is_full = np.bincount(rows.indices, minlength=rows.shape[1]) == rows.shape[0]
    if is_full.any():  # an offset would leave every pair to the kernel's slow route
        rows.data -= (is_full * rows[:1].toarray()[0])[rows.indices]
    rows.data *= safe_units(entries_of(rows)[2])[1]
    lengths = (abs(rows) if manhattan else rows.power(2)).sum(axis=1)
    return *entries_of(rows), *entries_of(rows.tocsc()), lengths


def greedy_seeder(
    values: csr_array, weights: np.ndarray | None, n_clusters: int
) -> Callable[[np.random.Generator], np.ndarray]:
    """Greedy k-means++: each seed is the best of a few rows that are drawn by w d²."""
    entries, n_trials = both_ways(values.astype(FLOAT64)), 2 + int(math.log(n_clusters))
    shares = _or_ones(weights, values.shape[0])
    shares, n_threads = shares / shares.max(), team_for(tuning.READ_COST * values.nnz)

    def draw(rng: np.random.Generator) -> np.ndarray:
        chosen: list[int] = []
        least = np.full(len(shares), np.inf)
        for uniforms in rng.random((n_clusters, n_trials)):
            running = np.cumsum(shares * least if chosen else shares)
            targets = uniforms[: n_trials if chosen else 1] * running[-1]
            trials = np.searchsorted(running[:-1], targets, side="right")
            padded = np.zeros((len(trials), len(shares) + 8))
            row_distances.sparse_squares(*entries, trials, padded, n_threads)
            squares = padded[:, :-8]
            totals = np.einsum("ti,i->t", np.minimum(squares, least, out=squares), shares)
            best = np.argmax(totals * (1 - LEAST_SEED_GAIN) <= totals.min())
            chosen.append(trials[best])
            least = squares[best]
        return values[chosen].toarray()

    return draw
