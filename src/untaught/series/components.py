"""A fitted series taken apart, and its gaps filled. Neither needs anything from the model."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solveh_banded

from untaught._base.report import Report, table
from untaught._tables.frames import Table
from untaught.series.gaps import interpolate
from untaught.series.prepared import Prepared
from untaught.series.seasons import FEWEST_CYCLES, Seasons, regression_effects
from untaught.series.time.timeline import Timeline

MOST_LAGS = 8  # of the autoregression that bridges gaps
ROWS_PER_LAG = 15
TREND_POINTS = 10  # without a season, the trend is as smooth as if it had so many cycles


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """A series as the sum of a trend, its seasons, what the regressors explain, and a remainder.

    Attributes
    ----------
    parts : dict of ndarray
        ``observed``, ``trend``, one such as ``season_12`` for each period, ``regressors`` if there
        are any, and ``remainder``. The first and the last are NaN at gaps and outliers.

    Examples
    --------
    >>> from untaught import AutoARIMA
    >>> parts = AutoARIMA(period=3).fit([4, 5, 9] * 6).decompose()
    >>> parts["trend"][:3].round(6), parts["season_3"][:3].round(6)
    (array([6., 6., 6.]), array([-2., -1.,  3.]))
    """

    parts: dict[str, np.ndarray]
    timeline: Timeline

    def __getitem__(self, name: str) -> Table:
        """One part: a pandas Series for pandas data, and otherwise an array."""
        return self.timeline.label(self.parts[name], name)

    def to_frame(self) -> Table:
        """Return the parts as a DataFrame: of polars for polars data, else of pandas."""
        return self.timeline.frame(self.parts, self.timeline.labels(0, self.timeline.length))

    def __repr__(self) -> str:
        rows = [(name, np.nanmin(x), np.nanmax(x), np.nanstd(x)) for name, x in self.parts.items()]
        header = ["", "lowest", "highest", "std"]
        return Report.of(f"The parts of {self.timeline.length:,} points", table(header, rows))


def take_apart(series: Prepared, values: np.ndarray) -> dict[str, np.ndarray]:
    """`values` are those of the series with their seasons. The parts are those of the class."""
    periods = tuple(p for p in series.periods if FEWEST_CYCLES * p < len(values))
    parts, rest = {}, values
    if series.X is not None:
        parts["regressors"] = regression_effects(values, series.X, round(min(periods, default=1)))
        rest = values - parts["regressors"]
    if periods:
        # The seasons that the past foretells and those that the future does have no lag together.
        forward, backward = np.zeros((2, len(periods), len(values)))
        Seasons.of(np.ascontiguousarray(rest), periods, forward)
        Seasons.of(rest[::-1].copy(), periods, backward)
        share = np.linspace(0, 1, len(values))
        seasons = share * forward + (1 - share) * backward[:, ::-1]
        parts = {f"season_{p:.5g}": one for p, one in zip(periods, seasons, strict=True)} | parts
        rest = rest - seasons.sum(axis=0)
    trend = _smooth(rest, max(periods, default=len(values) / TREND_POINTS))
    return {"observed": values, "trend": trend, **parts, "remainder": rest - trend}


def _smooth(values: np.ndarray, length: float) -> np.ndarray:
    """Local straight lines, with weights that fall to zero `length` points away."""
    from scipy.signal import fftconvolve

    level, reach = np.nanmean(values), max(length, 2.0)
    offsets = np.arange(-int(reach), int(reach) + 1) / reach
    weights, x = (1 - np.abs(offsets) ** 3) ** 3, interpolate(values - level)
    count, first, second = (
        fftconvolve(np.ones(len(x)), weights * offsets**k, "same") for k in range(3)
    )
    total, moment = (fftconvolve(x, weights * offsets**k, "same") for k in range(2))
    return level + (second * total - first * moment) / np.maximum(count * second - first**2, 1e-12)


def estimate_gaps(series: Prepared, values: np.ndarray) -> np.ndarray:
    """The series with its seasons, with each gap's expected value given both of its sides."""
    parts = take_apart(series, values)
    rest, gaps = parts.pop("remainder"), np.isnan(values)
    del parts["observed"]
    scale = np.nanmax(np.abs(rest)) or 1.0
    return np.where(gaps, sum(parts.values()) + scale * _bridged(rest / scale), values)


def _bridged(x: np.ndarray) -> np.ndarray:
    """With the gaps that give the least squared errors in an autoregression around zero."""
    known, polynomial = ~np.isnan(x), np.ones(1)
    for n_lags in range(min(MOST_LAGS, len(x) - 1), 0, -1):
        rows = sliding_window_view(x, n_lags + 1)[
            sliding_window_view(known, n_lags + 1).all(axis=1)
        ]
        if len(rows) >= ROWS_PER_LAG * n_lags:
            polynomial = np.r_[1, -np.linalg.lstsq(rows[:, -2::-1], rows[:, -1], 1e-6)[0]]
            break
    # The normal equations are banded, with the polynomial's autocovariances.
    terms = np.correlate(polynomial, polynomial, "full")
    half, gaps, x = len(polynomial) - 1, np.flatnonzero(~known), np.nan_to_num(x)
    bands, by_distance = np.zeros((min(half + 1, len(gaps)), len(gaps))), np.r_[terms[half:], 0]
    for k, band in enumerate(bands):
        band[: len(gaps) - k] = by_distance[np.minimum(gaps[k:] - gaps[: len(gaps) - k], half + 1)]
    bands[0] *= 1 + 1e-9
    pulls = -np.convolve(x, terms)[half + gaps]
    x[gaps] = solveh_banded(bands, pulls, lower=True) if len(gaps) > 1 else pulls / bands[0]
    return x
