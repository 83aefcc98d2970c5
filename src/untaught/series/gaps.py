"""Gaps: where they are, and how they are bridged."""

import numpy as np

from untaught._kernels.common import layout


def spread(values: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    """Put rows at their positions, with NaN between. Those at negative positions are left out."""
    if positions is None:
        return values
    result = np.full((max(positions.max() + 1, 0), *values.shape[1:]), np.nan)
    result[positions[positions >= 0]] = values[positions >= 0]
    return result


def has_gaps(values: np.ndarray) -> bool:
    """Whether any is not finite."""
    return not layout.all_finite(values.ravel(), 1)


def interpolate(values: np.ndarray) -> np.ndarray:
    """Bridge the gaps of a series, or of each column, by straight lines."""
    if not has_gaps(values):
        return values
    gaps = np.isnan(values)
    if values.ndim == 2:
        return np.column_stack([interpolate(column) for column in values.T])
    known = np.flatnonzero(~gaps)
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else 0.0 * gaps


def latest_known(values: np.ndarray) -> np.ndarray:
    """For each point, the position of the last one up to it that is not a gap; or 0."""
    return np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
