"""Fuzzy memberships, and the pass that fuzzy c-means repeats."""

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.soft import cmeans
from untaught._runtime import tuning
from untaught._runtime.passes import Passes
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import FLOAT64
from untaught._tables.units import in_units, working_units


def memberships(X: np.ndarray, centers: np.ndarray, m: float, gaps: bool = False) -> np.ndarray:
    """`fuzzy_memberships` of checked arrays. If their types differ, it computes in the wider."""
    check_memory(len(X) * len(centers) * X.itemsize, "The memberships")
    dtype, scale = working_units(centers)
    dtype = np.promote_types(X.dtype, dtype)
    centers, out = in_units(centers, dtype, scale), np.empty((len(X), len(centers)), dtype)
    passes = FuzzyPasses(len(X), centers.shape, m, scale, gaps)
    for block in row_blocks(len(X), passes.block_work(X.dtype, dtype)):
        passes.memberships(X[block], centers, out[block])
    return out.astype(X.dtype, copy=False)


class FuzzyPasses:
    """The kernel's scratch, for passes over up to `n_samples` rows with centres of this shape.

    Centres are given times `scale`, and rows as they are. A pass is in the type of its centres.
    """

    def __init__(
        self, n_samples: int, shape: tuple[int, ...], m: float, scale: float, gaps: bool
    ) -> None:
        n_clusters, self._n_features = shape
        self.m, self.scale, self.gaps = m, scale, gaps
        self.row_work = n_clusters * (
            3 * shape[1] + tuning.MEMBERSHIP_COST + tuning.POWER_COST * (m != 2)
        )
        self._passes = Passes(
            n_samples, self.row_work, cmeans.scratch_size(n_clusters, shape[1], gaps), FLOAT64
        )

    def block_work(self, given: np.dtype, wanted: np.dtype) -> float:
        """The work that a row counts for in cutting blocks: more, if blocks must be converted."""
        copied = given != wanted or self.scale != 1
        return max(self.row_work, copied * tuning.CONVERSION_COST * self._n_features)

    def memberships(self, X: np.ndarray, centers: np.ndarray, out: np.ndarray) -> None:
        X = in_units(X, centers.dtype, self.scale)
        cmeans.memberships(
            X, self.gaps, centers, self.m, self._passes.scratch(len(X)).view(X.dtype), out
        )

    def sums(self, X: np.ndarray, weights: np.ndarray | None, centers: np.ndarray) -> np.ndarray:
        """For each cluster, the sums of pull, pull × d², weight × u² and pull × (x - centre).

        A row's pull on a centre is its weight in the centre's mean, weight × u^m × k^(m - 1).
        With gaps, the sums of pull over each column's known cells follow.
        """
        X = in_units(X, centers.dtype, self.scale)

        def accumulate(scratch: np.ndarray, sums: np.ndarray) -> None:
            cmeans.accumulate(X, self.gaps, weights, centers, self.m, scratch.view(X.dtype), sums)

        return self._passes.sum(
            accumulate, len(X), (len(centers), cmeans.sums_width(X.shape[1], self.gaps))
        )

    def radii(self, sums: np.ndarray) -> np.ndarray:
        """Each cluster's root mean squared distance by pull, scaled up for any gaps."""
        pulls = sums[:, -self._n_features :].mean(axis=1) if self.gaps else sums[:, 0]
        return np.sqrt(sums[:, 1] / np.maximum(pulls, np.finfo(FLOAT64).tiny)) / self.scale

    def objective(self, spreads: np.ndarray) -> float:
        """The sum of weight × u^m × d² in the data's units, from each cluster's pull × d²."""
        return float(spreads.sum()) * len(spreads) ** (1 - self.m) / self.scale / self.scale
