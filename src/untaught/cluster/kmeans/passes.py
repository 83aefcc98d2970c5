"""Single passes over any rows, for all the models that have centres."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans.nearest import Matrix, nearest_centers, open_block, sparse_steps


class Sums(NamedTuple):
    """Each cluster's weight, and its sums of w (x - c) and of w (x - c)² about its centre c."""

    weights: np.ndarray
    offsets: np.ndarray
    squares: np.ndarray
    known: np.ndarray  # the weight of each column's known cells; without gaps, one column for all

    def mean_offsets(self) -> np.ndarray:
        """The way from each centre to its mean, which is zero where nothing is known."""
        return self.offsets / np.where(self.known > 0, self.known, np.inf)


def sums_about(rows: Rows, centers: np.ndarray) -> Sums:
    """One pass, in which each row joins its nearest centre."""
    centers, gaps = np.ascontiguousarray(centers, FLOAT64), rows.missing is not None
    return Sums(*rows.add_up(lambda block: passes_over(block, centers, gaps)(centers)))


def passes_over(
    block: Block, like: np.ndarray, gaps: bool, spare_bytes: int = -1
) -> Callable[[np.ndarray], Sums]:
    """`sums_about` for any float64 centres that are `like` these in number and size.

    With spare memory, later passes cost less. Only the first gives the sums of squares.
    """
    values, weights = block.values, block.weights

    def sparse_pass(centers: np.ndarray) -> Sums:
        totals, offsets, squares = sparse_steps().cluster_sums(values, weights, centers)
        return Sums(totals, offsets, squares, totals[:, None])

    def dense_pass(centers: np.ndarray) -> Sums:
        tallies, offsets, squares, known = state.step(values, weights, centers, False)
        with np.errstate(over="ignore", invalid="ignore"):
            offsets, squares = offsets / state.scale, squares / state.scale / state.scale
        totals = tallies[:, 0].copy()
        return Sums(totals, offsets, squares, known.copy() if gaps else totals[:, None])

    if block.sparse:
        return sparse_pass
    state = open_block(values, like, gaps, spare_bytes, spare_bytes >= 0)
    return dense_pass


def labels_and_squares(block: Block, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance from that."""
    squares = np.empty(block.n_samples)
    return nearest_centers(block.values, centers, squares, None, block.missing is not None), squares


def as_centers(values: Matrix, fill: np.ndarray | None) -> np.ndarray:
    """A few rows of any kind as a dense array. Any gaps take their values from `fill`."""
    values = values if isinstance(values, np.ndarray) else values.toarray()
    return values if fill is None else np.where(np.isnan(values), fill, values)


def farthest_rows(rows: Rows, centers: np.ndarray, count: int) -> Block:
    """Up to `count` distinct rows that lie on no centre, from the farthest down.

    They are dense, and their nearest centres fill their gaps.
    """

    def farthest(block: Block) -> Block:
        labels, squares = labels_and_squares(block, centers)
        far = np.flatnonzero((squares >= np.unique(squares)[-count:][0]) & (squares > 0))
        if block.sparse:  # equal rows have equal products, and other rows all but never
            keys = block.values[far] @ np.random.default_rng(0).random(block.n_features)
        else:
            keys = as_centers(block.values[far], centers[labels[far]]).astype(FLOAT64)
        far = far[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
        far = far[np.argsort(-squares[far], kind="stable")[:count]]
        values = as_centers(block.values[far], centers[labels[far]])
        return Block(values.astype(block.dtype), block.row_weights()[far])

    parts = list(rows.each(farthest))
    values = np.concatenate([part.values for part in parts])
    weights = np.concatenate([part.row_weights() for part in parts])
    return farthest(Block(values, weights)) if len(values) else Block(values, weights)
