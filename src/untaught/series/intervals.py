"""Intervals that allow for a model having been chosen and estimated from the series itself.

A model's own standard errors take it to be right, and on real series they cover 80 to 87% where
they claim 95%. The corrections, which the kernel states, fade as the series grows, so that a long
one that does follow its model keeps the model's intervals.
"""

from dataclasses import dataclass

import numpy as np

from untaught._kernels.series import blending
from untaught._runtime import tuning
from untaught.series.distribution import Distribution
from untaught.series.fits import threads_for_series


@dataclass(slots=True)
class Outlooks:
    """What one to four models say of the next points of some series.

    Each member has four rows of series × steps: the mean, its standard error, the part of the mean
    that continues a trend, and the part of the standard error that comes from the regression.
    """

    rows: np.ndarray
    recent: np.ndarray  # members × series: the size of the latest errors over that of all
    counts: np.ndarray  # of each series' observations
    priors: np.ndarray | None = None  # series × members, if there are several
    roots: np.ndarray | None = None  # where the first member forecasts square roots
    skew: np.ndarray | None = None
    has_regressors: bool = False  # whose effects the first member estimated for all

    @classmethod
    def empty(cls, n_members: int, counts: np.ndarray, steps: int) -> "Outlooks":
        n = len(counts)
        return cls(np.zeros((n_members, 4, n, steps)), np.empty((n_members, n)), counts)

    def distribution(self, shares: np.ndarray | None = None) -> Distribution:
        _, _, n, steps = self.rows.shape
        out, df = np.empty((2, n, steps)), np.empty((n, 1))
        members = self.rows, self.recent, self.priors, self.roots
        n_threads = threads_for_series(n, tuning.FILTER_WORK * n * steps)
        blending.combine(*members, self.counts, self.has_regressors, out, df, shares, n_threads)
        return Distribution(out[0], out[1], df, self.skew)

    def _shares(self) -> tuple[Distribution, np.ndarray]:
        shares = np.empty((1 + len(self.rows), self.rows.shape[-1]))
        return self.distribution(shares).row(0), shares

    def weights(self) -> np.ndarray:
        """Of a single series, as members × steps."""
        return self._shares()[1][1:]

    def paths(self, errors: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Futures of a single series, from each member's independent, standard normal errors.

        All are paths × steps. A wrong trend or a wrong member is one draw for the whole path.
        """
        predicted, (lasting, *weights) = self._shares()
        own = sum(np.sqrt(weight) * one for weight, one in zip(weights, errors, strict=True))
        shape, df = (len(errors[0]), 1), predicted.df
        assert df is not None
        normal = np.sqrt(1 - lasting**2) * own + lasting * rng.standard_normal(shape)
        return predicted.at(normal * np.sqrt(df / rng.chisquare(df, shape)))
