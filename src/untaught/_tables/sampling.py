"""Samples of rows: one row from each of some equal stretches of the table (stratified sampling).

Sorted rows are therefore covered evenly. The place within each stretch is random, or without a
generator follows the golden ratio, so that the sample is in step with no period of the rows.
"""

from functools import lru_cache

import numpy as np

from untaught._tables.rows import Block, Rows

GOLDEN = (5**0.5 - 1) / 2


def _places(size: int, rng: np.random.Generator | None) -> np.ndarray:
    return np.arange(size) * GOLDEN % 1 if rng is None else rng.random(size)


def _one_of_each_stretch(n_samples: int, size: int, rng: np.random.Generator | None) -> np.ndarray:
    edges = np.arange(size + 1) * n_samples // size
    return edges[:-1] + (_places(size, rng) * np.diff(edges)).astype(np.intp)


@lru_cache(maxsize=32)
def _fixed_positions(n_samples: int, size: int) -> np.ndarray:
    positions = _one_of_each_stretch(n_samples, size, None)
    positions.flags.writeable = False
    return positions


def even_positions(n_samples: int, size: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The rising, distinct positions of `size` rows, or of all if there are no more."""
    if n_samples <= size:
        return np.arange(n_samples)
    if rng is None:
        return _fixed_positions(n_samples, size)
    return _one_of_each_stretch(n_samples, size, rng)


def weighted_positions(rows: Rows, size: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The positions of `size` draws in proportion to the rows' weights. Heavy rows repeat."""
    return rows.quantiles((np.arange(size) + _places(size, rng)) / size)


def even_sample(rows: Rows, size: int, rng: np.random.Generator | None = None) -> Block:
    """At most `size` rows in memory that stand for all. Weighted rows keep their total weight."""
    if rows.n_samples <= size:
        return rows.gathered()
    if not rows.weighted:
        return rows.take(even_positions(rows.n_samples, size, rng))
    drawn = rows.take(weighted_positions(rows, size, rng))
    drawn.weights = np.full(size, rows.total_weight / size)
    return drawn
