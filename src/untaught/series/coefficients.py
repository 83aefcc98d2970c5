"""Estimated coefficients, as a table and in warnings."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import ndtr, ndtri

from untaught._base.report import table
from untaught._checks.errors import warn
from untaught._checks.parameters import check_real


def coefficient_table(
    estimates: Mapping[str, float], errors: Mapping[str, float], level: float
) -> str:
    """Wald tests and confidence intervals. It is empty if there are no coefficients."""
    width = ndtri((1 + check_real("level", level, above=0, below=1)) / 2)
    values, sizes = (
        np.array([[estimates[name], errors[name]] for name in estimates]).reshape(-1, 2).T
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        z = values / sizes
    columns = values, sizes, z, 2 * ndtr(-np.abs(z)), values - width * sizes, values + width * sizes
    header = ["", "estimate", "std. error", "z", "p-value", "lower", "upper"]
    return table(header, zip(estimates, *columns, strict=True)) if estimates else ""


def warn_of_dropped(dropped: Iterable[int], names: list[str]) -> None:
    if listed := [names[j] for j in dropped]:
        warn(
            f"Dropped the regressors {listed}: each is constant, or repeats a combination of the "
            "others, once the series is differenced."
        )
