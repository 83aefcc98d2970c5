"""How a network's forecast errors grow with the horizon: measured first, then extrapolated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught.neural.linear_path import LinearPath

PRIOR_TRIALS = 10  # independent validation errors that weigh as much as the linear theory


@dataclass(frozen=True)
class Uncertainty:
    measured: np.ndarray  # the variance at each of the first horizons
    path: LinearPath  # the plain autoregression
    summed: bool  # the steps are differences, whose errors add up
    n_points: int  # that the path was fitted to

    @classmethod
    def of(
        cls, errors: np.ndarray, span: int, past: np.ndarray, path: LinearPath, summed: bool
    ) -> Self:
        """From rows of errors of forecasts that start within `span` points, and all one-step ones.

        Overlapping forecasts share their errors, so far horizons lean on the theory. So does a
        span that was quieter than the past, since the calm may not last.
        """
        steps = errors.shape[1]
        squares = (np.cumsum(errors, axis=1) if summed else errors) ** 2
        counts = np.count_nonzero(~np.isnan(squares), axis=0)
        observed = np.nansum(squares, axis=0) / np.maximum(counts, 1)
        theory = np.mean(past**2) * path.error_growth(steps, summed)
        trials = np.minimum(counts, span / np.arange(1, steps + 1))
        trust = np.minimum(trials / (trials + PRIOR_TRIALS), np.where(observed < theory, 0.5, 1))
        variances = np.maximum.accumulate(trust * observed + (1 - trust) * theory)
        fitted = path.n_parameters / len(past)  # the linear path has seen these points too
        return cls(variances * (1 + fitted) / (1 - fitted), path, summed, len(past))

    def variances(self, steps: int) -> np.ndarray:
        """At each horizon. An error in the estimated drift adds up too."""
        return self._extended(steps) * (1 + self.summed * np.arange(steps) / self.n_points)

    def _extended(self, steps: int) -> np.ndarray:
        """Past those measured, they grow as the autoregression's do.

        While they are below its own, as on a chaotic series, they keep up any faster growth.
        """
        known = len(self.measured)
        if steps <= known:
            return self.measured[:steps]
        growth, last = self.path.error_growth(steps, self.summed), self.measured[-1]
        halfway = self.measured[(known - 1) // 2]
        power = min(np.log2(last / halfway), 4) if halfway else 0
        catching_up = last * (np.arange(known + 1, steps + 1) / known) ** power
        beyond = np.maximum(
            last * growth[known:] / growth[known - 1],
            np.minimum(catching_up, self.path.variance * growth[known:]),
        )
        return np.concatenate([self.measured, beyond])
