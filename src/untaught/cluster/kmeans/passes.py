"""Single passes over any rows, for all the models that have centres."""

from typing import Any, NamedTuple

import numpy as np

from untaught._tables.arrays import FLOAT64
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans.nearest import nearest_centers, open_block, squares_to


class Sums(NamedTuple):
    """Each cluster's weight, and its sums of w (x - c) and of w (x - c)² about its centre c."""

    weights: np.ndarray
    offsets: np.ndarray
    squares: np.ndarray


def sums_about(rows: Rows, centers: np.ndarray) -> Sums:
    """One pass, in which each row joins its nearest centre."""
    centers = np.ascontiguousarray(centers, FLOAT64)

    def block_sums(block: Block) -> tuple[np.ndarray, ...]:
        state = open_block(block.values, centers)
        tallies, offsets, squares = state.step(block.values, block.weights, centers, True)
        return tallies[:, 0], offsets / state.scale, squares / state.scale / state.scale

    with np.errstate(over="ignore", invalid="ignore"):
        return Sums(*rows.add_up(block_sums))


def farthest_rows(rows: Rows, centers: np.ndarray, count: int) -> Block:
    """Up to `count` distinct rows that lie on no centre, from the farthest down."""

    def farthest(block: Block) -> Block:
        squares = squares_to(block.values, centers)
        far = np.flatnonzero((squares >= np.unique(squares)[-count:][0]) & (squares > 0))
        far = far[np.sort(np.unique(block.values[far], axis=0, return_index=True)[1])]
        return block.take(far[np.argsort(-squares[far], kind="stable")[:count]])

    parts = list(rows.each(farthest))
    values = np.concatenate([part.values for part in parts])
    weights = np.concatenate([part.row_weights() for part in parts])
    return farthest(Block(values, weights)) if len(values) else Block(values, weights)


def labels_and_sizes(model: Any, X: Any, rows: Rows) -> tuple[Any, np.ndarray]:
    """The nearest of a model's centres to each training row, and each centre's count or weight."""
    centers = model.cluster_centers_
    if (block := rows.resident) is None:
        sizes = sums_about(rows, centers).weights
        return model.predict(X), sizes if rows.weighted else sizes.astype(np.int64)
    labels = nearest_centers(block.values, centers)
    return labels, np.bincount(labels, block.weights, len(centers))
