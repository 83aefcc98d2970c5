"""The passes that the compiled solver calls for, on rows that come in blocks."""

from functools import partial
from typing import Any

import numpy as np

from untaught._kernels.kmeans import lloyd
from untaught._tables.rows import Block, BlockCache, Rows
from untaught.cluster.kmeans.nearest import nearest_centers, open_block
from untaught.cluster.kmeans.passes import farthest_rows

CACHED_BYTES = 8  # a row's label and margin


def center_bytes(n_clusters: int, n_features: int) -> int:
    """About what a solver needs for its centres, their sums and their packed copies."""
    return 96 * n_clusters * (n_features + 64)


def solver_of_blocks(rows: Rows, start: np.ndarray, options: tuple[Any, ...]) -> Any:
    narrow, caches = rows.narrowed(), BlockCache()

    def step(*arguments: Any) -> tuple[Any, ...]:
        return narrow.add_up(partial(_step_block, narrow.cache_bytes, *arguments), caches)

    return lloyd.LloydOfBlocks(step, partial(_repairers, rows), rows.dtype, start, options)


def _step_block(
    cache_bytes: float,
    centers: np.ndarray,
    scale: float,
    afresh: bool,
    block: Block,
    cache: BlockCache,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """A block's E step. If there is room, it keeps its labels and bounds for the next."""
    spare = int((cache_bytes - CACHED_BYTES) * block.n_samples) - center_bytes(*centers.shape)
    holds_rows = spare >= 4 * (block.n_features + 1) * block.n_samples
    state = cache.pop("state", None) or open_block(block.values, centers, spare, holds_rows)
    tallies, offsets, squares = state.step(block.values, block.weights, centers, afresh)
    factor = scale / state.scale
    sums = tallies[:, :3].copy(), offsets * factor, squares * factor * factor, [state.checksum()]
    if spare >= 0:
        cache["state"] = state
    return sums


def _repairers(rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The farthest rows, their weights and their labels. Centres make up the number."""
    far = farthest_rows(rows, centers, len(centers))
    values, weights = centers.copy(), np.ones(len(centers))
    values[: far.n_samples], weights[: far.n_samples] = far.values, far.row_weights()
    return values, weights, nearest_centers(values, centers)
