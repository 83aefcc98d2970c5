"""The variance of a network's forecast errors: its growth with the horizon, and its present level.

The growth is measured on validation forecasts, then extrapolated. The level follows a GARCH(1, 1)
model with fixed weights, since errors come in calm and rough spells:

    recent = MEMORY recent + (1 - MEMORY) error²,  at each point
    variance of the error j + 1 points on = usual + RECENT_SHARE PERSISTENCE^j (recent - usual)
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.signal import lfilter
from scipy.special import stdtrit

from untaught.series.rnn._linear_path import LINEAR_PATH, LinearPath
from untaught.series.rnn._outliers import APART
from untaught.storage.fields import (
    FLAG,
    REAL,
    Array,
    Record,
    whole,
)

PRIOR_TRIALS = 10  # independent validation errors that weigh as much as the linear theory
MEMORY, RECENT_SHARE = 0.9, 0.8  # on real series, weights fitted to each one cover no better
PERSISTENCE = MEMORY + RECENT_SHARE * (1 - MEMORY)
RECENT_ERRORS = (1 + MEMORY) / (1 - MEMORY)  # a plain mean of so many is as noisy as `recent`
LARGEST_ERROR = 1e100  # sums of its square stay finite

# These matter for short series. They were set on those of the M1, M3 and Tourism competitions.
ERRORS_PER_DEGREE = 3  # of freedom: errors are not normal, and the terms were chosen to fit them
DRIFT_DOUBT = 4  # it would be 1 if drifts never changed
PULL_DOUBT, PULL_STEPS = 25, 10  # a short random walk often looks as if it had a mean


@dataclass(frozen=True)
class Uncertainty:
    growth: np.ndarray  # the variance at each of the first horizons, over that at the first
    path: LinearPath  # the plain autoregression
    summed: bool  # the steps are differences, whose errors add up
    usual: float  # the mean square of all one-step errors
    recent: float
    n_errors: int
    largest: float  # of the sizes of the errors that the levels count
    latest: float = math.nan  # an error that the levels do not count yet: it may prove wild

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
        linear = np.cumsum(path.shock_shares(steps, summed))
        theory = np.mean(past**2) * linear
        trials = np.minimum(counts, span / np.arange(1, steps + 1))
        trust = np.minimum(trials / (trials + PRIOR_TRIALS), np.where(observed < theory, 0.5, 1))
        variances = np.maximum.accumulate(trust * observed + (1 - trust) * theory)
        growth = variances / variances[0] if variances[0] else linear
        # Errors at points that the path was fitted to are too small, by Akaike's final ratio.
        optimism = (path.n_samples + path.n_parameters) / (path.n_samples - path.n_parameters)
        usual = float(optimism * max(variances[0], theory[0]))
        recent = _smoothed(usual, optimism * past**2)
        return cls(growth, path, summed, usual, recent, len(past), float(np.abs(past).max()))

    def are_suspect(self, errors: np.ndarray | float) -> np.ndarray:
        """Whether their values may be wild. A series that never varied gives no measure of that."""
        return np.greater(np.abs(errors), APART * self.largest or math.inf)

    def after(self, errors: np.ndarray, revoke: bool) -> Self:
        """Take in further one-step errors, with NaN for none. `revoke` forgets the one before."""
        errors = np.append(math.nan if revoke else self.latest, errors)
        usual, recent, n = self._levels(errors[:-1])
        largest = float(np.fmax.reduce(np.abs(errors[:-1]), initial=self.largest))
        latest = float(errors[-1])
        return replace(self, usual=usual, recent=recent, n_errors=n, largest=largest, latest=latest)

    def _levels(self, errors: np.ndarray) -> tuple[float, float, int]:
        squares = np.minimum(np.abs(errors[~np.isnan(errors)]), LARGEST_ERROR) ** 2
        n = self.n_errors + len(squares)
        usual = float(self.usual + (squares - self.usual).sum() / n)
        return usual, _smoothed(self.recent, squares), n

    def half_width(self, level: float) -> float:
        """In standard errors, by Student's t."""
        return -float(stdtrit(max(self.n_errors / ERRORS_PER_DEGREE, 2), (1 - level) / 2))

    def variances(self, steps: int) -> np.ndarray:
        """At each horizon, allowing for the errors in the estimates of the level and the drift."""
        shares = self.path.shock_shares(steps, self.summed)
        linear = np.cumsum(shares)
        weight = RECENT_SHARE * lfilter([1], [1, -PERSISTENCE], shares) / linear
        usual, recent, n_errors = self._levels(np.array([self.latest]))
        level = usual + weight * (recent - usual)
        student = 1 / (1 - 2 * (weight**2 / RECENT_ERRORS + 1 / n_errors))  # t's variance
        return level * self._extended(linear) * student * (1 + self._doubt(np.arange(steps)))

    def _doubt(self, horizons: np.ndarray) -> np.ndarray:
        """The share of variance that comes from not knowing the drift, or the pull of the mean."""
        if self.summed:
            return DRIFT_DOUBT * horizons / self.path.n_samples
        persistence = max(self.path.lags.sum(), 0) ** 2
        return PULL_DOUBT * persistence * np.minimum(horizons, PULL_STEPS) / self.path.n_samples

    def _extended(self, linear: np.ndarray) -> np.ndarray:
        """Past the horizons measured, the variance grows as the autoregression's does.

        While it is below the autoregression's own, as on a chaotic series, it keeps up any faster
        growth.
        """
        known, steps = len(self.growth), len(linear)
        if steps <= known:
            return self.growth[:steps]
        last = self.growth[-1]
        power = min(np.log2(last / self.growth[(known - 1) // 2]), 4)
        catching_up = last * (np.arange(known + 1, steps + 1) / known) ** power
        own = linear[known:] * self.path.variance / max(self.usual, 1e-30)
        beyond = np.maximum(last * linear[known:] / linear[known - 1], np.minimum(catching_up, own))
        return np.concatenate([self.growth, beyond])


def _smoothed(start: float, squares: np.ndarray) -> float:
    fading = MEMORY ** np.arange(len(squares))[::-1]
    return float(MEMORY ** len(squares) * start + (1 - MEMORY) * (fading * squares).sum())


UNCERTAINTY = Record(
    Uncertainty,
    growth=Array("f8", "n_steps", finite=False),
    path=LINEAR_PATH,
    summed=FLAG,
    usual=REAL,
    recent=REAL,
    n_errors=whole(1),
    largest=REAL,
    latest=REAL,
)
