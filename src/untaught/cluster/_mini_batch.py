"""Mini-batch k-means (Sculley 2010): each centre is the running mean of the rows that it won.

Alone, that would leave the centres wherever the first rows of a sorted or drifting stream put
them. So a batch that they serve much worse than the earlier rows is first clustered together with
those, for which the centres stand in.
"""

from dataclasses import dataclass, replace

import numpy as np

from untaught._core.progress import Progress
from untaught._core.randomness import RandomState, as_generator
from untaught._core.rows import Rows, add_up
from untaught.backend._kmeans import nearest_centers, refuse_non_finite
from untaught.cluster._lloyd import Search
from untaught.cluster._seeding import representative
from untaught.cluster._streamed_lloyd import Sums, moved_centers, sums_about

SURPRISE = 3  # a batch's mean squared distance, over that of the earlier rows
ENOUGH_ROWS = 30  # a smaller batch needs more, since chance alone can make it surprising


@dataclass(frozen=True)
class Tally:
    """All the rows so far, each in the cluster that it joined."""

    centers: np.ndarray  # float64, rounded to the model's type
    weights: np.ndarray
    inertias: np.ndarray
    column_inertias: np.ndarray


def absorb(old: Tally, rows: Rows, search: Search, random_state: RandomState) -> Tally:
    """Take in finite rows whose weights are all positive."""
    centers, inertias = old.centers, old.inertias
    sums = sums_about(rows, centers)
    if not (mean_square := sums.squares.sum() / sums.weights.sum()) < np.inf:
        refuse_non_finite(centers.astype(rows.dtype))
    if search.refine is not False and _is_surprising(old, mean_square, rows.n_samples):
        earlier = Rows(centers.astype(rows.dtype), old.weights).present()
        rng = as_generator(random_state)
        centers = _regrouped(earlier, rows, replace(search, init=centers, refine=True), rng)
        sums = Sums(*add_up([sums_about(rows, centers), sums_about(earlier, centers)]))
        inertias = np.bincount(nearest_centers(old.centers, centers), inertias, len(centers))
    else:
        sums = sums._replace(weights=sums.weights + old.weights)
    moved = moved_centers(centers, sums, rows.dtype, search.spherical)
    shifts = moved - centers
    squares = sums.squares + shifts * (sums.weights[:, None] * shifts - 2 * sums.offsets)
    squares = squares.clip(min=0)
    columns = old.column_inertias + squares.sum(axis=0)
    return Tally(moved, sums.weights, inertias + squares.sum(axis=1), columns)


def _is_surprising(old: Tally, mean_square: float, n_samples: int) -> bool:
    total, evidence = old.weights.sum(), min(n_samples / ENOUGH_ROWS, 1)
    return bool(total > 0 and evidence * mean_square > SURPRISE * old.inertias.sum() / total)


def _regrouped(earlier: Rows, rows: Rows, search: Search, rng: np.random.Generator) -> np.ndarray:
    sample = representative(rows, search.init, rng)
    weights = [part.row_weights() for part in (earlier, sample)]
    both = Rows(np.vstack([earlier.values, sample.values]), np.concatenate(weights))
    if both.n_samples < search.n_clusters:
        return search.init
    return search.run(both, rng, Progress(False, "KMeans")).centers.astype(np.float64)
