"""Wild values: isolated ones, so far out that least squares would see no others."""

import numpy as np
from scipy.ndimage import median_filter

APART = 3  # times as far out as the farthest ordinary value
RARE = 50  # at most one value in so many is wild, or else two. More are part of the process.
FEWEST_VALUES = 10


def find_spikes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times and heights of the few values that stand out from all others, if any do."""
    times = np.flatnonzero(~np.isnan(values))
    known, most = values[times], max(2, len(times) // RARE)
    if len(times) < FEWEST_VALUES:
        return times[:0], known[:0]
    heights = np.abs(known - median_filter(known, 5, mode="mirror"))
    usual_step = np.quantile(np.abs(np.diff(known)), 0.6)
    tallest = np.argpartition(-heights, most)[: most + 1]
    tallest = tallest[np.argsort(-heights[tallest])]
    apart = heights[tallest[:-1]] > APART * np.maximum(heights[tallest[1:]], usual_step)
    spikes = tallest[: apart.argmax() + 1 if apart.any() else 0]
    return times[spikes], heights[spikes]


def bridged(values: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """A copy with a line drawn through each wild value. With none to follow, it becomes a gap."""
    values = values.copy()
    values[wild] = np.nan
    times = np.flatnonzero(~np.isnan(values))
    values[wild] = np.interp(wild, times, values[times], right=np.nan)
    return values


def returns_at_once(values: np.ndarray) -> np.ndarray:
    """For each point but the first and last: whether the next is back near the one before."""
    before, here, after = values[:-2], values[1:-1], values[2:]
    return np.minimum(np.abs(here - before), np.abs(here - after)) > APART * np.abs(after - before)
