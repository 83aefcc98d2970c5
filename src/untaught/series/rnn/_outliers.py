"""Wild values: isolated ones, so far out that least squares would see no others."""

import numpy as np
from scipy.ndimage import median_filter

APART = 3  # times as far out as the farthest ordinary value
RARE = 50  # at most one value in so many is wild, or else two. More are part of the process.
FEWEST_VALUES = 10
SPORADIC = 10  # in a mostly flat series, as of rare sales, so many times the least step is usual
YEARS = (12, 52, 53, 364, 365, 366)  # in months, weeks and days


def find_spikes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times and heights of the few values that stand out from all others, if any do."""
    times = np.flatnonzero(~np.isnan(values))
    known, most = values[times], max(2, len(times) // RARE)
    if len(times) < FEWEST_VALUES:
        return times[:0], known[:0]
    heights = np.abs(known - median_filter(known, 5, mode="mirror"))
    steps = np.abs(np.diff(known))
    usual_step = np.quantile(steps, 0.6)
    if not usual_step and steps.any():
        usual_step = SPORADIC * steps[steps > 0].min()
    tallest = np.argpartition(-heights, most)[: most + 1]
    tallest = tallest[np.argsort(-heights[tallest])]
    apart = heights[tallest[:-1]] > APART * np.maximum(heights[tallest[1:]], usual_step)
    spikes = tallest[: apart.argmax() + 1 if apart.any() else 0]
    return times[spikes], heights[spikes]


def are_seasonal(spikes: np.ndarray, period: int) -> bool:
    """Whether most lie a period or a year from another. Two seasons are too few to show more."""
    lags = np.array([period, *YEARS] if period > 1 else YEARS)
    paired = np.isin(spikes[:, None] + np.r_[lags, -lags], spikes).any(axis=1)
    return bool(2 * paired.sum() > len(spikes))


def bridged(values: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """A copy with a line drawn through each wild value. With none to follow, it becomes a gap."""
    values = values.copy()
    values[wild] = np.nan
    times = np.flatnonzero(~np.isnan(values))
    values[wild] = np.interp(wild, times, values[times], right=np.nan)
    return values


def returns_at_once(before: float, here: float, after: float) -> bool:
    return bool(min(abs(here - before), abs(here - after)) > APART * abs(after - before))
