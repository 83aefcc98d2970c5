"""Seasonal indices, exponential smoothing averaged over a grid of parameters, and the blend."""

import numpy as np


def centred_trend(y, period):
    """A moving mean over one cycle, carried on to both ends at its slope over the nearest cycle."""
    window = np.convolve(np.ones(period) / period, [1] if period % 2 else [0.5, 0.5])
    trend = np.convolve(y, window, "valid")
    reach, ahead = min(period, len(trend) - 1), np.arange(1, period // 2 + 1)
    before = trend[0] + ahead[::-1] * (trend[0] - trend[reach]) / reach
    return np.r_[before, trend, trend[-1] + ahead * (trend[-1] - trend[-1 - reach]) / reach]


def seasonal_indices(y, period, ratios, caution=1, discount=0.8):
    """Differences from the trend, or ratios to it less 1, shrunk by their noise."""
    indices, t = np.zeros(period), np.flatnonzero(~np.isnan(y))
    if period == 1 or len(y) < 2 * period:
        return indices
    phase, weights = t % period, discount ** ((len(y) - 1 - t) / period)
    totals, squares = np.bincount(phase, weights), np.bincount(phase, weights**2)
    for _ in range(1 + (len(t) < len(y))):
        season = indices[np.arange(len(y)) % period]
        times, plus = (1 + season, 0) if ratios else (1, season)
        filled = np.interp(np.arange(len(y)), t, ((y - plus) / times)[t]) * times + plus
        trend = centred_trend(filled, period)[t]
        left = y[t] / trend - 1 if ratios else y[t] - trend
        means = np.bincount(phase, weights * left) / totals
        noise = weights @ (left - means[phase]) ** 2 / (totals - squares / totals).sum()
        indices = (1 + means) / (1 + means.mean()) - 1 if ratios else means - means.mean()
        indices *= max(0, 1 - caution * noise * np.mean(squares / totals**2) / indices.var(ddof=1))
    return indices


def holt(z, alpha, beta, phi, flat):
    """The first level and slope by least squares. Return the last ones, the sum of squares, the sum
    of the errors' log variances, and the normal equations' matrix."""
    level, slope = np.array([0.0, 1, 0]), np.array([0.0, 0, 1])  # responses to z and to each
    products, log_variances, variance, reach = np.zeros((3, 3)), 0.0, 1.0, 0.0
    for value in z:
        slope = phi * slope
        level = level + slope
        if np.isnan(value):
            reach = phi * (reach + 1)
            variance += (alpha + beta * reach) ** 2
            continue
        errors = [value, 0, 0] - level
        products += np.outer(errors, errors) / variance
        level = level + (alpha + variance - 1) / variance * errors
        slope = slope + beta / variance * errors
        log_variances, variance, reach = log_variances + np.log(variance), 1.0, 0.0
    products[2, 2] = 1e30 if flat else products[2, 2]
    mix = np.r_[1, -np.linalg.solve(products[1:, 1:], products[0, 1:])]
    return level @ mix, slope @ mix, products[0] @ mix, log_variances, products[1:, 1:]


def smooth(z, grid, steps, fixed_drift, intermittent):
    """The mean and standard error of the forecasts of a grid's rows, weighted by likelihood."""
    known = np.flatnonzero(~np.isnan(z))
    z, n, missed = z[known[0] : known[-1] + 1], len(known), len(z) - 1 - known[-1]
    scores, means, variances = [], [], []
    for alpha, beta, phi in grid:
        level, slope, squares, log_variances, normal = holt(z, alpha, beta, phi, intermittent)
        reach = np.cumsum(phi ** np.arange(1.0, missed + steps + 1))
        variance, slope_variance = squares / (n - 3), 0
        if fixed_drift:
            variance = squares / (n - 2)
            slope_variance = variance * np.linalg.inv(normal)[1, 1]
            slope *= slope**2 / (slope**2 + slope_variance)
            log_variances += np.log(np.linalg.det(normal) / squares**2)
        growth = np.cumsum(np.r_[1, alpha + beta * reach[:-1]] ** 2)
        prior = 0 if not intermittent else -np.inf if beta else -10 * alpha
        scores.append(prior - (n * np.log(squares) + log_variances) / 2)
        means.append(level + slope * reach)
        variances.append(variance * growth + slope_variance * reach**2)
    weights = np.exp(scores - np.max(scores))
    mean = np.average(means, 0, weights)
    variance = np.average(variances + (means - mean) ** 2, 0, weights)
    return mean[missed:], np.sqrt(variance[missed:])


def forecasts(y, period, steps, drift_grid, damped_grid):
    """The means and the standard errors of both members, where the noise is modest."""
    positive, launched = np.nanmin(y) > 0, y[min(np.argmax(y > 0), max(len(y) - 12, 0)) :]
    intermittent = (launched == 0).sum() >= np.isfinite(launched).sum() / 4
    indices = seasonal_indices(y, period, positive, 3 if intermittent else 1)
    season = indices[np.arange(len(y) + steps) % period]
    times, plus = (1 + season, 0 * season) if positive else (1 + 0 * season, season)
    z = (y - plus[: len(y)]) / times[: len(y)]
    mean, std = smooth(np.log(z) if positive else z, damped_grid, steps, False, intermittent)
    damped = (np.exp(mean), np.exp(mean) * std) if positive else (mean, std)
    means, stds = np.transpose(
        [smooth(z, drift_grid, steps, True, intermittent), damped], (1, 0, 2)
    )
    return means * times[len(y) :] + plus[len(y) :], stds * times[len(y) :]


def blend(means, stds, extrapolations, recent, priors, n):
    """From members × steps: the mean, the standard deviation and the degrees of freedom."""
    sizes = stds * recent[:, None]
    priors = priors * np.clip(2 * stds[0, 0] / stds[:, 0], 1e-3, 1) ** 8
    weights = priors[:, None] / (stds * sizes)
    weights /= weights.sum(axis=0)
    mean, std, extrapolation, recent = (
        (weights * part).sum(axis=0) for part in (means, stds, extrapolations, sizes)
    )
    recent /= std
    own = std**2 + (13 * std**2 + 17 * np.maximum(std**2 - std[0] ** 2, 0)) / n
    own *= np.maximum(0.4 + 0.6 * np.maximum(recent, 0.72) ** 2, recent**2 - 3)
    trend = np.minimum(0.6 * np.abs(extrapolation), 2.5 * std * min(150 / n, 1) ** 0.5) ** 2
    return mean, np.sqrt(own + trend + (weights * (means - mean) ** 2).sum(axis=0)), 4 + n // 50
