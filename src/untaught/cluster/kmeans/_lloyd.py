"""k-means on checked rows: how hard to search, and the starts around the compiled solver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from untaught._base.progress import Progress
from untaught._base.randomness import kernel_seed
from untaught._checks.parameters import check_choice
from untaught._kernels.kmeans import lloyd
from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._runtime.threads import available_threads
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans import _hierarchy, _one_column, _seeding, _splitting
from untaught.cluster.kmeans._seeding import Seeder, is_drawn, is_few, seeder, seeding_sample
from untaught.cluster.kmeans._solver import Settings, Solver, open_solver, solver_bytes, spare_bytes
from untaught.cluster.kmeans._splitting import can_split, split_and_merge
from untaught.cluster.kmeans.distances import directions
from untaught.cluster.kmeans.nearest import pass_work, refuse_non_finite

INITS = (*_seeding.METHODS, "hierarchical")

# What "auto" spends on starts and swaps, in multiply-adds: more for more clusters, which have more
# poor optima, up to a few milliseconds' worth. Where that buys few swaps, it splits and merges.
SEARCH_WORK_PER_CLUSTER, MOST_SEARCH_WORK = 2**23, 2**28
PASSES_PER_RUN = 10
MAX_STARTS, SWAPS_PER_START = 4, 32  # a swap gains more than a fresh start
SWAPS_PER_CLUSTER, FEW_SWAPS_PER_CLUSTER = 15, 2
SWAP_COLUMNS = 32  # with more, a centre that is swapped to a row often wins no other row
FORCED_SWAPS_PER_CLUSTER = 3  # with refine=True, whatever the size

MANY_ROWS = 5000  # from here on, a run from a drawn start is over-relaxed, and may stop on its gain
OWN_SEED_WORK = 2**20  # from this work in a pass, each start has its own stream of random numbers

# With many rows, columns or centres, something is always on the move. So such a run also stops once
# a step gains less than a share of the inertia: 15 tol (k / 4096)^1.5, with k held between 128 and
# 4096. Fewer centres get a smaller share, since their gains stall and then pick up again.
GAIN_PER_TOL, FEW_GAIN_CLUSTERS, GAIN_CLUSTERS = 15, 128, 4096
MOST_FLAT_CLUSTERS = 8192  # beyond this, k-means++ runs in two levels, whose cost grows with k^1.5
LEVEL_ITERATIONS = 3


@dataclass(frozen=True)
class Clustering:
    centers: np.ndarray
    labels: np.ndarray | None  # if the solver kept them
    weights: np.ndarray  # of each cluster
    squares: np.ndarray  # each cluster's inertia, column by column
    converged: bool
    n_iter: int


class Effort(NamedTuple):
    n_starts: int = 1
    n_swaps: int = 0  # after the best start
    splits: bool = False  # whether each start is split and merged


class Trial(NamedTuple):
    """The best of some starts. The first two fields order trials, and never tie."""

    rank: float
    number: int
    n_iter: int
    start: np.ndarray | None  # None if the solver is still at its result
    solver: Solver


@dataclass(frozen=True)
class Search:
    """The checked parameters of a k-means. None leaves the effort to the data's shape."""

    n_clusters: int
    init: Any = "k-means++"  # a name, a function or centres
    n_init: int | None = None
    refine: bool | None = None
    max_iter: int = 300
    tol: float = 1e-4
    spherical: bool = False  # rows and centres have unit length
    least_swaps: int = 0  # if any, "auto" searches from given centres too

    def run(self, rows: Rows, rng: np.random.Generator, progress: Progress) -> Clustering:
        """Cluster finite rows that each have a value and a positive weight."""
        if isinstance(self.init, str):
            check_choice("init", self.init, INITS)
        _seeding.check_enough(rows, self.n_clusters)
        if rows.sparse and 64 * rows.n_samples * rows.n_features <= tuning.DENSE_BYTES:
            rows = rows.dense()  # which is quicker, and lets the solver swap centres
        with np.errstate(over="ignore", invalid="ignore"):  # which the inertia will show
            if rows.n_features == 1 and (exact := self._exact_centers(rows, rng)) is not None:
                return replace(self, init=exact, refine=False).run(rows, rng, progress)
            effort = self._effort(rows)
            if effort.n_swaps and is_few(rows, self.n_clusters):
                rows = rows.gathered()
            best = self._best_start(rows, effort, rng, progress)
            if best.start is not None:
                best.solver.run(best.start)
            results = self._swapped(rows, best, effort.n_swaps, rng, progress)
            centers, labels, weights, squares, converged = results
            if not squares.sum() < np.inf:
                refuse_non_finite(np.zeros((1, 1), rows.dtype))
        centers = centers.astype(rows.dtype, copy=False)
        n_iter = best.n_iter + self._steps_in_cells(rows)
        return Clustering(centers, labels, weights, squares, converged, n_iter)

    def _effort(self, rows: Rows) -> Effort:
        k, drawn = self.n_clusters, is_drawn(self.init)
        if k == 1:
            return Effort()
        run_work = PASSES_PER_RUN * pass_work(rows.n_samples, rows.n_features, k)
        spare_runs = min(SEARCH_WORK_PER_CLUSTER * k, MOST_SEARCH_WORK) // run_work
        affordable = min(1 + spare_runs // SWAPS_PER_START, MAX_STARTS)
        n_starts = (self.n_init or affordable) if drawn else 1
        searches = self.refine or (self.refine is None and (drawn or self.least_swaps))
        if not (searches and self.max_iter):
            return Effort(n_starts)
        if rows.sparse:  # swaps need a table that the solver holds
            return Effort(n_starts, 0, can_split(k, rows.n_features))
        least = FORCED_SWAPS_PER_CLUSTER * (k + 10) if self.refine else self.least_swaps
        n_swaps = max(min(spare_runs, SWAPS_PER_CLUSTER * k), least)
        swaps_suffice = spare_runs >= FEW_SWAPS_PER_CLUSTER * k and rows.n_features <= SWAP_COLUMNS
        splits = not (swaps_suffice or self.least_swaps) and can_split(k, rows.n_features)
        return Effort(n_starts, n_swaps, splits)

    def _exact_centers(self, rows: Rows, rng: np.random.Generator) -> np.ndarray | None:
        """The optimum of one column, or of a large sample if it is too long to sort."""
        searches = self.refine is not False and self.max_iter and self.n_clusters > 1
        if self.spherical or not (searches and isinstance(self.init, str)):
            return None
        sample = seeding_sample(rows.dense(), self.n_clusters, rng, _one_column.MOST_ROWS // 2)
        return _one_column.best_centers(sample, self.n_clusters)

    def _best_start(
        self, rows: Rows, effort: Effort, rng: np.random.Generator, progress: Progress
    ) -> Trial:
        work = pass_work(rows.n_samples, rows.n_features, self.n_clusters)
        seed = kernel_seed(rng) if work >= OWN_SEED_WORK else None
        width = 1 if seed is None else self._width(rows, effort.n_starts, work)

        def try_share(first: int) -> Trial:
            draw, numbers = self._seeder(rows, effort.splits), range(first, effort.n_starts, width)
            best, solver, dtype = None, None, rows.dtype
            for number in numbers:
                start = draw(rng if seed is None else np.random.default_rng([seed, number]))
                start = self.prepared(start, dtype)
                if number == numbers[-1]:
                    del draw  # its packed copy of the rows is freed for the solver
                solver = solver or open_solver(rows, start, self._settings(rows, progress))
                rank, n_iter = solver.run(start)
                if best is None or rank < best.rank:
                    best = Trial(
                        rank, number, n_iter, start if number < numbers[-1] else None, solver
                    )
            return cast(Trial, best)

        if width == 1:
            return try_share(0)
        return min(side_by_side([partial(try_share, first) for first in range(width)], width))

    def _width(self, rows: Rows, n_starts: int, work: float) -> int:
        """How many starts run side by side: enough to keep the threads busy, if memory allows."""
        if n_starts == 1 or (block := rows.resident) is None or block.sparse:
            return 1
        each = solver_bytes(rows.n_samples, rows.n_features, self.n_clusters)
        room = spare_bytes(block, self.spherical) // each
        share = 8 * tuning.WORK_PER_THREAD  # of a pass: with less, a thread does better alone
        busy = available_threads() // max(int(work // share), 1)
        worthwhile = n_starts * work // share
        return int(max(min(n_starts, room, busy, worthwhile), 1))

    def _in_levels(self) -> bool:
        least = {"hierarchical": 4, "k-means++": MOST_FLAT_CLUSTERS + 1}
        return isinstance(self.init, str) and self.n_clusters >= least.get(self.init, np.inf)

    def _steps_in_cells(self, rows: Rows) -> bool:
        """Whether the first iteration is `_hierarchy.near_step`, and so not the solver's."""
        if not (self.n_clusters > _hierarchy.MOST_TRIED and self.max_iter and self._in_levels()):
            return False
        return rows.resident is not None and not rows.sparse and rows.missing is None

    def _seeder(self, rows: Rows, splits: bool) -> Seeder:
        k, name = self.n_clusters, self.init if isinstance(self.init, str) else None
        in_levels = self._in_levels()
        init = "k-means++" if name == "hierarchical" else self.init
        if not (in_levels or splits):
            return seeder(init, rows, k)

        def draw(rng: np.random.Generator) -> np.ndarray:
            rows_each = (_splitting if splits else _hierarchy).SAMPLE_ROWS_PER_CLUSTER
            sample = seeding_sample(rows, k, rng, _seeding.sample_size(k, rows_each))
            if in_levels:
                cells, start = _hierarchy.two_levels(sample, k, self._fit_level, rng)
                if self._steps_in_cells(rows):
                    start = _hierarchy.near_step(rows.gathered(), cells, start)
            elif name == "k-means++":
                start = seeder(init, _seeding.thinned(sample, k, rng), k)(rng)
            else:
                start = seeder(init, rows, k)(rng)
            if not splits:
                return start
            better = split_and_merge(sample, self.prepared(start, rows.dtype), rng)
            return np.where(better.any(axis=1, keepdims=True), better, start)  # for the sphere

        return draw

    def _fit_level(self, block: Block, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
        search = Search(
            n_clusters, "k-means++", 1, False, LEVEL_ITERATIONS, self.tol, self.spherical
        )
        return search.run(block, rng, Progress(False, "KMeans")).centers

    def prepared(self, start: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """A start as the solver takes it: in float64, with values that the rows' type holds."""
        start = start.astype(dtype, copy=False)
        if self.spherical and isinstance(self.init, str):  # a mean's directions may cancel
            start = start + ~start.any(axis=1, keepdims=True)
        return (directions(start, "init") if self.spherical else start).astype(FLOAT64, copy=False)

    def _settings(self, rows: Rows, progress: Progress) -> Settings:
        drawn, many = is_drawn(self.init), self.n_clusters >= _seeding.MANY_CLUSTERS
        is_large = drawn and rows.n_samples >= MANY_ROWS
        share = min(max(self.n_clusters, FEW_GAIN_CLUSTERS) / GAIN_CLUSTERS, 1) ** 1.5
        return Settings(
            spherical=self.spherical,
            rounds=rows.dtype == FLOAT32,
            gaps=rows.missing is not None,
            over_relaxed=is_large,
            local=is_large and many and self.tol > 0,
            max_iter=self.max_iter - self._steps_in_cells(rows),
            tol=self.tol,
            least_gain=GAIN_PER_TOL * self.tol * share if is_large else 0,
            progress=progress.advance,
        )

    def _swapped(
        self, rows: Rows, best: Trial, n_swaps: int, rng: np.random.Generator, progress: Progress
    ) -> tuple[Any, ...]:
        """The solver's results after the swaps, which a stream leaves to a sample."""
        solver = best.solver
        if n_swaps and solver.has_rows:
            cast("lloyd.Lloyd", solver).search(n_swaps, kernel_seed(rng))
        results = solver.results()
        if n_swaps and not solver.has_rows and not is_few(rows, self.n_clusters):
            sample = _seeding.representative(rows, results[0], rng)
            search = replace(self, init=results[0], refine=None, least_swaps=n_swaps)
            found = search.run(sample, rng, progress).centers
            if solver.run(found.astype(FLOAT64))[0] < best.rank:
                return solver.results()
        return results
