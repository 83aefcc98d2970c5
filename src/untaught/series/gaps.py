"""Gaps: where they are, how they are bridged, and numbers that may stand for them."""

from typing import Any

import numpy as np

from untaught._kernels.series import statistics
from untaught._tables.arrays import describe_cell

# What files write for a missing value. 99, 999 and 999.99 are left out, as they are common prices.
NINES = (999.9, 9_999, 9_999.9, 99_999, 999_999, 9_999_999)
CODES = {*NINES, *(-size for size in NINES), -99, -99.9, -99.99, -999, -999.99}
CODES |= {float(np.float32(code)) for code in CODES}


def spread(values: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    """Put rows at their positions, with NaN between."""
    if positions is None:
        return values
    result = np.full((positions[-1] + 1, *values.shape[1:]), np.nan)
    result[positions] = values
    return result


def interpolate(values: np.ndarray) -> np.ndarray:
    """Bridge the gaps of a series, or of each column, by straight lines."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    if values.ndim == 2:
        return np.column_stack([interpolate(column) for column in values.T])
    known = np.flatnonzero(~gaps)
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else 0.0 * gaps


def has_codes(values: np.ndarray) -> bool:
    """Whether the least or the greatest value is a code."""
    return not CODES.isdisjoint(statistics.survey(values)[:2])


def _stand_out(codes: np.ndarray, low: float, high: float) -> np.ndarray:
    """Whether they are of another size than the values from `low` to `high`, or of another sign."""
    size = max(-low, high)
    wrong_sign = (low >= 0) & ((codes <= -999) | (codes < min(low - (high - low), 0)))
    return (codes > 5 * size) | (codes < -3 * size) | wrong_sign


def describe_code(values: np.ndarray, name: str, columns: Any = None, usual: Any = ()) -> str:
    """Point out any value such as -999 that lies far outside the others and the `usual` ones."""
    for j, column in enumerate(values.T if values.ndim == 2 else [values]):
        if not has_codes(column := np.ascontiguousarray(column)):
            continue
        coded = np.isin(column, list(CODES))
        low, high, _, count = statistics.survey(np.r_[np.where(coded, np.nan, column), usual])
        if count >= 3 and low < high and (suspect := coded & _stand_out(column, low, high)).any():
            row = int(suspect.argmax())
            return (
                f"{name} has {column[row]:.7g} at {describe_cell((row, j)[: values.ndim], columns)}"
                f", far from its other values ({low:.4g} to {high:.4g}), so it looks like a code "
                "for a missing value. Replace it with NaN; or if it is real, with "
                f"{column[row] * (1 + 1e-6):.7g}."
            )
    return ""


def check_no_codes(values: np.ndarray, name: str, columns: Any = None, usual: Any = ()) -> None:
    if complaint := describe_code(values, name, columns, usual):
        raise ValueError(complaint)
