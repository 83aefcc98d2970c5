"""The rows that a soft clustering works on, and the centres that it starts from."""

import math
from typing import Any

import numpy as np

from untaught._core.progress import Progress
from untaught._core.rows import Rows
from untaught.backend._arrays import as_weights
from untaught.backend._checks import check_integer
from untaught.cluster.kmeans import KMeans

LLOYD_ITERATIONS = 10  # enough to rank seedings and to bring centres into the thick of their groups
MANY_CLUSTERS = 12  # with so many, even the best of several seedings often misses a group


def weighted_rows(values: np.ndarray, sample_weight: Any) -> tuple[Rows, float]:
    """The rows of positive weight, and the unit of their weights, which float32 can then hold."""
    weights = as_weights(sample_weight, len(values))
    if weights is None:
        return Rows(values), 1.0
    unit = 2.0 ** (math.frexp(weights.max())[1] - 1)
    rows = Rows(values, weights / unit)
    return rows if weights.all() else rows.take(np.flatnonzero(weights)), unit


def read_n_init(n_init: Any) -> int | None:
    """The number of starts; None for "auto"."""
    return None if isinstance(n_init, str) and n_init == "auto" else check_integer("n_init", n_init)


def kmeans_centers(
    rows: Rows, n_clusters: int, init: str, alone: bool, rng: np.random.Generator
) -> np.ndarray:
    """The centres of a brief k-means. If this start is `alone`, k-means searches for a good one."""
    model = KMeans(n_clusters, init=init, max_iter=LLOYD_ITERATIONS, random_state=rng)
    model.n_init = "auto" if alone else 1
    model.refine = "auto" if alone and n_clusters >= MANY_CLUSTERS else False
    model._cosine_ = False
    with np.errstate(over="ignore", invalid="ignore"):
        centers = model._solve(rows, Progress(False, "KMeans")).results()[0]
    return centers.astype(rows.values.dtype)
