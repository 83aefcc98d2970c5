"""Lloyd's algorithm by whole passes, for rows that leave no room for state of their own.

It takes the steps of the compiled solver, `_kernels/kmeans/lloyd.pyx`, and has its methods.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from untaught._core.progress import Progress
from untaught._core.rows import Rows
from untaught.backend._arrays import FLOAT64
from untaught.backend._kmeans import cluster_sums, nearest_centers, pass_work
from untaught.cluster._seeding import representative, squares_to

DISTANT, LONG_STRIDE, GAIN = 1e4, 1.8, 1e-9  # as in the compiled solver
SUM_ROUNDING = 1e-11  # of a sum over a cluster; one row's coming or going changes it by more


class Sums(NamedTuple):
    """Each cluster's weight, and its sums of w (x - c) and of w (x - c)² about its centre c."""

    weights: np.ndarray
    offsets: np.ndarray
    squares: np.ndarray


def sums_about(rows: Rows, centers: np.ndarray) -> Sums:
    """One pass, in which each row joins its nearest centre."""
    row_work = pass_work(1, rows.n_features, len(centers))
    with np.errstate(over="ignore", invalid="ignore"):
        return Sums(*rows.sum(lambda b: cluster_sums(b.values, b.weights, centers), row_work))


def farthest_rows(rows: Rows, centers: np.ndarray, count: int) -> Rows:
    """Up to `count` distinct rows that lie on no centre, from the farthest down."""

    def farthest(block: Rows) -> Rows:
        squares, firsts = np.unique(squares_to(block.values, centers), return_index=True)
        return block.take(firsts[squares > 0][::-1][:count])

    parts = list(rows.each(farthest))
    values = np.concatenate([part.values for part in parts])
    weights = np.concatenate([part.row_weights() for part in parts])
    return farthest(Rows(values, weights)) if len(values) else Rows(values, weights)


def moved_centers(
    centers: np.ndarray, sums: Sums, dtype: np.dtype, spherical: bool, stride: float = 1
) -> np.ndarray:
    """The M step, in float64 and rounded to `dtype`. A centre without rows stays."""
    weights = sums.weights[:, None]
    steps = sums.offsets / np.where(weights > 0, weights, np.inf)
    # A long stride can cycle unless the step dwarfs the centre's rounding.
    rounding = 5 * np.finfo(dtype).eps * np.linalg.norm(centers, axis=1, keepdims=True)
    is_long = np.linalg.norm(steps, axis=1, keepdims=True) > rounding
    moved = centers + np.where(is_long, stride, 1) * steps
    if spherical:
        norms = np.linalg.norm(moved, axis=1, keepdims=True)
        norms[np.abs(norms - 1) < 4 * np.finfo(dtype).eps] = 1  # a centre on its rows stays there
        moved = np.divide(moved, norms, out=centers.copy(), where=norms > 0)
    return moved.astype(dtype).astype(FLOAT64)


class StreamedLloyd:
    """One table's clustering, from any number of starts. Every weight must be positive."""

    def __init__(
        self,
        rows: Rows,
        spherical: bool,
        hurried: bool,
        max_iter: int,
        tol: float,
        progress: Progress,
        in_memory: Callable[[Rows, np.ndarray], Any],  # makes a solver for a sample
    ) -> None:
        self.rows, self.spherical, self.hurried = rows, spherical, hurried
        self.max_iter, self.tol, self.progress, self.in_memory = max_iter, tol, progress, in_memory
        self.least_movement: float | None = None

    def run(self, start: np.ndarray) -> tuple[float, int]:
        """Iterate from the given centres. Returns the inertia and the iterations."""
        self.centers = start.astype(self.rows.dtype).astype(FLOAT64)
        self.sums = sums_about(self.rows, self.centers)
        if not self.sums.squares.sum() < np.inf:
            return np.inf, 0
        if self.least_movement is None:
            self.least_movement = self.tol * self._column_variance()
        n_iter, hurried, changed, self.can_repair = 0, self.hurried, True, True
        while n_iter < self.max_iter:
            n_iter += 1
            self.progress.advance()
            if not changed:
                break
            stride = LONG_STRIDE if hurried and 2 < n_iter < self.max_iter else 1
            movement, changed = self._step(stride)
            if stride > 1 and (not changed or movement <= 4 * stride * self.least_movement):
                hurried, changed = False, True
            elif movement <= self.least_movement and not self._needs_repair():
                break
        return float(self.sums.squares.sum()), n_iter

    def search(self, n_swaps: int, seed: int) -> None:
        """Search on a sample, go on from there with all the rows, and keep a better result."""
        centers, sums = self.centers, self.sums
        sample = representative(self.rows, centers, np.random.default_rng(seed))
        solver = self.in_memory(sample, centers)
        solver.run(centers)
        solver.search(n_swaps, seed)
        if not self.run(solver.results()[0])[0] < sums.squares.sum() * (1 - GAIN):
            self.centers, self.sums = centers, sums

    def results(self) -> tuple[np.ndarray, None, tuple[np.ndarray, ...]]:
        return self.centers, None, (self.sums.weights, *self.sums)

    def _needs_repair(self) -> bool:
        return self.can_repair and not self.sums.weights.all()

    def _step(self, stride: float) -> tuple[float, bool]:
        """Move the centres and assign the rows. Returns the movement, and whether labels changed.

        Labels are not kept, but if none changed then the new sums follow from the old.
        """
        centers = self._repaired() if self._needs_repair() else self.centers
        old, moved = (
            self.sums,
            moved_centers(centers, self.sums, self.rows.dtype, self.spherical, stride),
        )
        movement = float(np.square(moved - self.centers).sum())
        new = self.sums = sums_about(self.rows, moved)
        self.centers = moved
        surprise = np.abs(new.offsets - old.offsets + old.weights[:, None] * (moved - centers))
        rounding = SUM_ROUNDING * np.sqrt(new.weights) * np.sqrt(new.squares.sum(axis=1))
        same = np.allclose(new.weights, old.weights, SUM_ROUNDING, 0)
        return movement, not (same and (surprise.max(axis=1) <= rounding).all())

    def _repaired(self) -> np.ndarray:
        """Give each empty cluster the farthest row that its own cluster can spare."""
        centers, (weights, offsets, _) = self.centers.copy(), self.sums
        empty = np.flatnonzero(weights == 0).tolist()
        far = farthest_rows(self.rows, centers, len(centers))
        labels = nearest_centers(far.values, centers) if far.n_samples else np.empty(0, int)
        self.can_repair = False
        for row, weight, label in zip(far.values, far.row_weights(), labels, strict=True):
            if empty and weights[label] > weight * (1 + SUM_ROUNDING):
                weights[label] -= weight
                offsets[label] -= weight * (row - centers[label])
                centers[empty[0]], weights[empty[0]], self.can_repair = row, weight, True
                del empty[0]
        return centers

    def _column_variance(self) -> float:
        weights, offsets, squares = self.sums
        places, within = self.centers - self.centers[weights.argmax()], squares.sum()
        means = (weights @ places + offsets.sum(axis=0)) / weights.sum()
        total = within + (places * (weights[:, None] * places + 2 * offsets)).sum()
        total -= weights.sum() * (means @ means)
        return float((total if total < DISTANT * within else within) / weights.sum() / len(means))
