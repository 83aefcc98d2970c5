"""k-means on rows that come in blocks: its passes, and the compiled solver that calls for them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from untaught._kernels.kmeans import lloyd
from untaught._runtime.threads import threads_for
from untaught._tables.rows import Rows
from untaught._tables.streams import Memo, Stream
from untaught._tables.suppliers import narrowed
from untaught.cluster.kmeans._seeding import representative
from untaught.cluster.kmeans.nearest import choose_route, nearest_centers, pass_work
from untaught.cluster.kmeans.passes import farthest_rows, sums_about  # noqa: F401

REMEMBERED_BYTES = 8  # a row's label and margin


def center_bytes(n_clusters: int, n_features: int) -> int:
    """About what a solver needs for its centres, their sums and their packed copies."""
    return 96 * n_clusters * (n_features + 64)


def _step_block(
    memo_bytes: float, centers: np.ndarray, scale: float, afresh: bool, block: Rows, memo: Memo
) -> tuple[np.ndarray, list[int], int]:
    """A block's E step. If there is room, it keeps its labels and bounds for the next."""
    n_samples, n_features, n_clusters = shape = block.n_samples, block.n_features, len(centers)
    spare = int((memo_bytes - REMEMBERED_BYTES) * n_samples) - center_bytes(n_clusters, n_features)
    if (state := memo.pop("state", None)) is None:
        route = choose_route(*shape, repeated=spare >= 4 * (n_features + 1) * n_samples)
        n_threads = threads_for(pass_work(*shape))
        state = lloyd.RowBlock(block.values, centers, route, spare >= 0, spare, n_threads)
    report, checksum, stale = state.step(block.values, block.weights, centers, scale, afresh)
    if spare >= 0:
        memo["state"] = state
    return report, [checksum], int(stale)


def _step(rows: Stream, memos: Memo, *arguments: Any) -> tuple[Any, ...]:
    return rows.add_up(partial(_step_block, rows.memo_bytes, *arguments), memos)


def _repairers(rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The farthest rows, their weights and their labels. Centres make up the number."""
    far = farthest_rows(rows, centers, len(centers))
    values, weights = centers.copy(), np.ones(len(centers))
    values[: far.n_samples], weights[: far.n_samples] = far.values, far.row_weights()
    return values, weights, nearest_centers(values, centers)


class StreamedLloyd:
    """The methods of `lloyd.Lloyd`, for a stream. It keeps no labels."""

    def __init__(
        self,
        rows: Stream,
        start: np.ndarray,
        options: tuple[Any, ...],
        in_memory: Callable[[Rows, np.ndarray], Any],  # makes a solver for a sample
    ) -> None:
        passes = partial(_step, narrowed(rows), Memo()), partial(_repairers, rows)
        self.solver = lloyd.LloydOfBlocks(*passes, rows.dtype, start, *options)
        self.rows, self.in_memory = rows, in_memory

    def run(self, start: np.ndarray) -> tuple[float, int]:
        self.inertia, n_iter = self.solver.run(start)
        self.centers, _, self.sums = self.solver.results()
        return self.inertia, n_iter

    def search(self, n_swaps: int, seed: int) -> None:
        """Search on a sample, go on from there with all the rows, and keep a better result."""
        inertia, centers, sums = self.inertia, self.centers, self.sums
        sample = representative(self.rows, centers, np.random.default_rng(seed))
        solver = self.in_memory(sample, centers)
        solver.run(centers)
        solver.search(n_swaps, seed)
        if not self.run(solver.results()[0])[0] < inertia * (1 - lloyd.LEAST_GAIN):
            self.inertia, self.centers, self.sums = inertia, centers, sums

    def results(self) -> tuple[np.ndarray, None, tuple[np.ndarray, ...]]:
        return self.centers, None, self.sums
