"""Intervals that allow for a model having been chosen and estimated from the series itself.

A model's own standard errors take it to be right, and on real series they cover 80 to 87% where
they claim 95%. The constants here were chosen by the interval score on the M1, M3, M4 and Tourism
competitions. Their effect fades as the series grows, so a long one that does follow its model
keeps the model's intervals.
"""

from typing import NamedTuple

import numpy as np

from untaught.series.distribution import Distribution

# From n observations, the variance grows by this / n for the errors in the coefficients and in the
# choice of order. What it gains after the first step depends on them more, and grows by the sum.
SHORT_SERIES, SHORT_SERIES_GROWTH = 12, 17
RECENT_SHARE = 0.6  # of the variance, that follows the size of the latest errors
RECENT_RANGE = 0.72, 5  # times the usual size: a calm spell is not trusted to last
TREND_ERROR = 0.6  # of any change that a forecast extrapolates: trends end
LARGEST_TREND_ERROR = 2.5  # times the standard error, so that a precise trend stays precise
LEAST_DF, POINTS_PER_DF = 4, 50  # of Student's t


class Outlook(NamedTuple):
    """What a model says of the next points, each as series × steps."""

    mean: np.ndarray
    std: np.ndarray
    extrapolation: np.ndarray  # the part of the mean that continues a trend
    recent: np.ndarray  # a column: the size of its latest errors over that of all


class Spread(NamedTuple):
    """Forecast errors as the sum of two independent parts, given by their standard deviations."""

    mean: np.ndarray
    own: np.ndarray  # correlated from step to step as the model says
    lasting: np.ndarray  # the same draw at every step
    df: np.ndarray
    skew: np.ndarray | None = None

    def distribution(self) -> Distribution:
        scale = np.hypot(self.own, self.lasting) * np.sqrt(1 - 2 / self.df)
        return Distribution(self.mean, scale, self.df, self.skew)

    def paths(self, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Futures of a single series, from the model's standard normal errors: paths × steps."""
        shape, angle = (len(errors), 1), np.arctan2(self.lasting, self.own)
        normal = np.cos(angle) * errors + np.sin(angle) * rng.standard_normal(shape)
        return self.distribution().at(normal * np.sqrt(self.df / rng.chisquare(self.df, shape)))


def calibrate(outlook: Outlook, n: np.ndarray, disagreement: np.ndarray | float = 0) -> Spread:
    """For fits to `n` observations. `disagreement` is the deviation among a blend's members."""
    mean, std, extrapolation, recent = outlook
    first = np.divide(std[:, :1], std, out=np.ones_like(std), where=std > std[:, :1])
    growth = 1 + (SHORT_SERIES + SHORT_SERIES_GROWTH * (1 - first * first)) / np.maximum(n, 1)
    growth *= 1 + RECENT_SHARE * (recent.clip(*RECENT_RANGE) ** 2 - 1)
    lasting = np.minimum(TREND_ERROR * np.abs(extrapolation), LARGEST_TREND_ERROR * std)
    lasting = np.hypot(lasting, disagreement)
    return Spread(mean, std * np.sqrt(growth), lasting, LEAST_DF + n // POINTS_PER_DF)
