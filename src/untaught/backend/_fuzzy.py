"""Fuzzy memberships, and the pass that fuzzy c-means repeats."""

import math
from typing import Any

import numpy as np

from untaught._kernels.soft import cmeans
from untaught.backend._arrays import as_matrix, check_column_order
from untaught.backend._checks import check_memory, check_real
from untaught.backend._scratch import HasScratch, shard_sums, thread_scratch
from untaught.backend._threads import row_blocks, shards_for, threads_for

SHARE_COST, POWER_COST = 12, 60  # multiply-adds that one membership, and one power, are worth
SAFE_MAGNITUDE = 2.0**20  # up to this, and down to its inverse, squares need no scaling
WIDEST_VECTOR = 16


def fuzzy_memberships(X: Any, centers: Any, m: float = 2.0) -> np.ndarray:
    """Compute each row's degree of membership in each cluster.

    The membership of a row at distance ``d[c]`` from centre ``c`` is proportional to
    ``d[c] ** (-2 / (m - 1))``. A row that lies on centres is shared equally among them.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)
    m : float, default=2.0
        The fuzzifier, above 1.

    Returns
    -------
    ndarray of shape (n_samples, n_clusters)
        Rows that sum to 1, in float32 if `X` is.

    Examples
    --------
    >>> from untaught import backend
    >>> backend.fuzzy_memberships([[0.0], [1.0], [2.0]], [[0.0], [4.0]], m=2)
    array([[1. , 0. ],
           [0.9, 0.1],
           [0.5, 0.5]])
    """
    m = check_real("m", m, above=1)
    check_column_order(centers, "centers", X)
    X = as_matrix(X)
    centers = as_matrix(centers, "centers")
    if centers.shape[1] != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but centers has {centers.shape[1]}.")
    return memberships(X, centers, m)


def memberships(X: np.ndarray, centers: np.ndarray, m: float) -> np.ndarray:
    """`fuzzy_memberships` of checked arrays. If their types differ, it computes in the wider."""
    check_memory(len(X) * len(centers) * centers.itemsize, "The memberships")
    dtype = np.promote_types(X.dtype, centers.dtype)
    centers = centers.astype(np.float64 if is_remote(centers) else dtype, copy=False)
    out = np.empty((len(X), len(centers)), centers.dtype)
    passes = FuzzyPasses(len(X), centers, m, safe_scale(centers))
    for block in row_blocks(len(X), passes.row_work):
        passes.memberships(X[block].astype(centers.dtype, copy=False), centers, out[block])
    return out.astype(X.dtype, copy=False)


def is_remote(centers: np.ndarray) -> bool:
    """Whether float32 is too narrow for the squared distances to both these and ordinary points."""
    return bool(np.abs(centers).max() > 2.0**40)


def safe_scale(points: np.ndarray) -> float:
    """A power of two that keeps squared distances among such points within their type's range.

    A few huge points, such as a code for "no data", must not make the others underflow.
    """
    magnitudes = np.abs(points).max(axis=1).tolist()
    if 0 < (largest := max(magnitudes)) < 1 / SAFE_MAGNITUDE:
        return 2.0 ** min(-math.frexp(largest)[1], np.finfo(points.dtype).maxexp - 1)
    typical = min(filter(None, magnitudes), default=0)
    return 2.0 ** -math.frexp(typical / SAFE_MAGNITUDE)[1] if typical > SAFE_MAGNITUDE else 1.0


class FuzzyPasses(HasScratch):
    """The kernel's buffers, for passes over up to `n_samples` rows with centres like `centers`."""

    def __init__(self, n_samples: int, centers: np.ndarray, m: float, scale: float) -> None:
        n_clusters, n_features = centers.shape
        self.m, self.scale = m, scale
        self.row_work = n_clusters * (3 * n_features + SHARE_COST + POWER_COST * (m != 2))
        size = (n_features + 2 * n_clusters) * cmeans.TILE_ROWS
        self._scratch = thread_scratch(threads_for(n_samples * self.row_work), size, centers.dtype)
        self._scaled = np.zeros((n_clusters + 1, n_features), centers.dtype)

    def memberships(self, X: np.ndarray, centers: np.ndarray, out: np.ndarray) -> None:
        np.multiply(centers, self.scale, out=self._scaled[:-1])
        cmeans.memberships(X, self._scaled, self.scale, self.m, self._scratch, out)

    def sums(self, X: np.ndarray, weights: np.ndarray | None, centers: np.ndarray) -> np.ndarray:
        """For each cluster, the sums of pull, pull × d², weight × u² and pull × (x - centre).

        A pull is weight × u^m × k^(m - 1), and d is a distance times the scale. Padding follows.
        """
        n_clusters, n_features = centers.shape
        width = 3 + n_features + WIDEST_VECTOR
        n_shards = shards_for(len(X), self.row_work, 8 * n_clusters * width)
        sums = shard_sums(n_shards, n_clusters, width)
        np.multiply(centers, self.scale, out=self._scaled[:-1])
        cmeans.accumulate(
            X, weights, centers, self._scaled, self.scale, self.m, self._scratch, sums
        )
        return sums[:, :n_clusters].sum(axis=0) if n_shards > 1 else sums[0]

    def move(
        self, sums: np.ndarray, centers: np.ndarray
    ) -> tuple[np.ndarray, float, float, int | None]:
        """The new centres, followed by what `cmeans.move` returns."""
        moved = np.empty_like(centers)
        return moved, *cmeans.move(sums, centers, self.scale, moved)

    def objective(self, spreads: np.ndarray) -> float:
        """The sum of weight × u^m × d² in the data's units, from each cluster's pull × d²."""
        return float(spreads.sum()) * len(spreads) ** (1 - self.m) / self.scale / self.scale
