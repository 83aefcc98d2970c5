"""Lloyd's algorithm on sparse rows in memory, with the centres kept in their packed form.

Text has far fewer entries than its centres have values, so the general solver's passes over dense
sums take most of its time. Here one pass moves the centres and packs them again. What needs more
care, an empty cluster or rows far from the origin, is left to the general solver.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block
from untaught.cluster.kmeans.sparse_rows import (
    RunningSums,
    SparseCenters,
    row_squares,
    squares_about,
    step_team,
    with_columns,
)

if TYPE_CHECKING:
    from untaught._kernels.kmeans import lloyd
    from untaught.cluster.kmeans._solver import Settings

FARTHEST = 1e4  # the most that the rows' squared lengths may be, in multiples of the inertia
OVER_RELAXATION, PLAIN_STEPS, LEAST_GAIN = 1.8, 2, 1e-9  # as in the general solver


class SparseLloyd:
    """The methods of `lloyd.Lloyd`, but for its swaps. ``general()`` opens the other solver."""

    has_rows = False

    def __init__(
        self, block: Block, settings: "Settings", general: Callable[[], "lloyd.Lloyd"]
    ) -> None:
        self._block, self._settings, self._general = block, settings, cache(general)
        self._results: tuple[Any, ...] = ()

    def run(self, start: np.ndarray) -> tuple[float, int]:
        """Iterate from the given centres. Returns a rank, and the number of iterations."""
        if (outcome := self._in_used_columns(start)) is None:
            n_iter = self._general().run(start)[1]
            outcome = self._general().results(), n_iter
        self._results, n_iter = outcome
        with np.errstate(divide="ignore"):
            return np.floor(np.log2(self._results[3].sum()) / LEAST_GAIN), n_iter

    def results(self) -> tuple[Any, ...]:
        """The centres, labels, each cluster's weight and squares, and whether it converged."""
        return self._results

    def _in_used_columns(self, start: np.ndarray) -> tuple[tuple[Any, ...], int] | None:
        values = self._block.values
        if values.shape[1] < values.nnz / 4:
            return _iterate(self._block, start, self._settings)
        used = np.logical_or.reduce(start)
        used[values.indices] = used[0] = True
        block = Block(with_columns(values, used), self._block.weights)
        if (outcome := _iterate(block, start.compress(used, axis=1), self._settings)) is None:
            return None
        (some_centers, labels, totals, some_squares, converged), n_iter = outcome
        centers, squares = np.zeros(start.shape), np.zeros(start.shape)
        centers[:, used], squares[:, used] = some_centers, some_squares
        return (centers, labels, totals, squares, converged), n_iter


def _iterate(
    block: Block, start: np.ndarray, settings: "Settings"
) -> tuple[tuple[Any, ...], int] | None:
    values, max_iter, lengths = block.values, settings.max_iter, _total_square(block)
    n_threads = step_team(values, len(start))
    centers, sums = SparseCenters(start, n_threads), RunningSums(*start.shape)

    def reassign() -> int:
        return sums.follow(values, block.weights, centers.nearest(values, None, n_threads))

    def inertia_about_means() -> float:
        return lengths - (row_squares(sums.values) / sums.totals).sum()

    n_changed, total = reassign(), block.total_weight
    if not (sums.totals.all() and lengths < FARTHEST * (inertia := inertia_about_means())):
        return None
    variance = (lengths - row_squares(sums.values.sum(axis=0)) / total) / total / block.n_features
    n_iter, over_relaxed, settled = 0, settings.over_relaxed, False
    while n_iter < max_iter and not settled:
        n_iter += 1
        settings.progress(1)
        if not n_changed:  # counted, as in scikit-learn, though it would change nothing
            break
        stride = OVER_RELAXATION if over_relaxed and PLAIN_STEPS < n_iter < max_iter else 1
        movements = centers.step(sums, stride, settings.spherical, settings.rounds, n_threads)
        if movements is None:
            return None
        gain = (sums.totals * movements).sum() / stride**3
        if gain < settings.least_gain * inertia:
            inertia = inertia_about_means()
        slow = movements.sum() <= (4 * stride if stride > 1 else 1) * settings.tol * variance
        slow |= gain < settings.least_gain * inertia
        n_changed = reassign()
        if not sums.totals.all():
            return None
        if stride > 1 and (slow or not n_changed):
            over_relaxed, n_changed = False, 1
        else:
            settled = slow
    found, squares = centers.as_array(n_threads), sums.values  # new memory takes longer to touch
    squares_about(values, block.weights, sums.labels, found, squares)
    if not (lengths < FARTHEST * squares.sum()):
        return None
    return (found, sums.labels, sums.totals, squares, settled or not n_changed), n_iter


def _total_square(block: Block) -> float:
    """The weighted sum of the rows' squared lengths."""
    entries = block.values.data
    if block.weights is None:
        return float(np.einsum("e,e", entries, entries, dtype=FLOAT64))
    weights = block.weights.repeat(np.diff(block.values.indptr))
    return float(np.einsum("e,e,e", entries, entries, weights))
