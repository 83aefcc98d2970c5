"""k-means on checked rows: how hard to search, and the restarts around the compiled solver."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from untaught._base.progress import Progress
from untaught._base.randomness import kernel_seed
from untaught._kernels.kmeans import lloyd
from untaught._runtime.threads import threads_for
from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import MEMORY_FLOOR, Block, Rows
from untaught.cluster.kmeans._blocks import center_bytes, solver_of_blocks
from untaught.cluster.kmeans._seeding import is_few, representative, seeder
from untaught.cluster.kmeans.nearest import choose_route, directions, pass_work, refuse_non_finite

# What "auto" spends on better optima, in multiply-adds: more for more clusters, which have more
# poor optima, up to a few milliseconds' worth. A table so large that one more run would exceed it
# gets a single run.
SEARCH_WORK_PER_CLUSTER, MOST_SEARCH_WORK = 2**23, 2**28
PASSES_PER_RUN = 10
MAX_STARTS, SWAPS_PER_START = 4, 32  # a swap gains more than a fresh start
SWAPS_PER_CLUSTER = 15
FORCED_SWAPS_PER_CLUSTER = 3  # with refine=True, whatever the size

OVER_RELAXED_ROWS = 5000  # from here on, a run from a drawn start uses over-relaxation
ROW_BYTES = 32  # the solver's state for a row: three labels, a margin, a distance and a chance


@dataclass(frozen=True)
class Clustering:
    centers: np.ndarray
    labels: np.ndarray | None  # if the solver kept them
    weights: np.ndarray  # of each cluster
    squares: np.ndarray  # each cluster's inertia, column by column
    converged: bool
    n_iter: int


@dataclass(frozen=True)
class Search:
    """The checked parameters of a k-means. None leaves the effort to the data's shape."""

    n_clusters: int
    init: Any = "k-means++"
    n_init: int | None = None
    refine: bool | None = None
    max_iter: int = 300
    tol: float = 1e-4
    spherical: bool = False  # rows and centres have unit length
    least_swaps: int = 0  # if any, "auto" searches from given centres too

    def run(self, rows: Rows, rng: np.random.Generator, progress: Progress) -> Clustering:
        """Cluster finite rows whose weights are all positive."""
        n_starts, n_swaps = self._effort(rows)
        if n_swaps and is_few(rows, self.n_clusters):
            rows = rows.gathered()
        starts = self._starts(rows, n_starts, rng)

        with np.errstate(over="ignore", invalid="ignore"):  # which the inertia will show
            best = start = next(starts)
            solver = self._solver(rows, start, progress)
            least, best_n_iter = solver.run(start)
            for start in starts:
                inertia, n_iter = solver.run(start)
                if inertia < least * (1 - lloyd.LEAST_GAIN):
                    best, least, best_n_iter = start, inertia, n_iter
            if best is not start:
                solver.run(best)
            centers, labels, *results = solver.results()
            if n_swaps and labels is not None:
                solver.search(n_swaps, kernel_seed(rng))
                centers, labels, *results = solver.results()
            elif n_swaps:
                sample = representative(rows, centers, rng)
                found = replace(self, init=centers, refine=True).run(sample, rng, progress).centers
                if solver.run(found.astype(FLOAT64))[0] < least:
                    centers, labels, *results = solver.results()
            if not results[1].sum() < np.inf:
                refuse_non_finite(rows.take(slice(1)).values)
        return Clustering(centers.astype(rows.dtype), labels, *results, best_n_iter)

    def _starts(self, rows: Rows, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        draw = seeder(self.init, rows, self.n_clusters)
        for _ in range(count - 1):
            yield self.prepared(draw(rng))
        last = draw(rng)
        del draw  # its packed copy of the rows is freed for the solver
        yield self.prepared(last)

    def _effort(self, rows: Rows) -> tuple[int, int]:
        """The numbers of starts and of swaps."""
        if self.n_clusters == 1:
            return 1, 0
        run_work = PASSES_PER_RUN * pass_work(rows.n_samples, rows.n_features, self.n_clusters)
        search_work = min(SEARCH_WORK_PER_CLUSTER * self.n_clusters, MOST_SEARCH_WORK)
        spare_runs, seeded = search_work // run_work, isinstance(self.init, str)
        n_starts = (
            (self.n_init or min(1 + spare_runs // SWAPS_PER_START, MAX_STARTS)) if seeded else 1
        )
        n_swaps = min(spare_runs, SWAPS_PER_CLUSTER * self.n_clusters)
        if self.refine:
            return n_starts, max(n_swaps, FORCED_SWAPS_PER_CLUSTER * (self.n_clusters + 10))
        searches = self.refine is None and (seeded or self.least_swaps)
        return n_starts, max(n_swaps, self.least_swaps) if searches else 0

    def prepared(self, start: np.ndarray) -> np.ndarray:
        return (directions(start, "init") if self.spherical else start).astype(FLOAT64)

    def _solver(self, rows: Rows, start: np.ndarray, progress: Progress) -> Any:
        over_relaxed = isinstance(self.init, str) and rows.n_samples >= OVER_RELAXED_ROWS
        options = self.spherical, over_relaxed, self.max_iter, self.tol, progress.advance
        if (block := rows.resident) is None:
            return solver_of_blocks(rows, start, options)
        if (spare := self._spare_bytes(block)) < 0:
            blocks = block.in_blocks(spare + ROW_BYTES * rows.n_samples)
            return solver_of_blocks(blocks, start, options)
        shape = rows.n_samples, rows.n_features, self.n_clusters
        route, n_threads = choose_route(*shape, True), threads_for(pass_work(*shape))
        return lloyd.Lloyd(block.values, block.weights, start, *options, route, spare, n_threads)

    def _spare_bytes(self, rows: Block) -> int:
        """The memory that is left for bounds, beside the rows' and the centres' own state."""
        copies = rows.converted + self.spherical + rows.weighted
        taken = copies * rows.values.nbytes + ROW_BYTES * rows.n_samples
        taken += center_bytes(self.n_clusters, rows.n_features)
        return int(0.9 * max(MEMORY_FLOOR, 2 * rows.values.nbytes)) - taken
