"""Single passes over any rows, for all the models that have centres."""

from typing import Any, NamedTuple

import numpy as np

from untaught._tables.rows import Rows
from untaught._tables.streams import Stream
from untaught.cluster.kmeans.nearest import cluster_sums, nearest_centers, squares_to


class Sums(NamedTuple):
    """Each cluster's weight, and its sums of w (x - c) and of w (x - c)² about its centre c."""

    weights: np.ndarray
    offsets: np.ndarray
    squares: np.ndarray


def sums_about(rows: Rows, centers: np.ndarray) -> Sums:
    """One pass, in which each row joins its nearest centre."""
    with np.errstate(over="ignore", invalid="ignore"):
        return Sums(*rows.add_up(lambda block: cluster_sums(block.values, block.weights, centers)))


def farthest_rows(rows: Rows, centers: np.ndarray, count: int) -> Rows:
    """Up to `count` distinct rows that lie on no centre, from the farthest down."""

    def farthest(block: Rows) -> Rows:
        squares = squares_to(block.values, centers)
        far = np.flatnonzero((squares >= np.unique(squares)[-count:][0]) & (squares > 0))
        far = far[np.sort(np.unique(block.values[far], axis=0, return_index=True)[1])]
        return block.take(far[np.argsort(-squares[far], kind="stable")[:count]])

    parts = list(rows.each(farthest))
    values = np.concatenate([part.values for part in parts])
    weights = np.concatenate([part.row_weights() for part in parts])
    return farthest(Rows(values, weights)) if len(values) else Rows(values, weights)


def labels_and_sizes(model: Any, X: Any, rows: Rows) -> tuple[Any, np.ndarray]:
    """The nearest of a model's centres to each training row, and each centre's count or weight."""
    centers = model.cluster_centers_
    if isinstance(rows, Stream):
        sizes = sums_about(rows, centers).weights
        return model.predict(X), sizes if rows.weighted else sizes.astype(np.int64)
    labels = nearest_centers(rows.values, centers)
    return labels, np.bincount(labels, rows.weights, len(centers))
