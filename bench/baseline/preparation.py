"""NumPy twins of the kernels that prepare a series: outliers, powers, periods and seasons."""

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

DECAYS = (0, 0.4, 0.65, 0.8, 0.9, 0.96, 1)


def suspects(x):
    """The few values that stand five times as far from their neighbours as any other does.

    These are the outliers of a noisy series, unless they recur or come last.
    """
    heights = np.abs(x - median_filter(np.r_[x[3], x[2], x, x[-3], x[-4]], 5)[2:-2])
    order = np.argsort(-heights)
    ranked = heights[order[: max(len(x) // 10, 2) + 1]]
    (gaps,) = np.nonzero(ranked[:-1] > 5 * ranked[1:])
    if not len(gaps) or 5 * np.median(np.abs(np.diff(x))) >= ranked[gaps[0]]:
        return order[:0]
    return np.sort(order[: gaps[0] + 1])


def guerrero_power(x, period):
    """The Box-Cox power that makes the spread most alike from cycle to cycle."""
    cycles = x[len(x) % period :].reshape(-1, period)
    cycles = cycles[(cycles > 0).sum(axis=1) > period // 2]
    if len(cycles) < 2 or not (spreads := np.nanstd(cycles, axis=1)).any():
        return 1.0
    powers = np.arange(0 if np.nanmin(x) > 0 else 25, 51) / 50
    ratios = spreads * np.nanmean(cycles, axis=1) ** (powers[:, None] - 1)
    return powers[np.argmin(ratios.std(axis=1) / ratios.mean(axis=1))]


def _means(x, starts, length):
    sums, places = np.r_[0, np.cumsum(x)], np.arange(len(x) + 1)
    return (np.interp(starts + length, places, sums) - np.interp(starts, places, sums)) / length


def _evidence(bins, n_phases):
    lags = 2 if len(bins) - n_phases >= 30 else 1
    t = np.arange(len(bins) - lags)
    between, left = n_phases - 1, len(t) - n_phases - lags - 1
    if left < 2:
        return 0
    before = np.column_stack([bins[k : k + len(t)] for k in range(lags)])
    design = np.column_stack([before, t, np.eye(n_phases)[t % n_phases]])
    weights = np.linalg.lstsq(design, bins[lags:])[0]
    whitened = bins[lags:] - before @ weights[:lags]
    total = np.sum((whitened - np.polyval(np.polyfit(t, whitened, 1), t)) ** 2)
    share, expected = np.sum((bins[lags:] - design @ weights) ** 2) / total, left / (left + between)
    if share >= expected:
        return 0
    return (left * np.log(expected / share) + between * np.log((1 - expected) / (1 - share))) / 2


def follows(x, period):
    """Whether a series without gaps, of up to 4,096 points, follows a cycle of the calendar."""
    t = np.arange(len(x))
    x, n_phases, best = x - np.polyval(np.polyfit(t, x, 1), t), int(period), 0
    while n_phases == int(period) or n_phases >= 3:
        width = period / n_phases
        starts = len(x) - width * np.arange(int(len(x) / width), 0, -1)
        best, n_phases = max(best, _evidence(_means(x, starts, width), n_phases)), n_phases // 4
    return best > 3.5


def _detrended(x, period):
    starts, last = np.arange(len(x)) + 0.5 - period / 2, len(x) - period
    inside, reach = np.clip(starts, 0, last), min(period, last)
    ends = _means(x, np.array([0, reach, last - reach, last]), period)
    slopes = np.where(starts < 0, ends[1] - ends[0], ends[3] - ends[2]) / reach
    return x - _means(x, inside, period) - slopes * (starts - inside)


def _foretold(band, seen, width):
    """Each row from those before it, and one row more."""
    weights = 0.9 ** np.arange(len(band))[::-1, None] * seen * (seen.cumsum(axis=0) > 1)
    others = ((seen * band).sum(axis=0) - seen * band) / np.maximum(seen.sum(axis=0) - seen, 1)
    others = np.where(seen.sum(axis=0) > seen, others, band)
    forecasts, errors = [], []
    for decay in DECAYS:
        rows, (level, memory) = [], np.zeros((2, band.shape[1]))
        for z, known, other in zip(band, seen, others, strict=True):
            rows.append(np.where(memory > 0, level, other))
            memory = np.where(known > 0, decay * memory + 1, memory)
            level = level + known / np.maximum(memory, 1) * (z - level)
        past = np.array(rows)
        gain = np.clip((weights * band * past).sum() / ((weights * past**2).sum() + 1e-300), 0, 1)
        forecasts.append(gain * np.vstack([past, np.where(memory > 0, level, band[-1])]))
        errors.append((weights * (band - gain * past) ** 2).sum() + 1e-300)
    likelihoods = (min(errors) / np.array(errors)) ** (weights.sum() / (4 * width))
    return np.tensordot(likelihoods / likelihoods.sum(), forecasts, 1)


def _smoothed(table, width):
    line = uniform_filter1d(np.vstack([table[0], table, table[-1]]).ravel(), width)
    return line.reshape(-1, table.shape[1])[1:-1]


def _season(x, period, n_bins, changing):
    """At each point, and in each bin of the next cycle."""
    cells = np.floor((np.arange(-len(x), 0) + 0.5) * n_bins / period).astype(int)
    cells -= cells[0] // n_bins * n_bins
    size = -(-(cells[-1] + 1) // n_bins) * n_bins
    sums = np.bincount(cells, _detrended(x, period), size).reshape(-1, n_bins)
    counts = np.bincount(cells, minlength=size).reshape(-1, n_bins)
    (used,) = np.nonzero(counts.any(axis=0))
    means = np.interp(np.arange(n_bins), used, sums.sum(axis=0)[used] / counts.sum(axis=0)[used])
    found = np.tile(means - means.mean(), (len(sums) + 1, 1))
    if changing:
        table = band = np.where(counts > 0, sums / np.maximum(counts, 1), means)
        found, width = 0, 1
        while 12 * width <= n_bins:
            smoothed = _smoothed(_smoothed(table, 3 * width), 3 * width)
            found = found + _foretold(band - smoothed, 1.0 * (counts > 0), width)
            band, width = smoothed, 3 * width
        found = found + _foretold(band, 1.0 * (counts > 0), width)
    return found.ravel()[cells], found[-1]


def seasons(x, periods, edges):
    """The sum of the seasons of a series without gaps, and the profiles of their next cycles."""
    total, profiles, last = np.zeros(len(x)), np.zeros(edges[-1]), len(periods) - 1
    for k, changing in [(k, False) for k in range(last)] + [(k, True) for k in range(last, -1, -1)]:
        season, profile = _season(x - total, periods[k], edges[k + 1] - edges[k], changing)
        total += season
        profiles[edges[k] : edges[k + 1]] += profile
    return total, profiles
