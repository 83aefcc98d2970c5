"""Outliers. The rule is in the kernel; here regressors can explain them, or have their own."""

import numpy as np

from untaught._checks.errors import warn
from untaught._kernels.series import outliers
from untaught.series.gaps import interpolate

NONE = np.arange(0)
NONE.flags.writeable = False
EXPLAINED = 1 / 3  # a regression that leaves less of a spike than this explains it
SHOWN = 5


def find_outliers(
    values: np.ndarray, X: np.ndarray | None, cycles: tuple[float, ...]
) -> np.ndarray:
    """The positions of a series' outliers, and of the regressors' that it does not follow."""
    in_y = outliers.find(values[:, None], cycles)
    in_X = [] if X is None else outliers.find(X, cycles)
    if not (in_y or in_X):
        return NONE
    wild = [t for t, _ in in_y]
    odd = {t for t, _ in in_X if values[t] == values[t]} - set(wild)
    if wild and X is not None:
        values = values.copy()
        values[list(odd)] = np.nan
        wild = _unexplained(values, interpolate(X), wild)
    return np.array(sorted({*wild, *odd}), np.int64)


def _unexplained(values: np.ndarray, X: np.ndarray, suspects: list[int]) -> list[int]:
    """The suspects that a regression of the steps of the series on those of X cannot follow."""
    known, left, wild = ~np.isnan(values), np.array(suspects), []
    while len(left):
        times = np.flatnonzero(known)
        steps = np.diff(np.column_stack([values, X])[times], axis=0)
        steps /= np.maximum(np.abs(steps).max(axis=0), 1e-300)
        errors = steps[:, 0] - steps[:, 1:] @ np.linalg.lstsq(steps[:, 1:], steps[:, 0])[0]
        # A run of suspects is judged by the steps at its ends.
        at = times.searchsorted(left)
        runs = np.cumsum(np.diff(at, prepend=-2) > 1) - 1
        sizes, misses = np.zeros((2, runs[-1] + 1))
        for side in (np.maximum(at - 1, 0), np.minimum(at, len(steps) - 1)):
            np.maximum.at(sizes, runs, np.abs(steps[side, 0]))
            np.maximum.at(misses, runs, np.abs(errors[side]))
        misses[misses <= EXPLAINED * sizes] = 0
        if not misses.any():
            break
        worst = (misses > misses.max() / 2)[runs]  # they spoil the regression for the rest
        wild += left[worst].tolist()
        known[left[worst]], left = False, left[~worst]
    return wild


def warn_of_future(past: np.ndarray, future: np.ndarray, names: list[str]) -> None:
    """Point out an outlier among the regressors of a forecast."""
    for row, j in outliers.find(np.concatenate([past, future]), ()):
        if row >= len(past):
            return warn(
                f"X has {future[row - len(past), j]:g} for {names[j]!r}, an outlier among its "
                "values. The forecast takes it to be real."
            )


def describe_outliers(values: np.ndarray, labels: object) -> str:
    """From the outliers' values, and the labels of the first `SHOWN` of them."""
    shown = ", ".join(f"{v:.6g} at {at}" for v, at in zip(values, labels, strict=False))  # type: ignore[call-overload]
    more = f" and {len(values) - SHOWN} more" * (len(values) > SHOWN)
    return f"{len(values)} outlier{'s' * (len(values) > 1)} as gaps: {shown}{more}"
