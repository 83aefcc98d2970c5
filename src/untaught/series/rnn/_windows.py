"""The windows that a forecasting network learns from: how long, and where there are no gaps."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

USUAL_WINDOW, LONGEST_PERIOD = 24, 400
SEASONAL_PEAK = 0.3  # the autocorrelation that marks a season
FEWEST_WINDOWS, PLENTY_OF_WINDOWS = 4, 100


def known_run(values: np.ndarray) -> np.ndarray:
    """For each point, the number of points without a gap that end with it."""
    positions = np.arange(1, len(values) + 1)
    return positions - np.maximum.accumulate(np.where(np.isnan(values), positions, 0))


def find_period(z: np.ndarray) -> int:
    """The length of the strongest season in a standardised series, or 1."""
    n, most = len(z), min(LONGEST_PERIOD, len(z) // 3)
    if most < 4:
        return 1
    known = np.flatnonzero(~np.isnan(z))
    t, detrended = known - known.mean(), np.zeros(n)
    detrended[known] = z[known] - t * np.sum(t * z[known]) / max(np.sum(t * t), 1)
    size = next_fast_len(n + most + 1, real=True)
    spectrum = rfft(detrended, size)
    covariance = irfft(np.abs(spectrum) ** 2, size)[: most + 2]
    rise = (covariance - np.minimum.accumulate(covariance))[1:-1]  # above the trough before it
    peaks = (covariance[1:-1] > covariance[:-2]) & (covariance[1:-1] >= covariance[2:])
    bar = max(SEASONAL_PEAK, 2.5 / np.sqrt(len(known)))  # above what noise reaches
    peaks &= np.minimum(rise, covariance[1:-1]) > bar * covariance[0] + 1e-12 * n
    if not peaks.any():
        return 1
    heights = np.where(peaks, covariance[1:-1], 0)
    return int(np.argmax(heights >= 0.95 * heights.max())) + 1  # rather than a multiple of it


def automatic_window(runs: np.ndarray, period: int) -> int:
    """Long enough for a season, and short enough to fit often between the gaps."""
    n_known = int(np.count_nonzero(runs))
    wanted = min(USUAL_WINDOW, n_known // 4)
    if 2.5 * period <= n_known and period <= LONGEST_PERIOD:
        wanted = max(wanted, period + 2, min(2 * period + 2, n_known // 4, 2 * USUAL_WINDOW + 2))
    usable = np.sort(runs[runs > 2])
    enough = min(len(usable) // 2, max(len(usable) // 8, PLENTY_OF_WINDOWS))
    enough = min(max(enough, FEWEST_WINDOWS), len(usable))
    return max(1, min(wanted, int(usable[-enough]) - 2)) if enough else 1


def whole_windows(runs: np.ndarray, window: int) -> np.ndarray:
    """The times whose value is known, with a window before it and one more point to difference."""
    times = np.flatnonzero(runs >= window + 2)
    if len(times) < FEWEST_WINDOWS:
        raise ValueError(
            f"y is too short, or has too many gaps, for a window of {window}: that needs "
            f"{FEWEST_WINDOWS} runs of {window + 2} consecutive values, and y has {len(times)}."
        )
    return times
