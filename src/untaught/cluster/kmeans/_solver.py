"""The compiled solver for any rows: on the table itself, or on the sums of its blocks."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from untaught._kernels.kmeans import lloyd
from untaught._tables.rows import MEMORY_FLOOR, Block, BlockCache, Rows
from untaught.cluster.kmeans.nearest import (
    choose_route,
    nearest_centers,
    open_block,
    pass_work,
    sparse_steps,
    team_for,
)
from untaught.cluster.kmeans.passes import farthest_rows

ROW_BYTES = 32  # the solver's state for a row: three labels, a margin, a distance and a chance
CACHED_BYTES = 8  # a block's state for a row: a label and a margin
LOCAL_GAIN_PER_TOL = 25  # after Hartigan's rule, all the later steps gain about a thousandth

Report = tuple[Any, ...]  # tallies, offsets, squares, cell weights, and a list of checksums


class Settings(NamedTuple):
    spherical: bool  # centres keep unit length
    rounds: bool  # centres are kept to float32
    gaps: bool
    over_relaxed: bool
    max_iter: int
    tol: float
    least_gain: float  # a run also stops once an M step gains no more than this share of inertia
    progress: Callable[[int], object]
    local: bool = False  # whether most steps try only the centres near a row's own


class Solver(Protocol):
    """See `lloyd.Lloyd`."""

    has_rows: bool

    def run(self, centers: np.ndarray, /) -> tuple[float, int]: ...
    def results(self) -> tuple[Any, ...]: ...


def open_solver(rows: Rows, start: np.ndarray, settings: Settings) -> Solver:
    """A solver for finite rows of positive weight."""
    if (block := rows.resident) is None:
        return _solver_of_blocks(rows, start, settings)
    if block.sparse:
        from untaught.cluster.kmeans._sparse_lloyd import SparseLloyd  # it imports SciPy

        return SparseLloyd(block, settings, partial(_solver_of_blocks, block, start, settings))
    if (spare := spare_bytes(block, settings.spherical)) < 0:
        blocks = block.in_blocks(spare + ROW_BYTES * rows.n_samples)
        return _solver_of_blocks(blocks, start, settings)
    shape, repeated = (rows.n_samples, rows.n_features, len(start)), settings.max_iter > 1
    route = choose_route(*shape, repeated, settings.gaps)
    if settings.local and (settings.gaps or route == "boxes" or not repeated):
        settings = settings._replace(local=False)
    if settings.local:
        settings = settings._replace(least_gain=LOCAL_GAIN_PER_TOL * settings.tol)
    spare = max(spare - _center_bytes(*start.shape), 0) if repeated else -1
    n_threads = team_for(pass_work(*shape))
    return lloyd.Lloyd(block.values, block.weights, start, settings, route, spare, n_threads)


def _solver_of_blocks(rows: Rows, start: np.ndarray, settings: Settings) -> "lloyd.Lloyd":
    if rows.sparse:
        step_block = partial(_step_sparse, np.inf if rows.resident else rows.cache_bytes)
    else:
        step_block = partial(_step_dense, rows.cache_bytes, settings.gaps)
    narrow, caches = rows.narrowed(), BlockCache()

    def step(*arguments: Any) -> Report:
        return narrow.add_up(partial(step_block, *arguments), caches)

    n_threads = team_for(pass_work(len(start), rows.n_features, 64))
    return lloyd.LloydOfBlocks(
        step, partial(_repairers, rows), start, settings._replace(local=False), n_threads
    )


def spare_bytes(block: Block, spherical: bool) -> int:
    """The memory that is left for centres and bounds, beside the rows' own state."""
    copies = block.converted + spherical + block.weighted
    taken = copies * block.values.nbytes + ROW_BYTES * block.n_samples
    return int(0.9 * max(MEMORY_FLOOR, 2 * block.values.nbytes)) - taken


def solver_bytes(n_samples: int, n_features: int, n_clusters: int) -> int:
    """About the most that a solver takes when memory is plentiful."""
    row_bytes = ROW_BYTES + 2 * n_clusters + 4 * n_features + 256
    return n_samples * row_bytes + _center_bytes(n_clusters, n_features)


def _center_bytes(n_clusters: int, n_features: int) -> int:
    """About what a solver needs for its centres, their sums and their packed copies."""
    return 96 * n_clusters * (n_features + 64)


def _step_dense(
    cache_bytes: float,
    gaps: bool,
    centers: np.ndarray,
    scale: float,
    afresh: bool,
    block: Block,
    cache: BlockCache,
) -> Report:
    """A block's E step. If there is room, it keeps its labels and bounds for the next."""
    spare = int((cache_bytes - CACHED_BYTES) * block.n_samples) - _center_bytes(*centers.shape)
    holds_rows = spare >= 4 * (block.n_features + 1) * block.n_samples
    state = cache.pop("state", None) or open_block(block.values, centers, gaps, spare, holds_rows)
    tallies, offsets, squares, known = state.step(block.values, block.weights, centers, afresh)
    factor = scale / state.scale
    sums = tallies[:, :3].copy(), offsets * factor, squares * factor * factor, known.copy()
    checksum = state.checksum()
    if spare >= 0:
        cache["state"] = state
    return *sums, [checksum]


def _step_sparse(
    cache_bytes: float,
    centers: np.ndarray,
    scale: float,
    afresh: bool,
    block: Block,
    cache: BlockCache,
) -> Report:
    """The same for sparse rows. Every cluster counts as having changed."""
    state = cache.pop("state", None) or sparse_steps().BlockSteps(block.values, len(centers))
    labels, weights, offsets, squares = state.step(
        block.values, block.weights, centers, scale, afresh
    )
    if cache_bytes * block.n_samples >= _center_bytes(*centers.shape):
        cache["state"] = state
    counts = np.bincount(labels, minlength=len(centers))
    tallies = np.column_stack([weights, counts, counts])
    return tallies, offsets, squares if afresh else 0, 0, [zlib.crc32(labels)]


def _repairers(rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The farthest rows, their weights and their labels. Centres make up the number."""
    far = farthest_rows(rows, centers, len(centers))
    values, weights = centers.copy(), np.ones(len(centers))
    values[: far.n_samples], weights[: far.n_samples] = far.values, far.row_weights()
    return values, weights, nearest_centers(values, centers)
