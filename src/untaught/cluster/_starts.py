"""The rows that a soft clustering works on, and the centres that it starts from."""

import math

import numpy as np

from untaught._base.progress import Progress
from untaught._tables.rows import Block, Rows
from untaught.cluster.kmeans._lloyd import Search

LLOYD_ITERATIONS = 10  # enough to rank seedings and to bring centres into the thick of their groups
MANY_CLUSTERS = 12  # with so many, even the best of several seedings often misses a group


def weighted_rows(rows: Rows) -> tuple[Rows, float]:
    """The rows of positive weight, and the unit of their weights, which float32 can then hold."""
    if not rows.weighted:
        return rows, 1.0
    heaviest = max(rows.each(lambda block: block.row_weights().max()))
    unit = 2.0 ** (math.frexp(heaviest)[1] - 1)
    return rows.apply(lambda b: Block(b.values, b.row_weights() / unit)).present(), unit


def kmeans_centers(
    rows: Rows, n_clusters: int, init: str, alone: bool, rng: np.random.Generator
) -> np.ndarray:
    """The centres of a brief k-means. For a fit's only start, `alone`, it searches harder."""
    refine = None if alone and n_clusters >= MANY_CLUSTERS else False
    search = Search(n_clusters, init, None if alone else 1, refine, LLOYD_ITERATIONS)
    return search.run(rows, rng, Progress(False, "KMeans")).centers
