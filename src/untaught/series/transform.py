"""The Box-Cox transform, which steadies a spread that grows with the level."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from untaught._checks.parameters import auto_or, check_real
from untaught._kernels.series import powers
from untaught._runtime import tuning
from untaught.series.fits import threads_for_series
from untaught.storage.fields import FINITE, REAL, Added, Record


@dataclass(frozen=True)
class Transform:
    """pivot^power × (r^power - 1) / power, for r = (y - origin) / pivot; log r for a power of 0.

    With a pivot near the data, no digits are lost. If `most` is finite, the curve continues along
    its tangents where r is below 1 or above `most`, so that it takes any value. For many series,
    `power` and `pivot` are arrays.
    """

    power: float | np.ndarray
    pivot: float | np.ndarray
    origin: float = 0.0
    most: float = math.inf

    @property
    def offset(self) -> float:
        """What the usual transform, with a pivot of 1, adds to this one."""
        return float(boxcox(self.pivot, self.power))

    @property
    def unit(self) -> float | np.ndarray:
        return np.float_power(self.pivot, self.power)  # the same bits for arrays as for numbers

    def take(self, rows: int | np.ndarray) -> "Transform":
        """That of some of many series, shaped as indexing by `rows` shapes an array."""
        if isinstance(self.power, np.ndarray) and isinstance(self.pivot, np.ndarray):
            return Transform(self.power[rows], self.pivot[rows])
        return self

    def apply(self, values: np.ndarray) -> np.ndarray:
        ratios = (values - self.origin) / self.pivot
        if self.most == math.inf:
            if (outside := outside_domain(values, self.power)).any():
                row = outside.argmax()
                raise ValueError(
                    f"box_cox needs positive values, but y is {values[row]:g} at row {row}."
                )
            return boxcox(ratios, self.power) * self.unit
        inside = np.clip(ratios, 1, self.most)
        tangent = (ratios - inside) * inside ** (self.power - 1)
        return (boxcox(inside, self.power) + tangent) * self.unit

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the transform's range go to the end of the original scale."""
        relative = values / self.unit
        if self.most == math.inf:
            beyond, end = self.power * relative <= -1, np.where(self.power > 0, 0, np.inf)
            ratios = np.where(beyond, end, inv_boxcox(relative, self.power))
        else:
            inside = np.clip(relative, 0, boxcox(self.most, self.power))
            ratios = inv_boxcox(inside, self.power)
            ratios += (relative - inside) * ratios ** (1 - self.power)
        return self.origin + self.pivot * ratios

    def invert_spread(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Half the width of mean ± std, on the original scale."""
        below, above = self.invert(np.array([mean - std, mean + std]))
        width = np.subtract(above, below, out=np.full_like(mean, np.inf), where=below < np.inf)
        return np.abs(width) / 2


TRANSFORM = Record(
    Transform,
    power=FINITE,
    pivot=FINITE.where(lambda pivot, _: pivot, "must not be zero."),
    origin=Added(FINITE, 0.0),
    most=Added(REAL.where(lambda most, _: most > 1, "must be above 1."), math.inf),
)


def outside_domain(values: np.ndarray, power: float | np.ndarray) -> np.ndarray:
    return (values < 0) | ((values == 0) & (power <= 0))


def box_cox_each(
    power: object, values: np.ndarray, starts: np.ndarray, periods: np.ndarray, shifts: np.ndarray
) -> Transform:
    """What the `box_cox` parameter asks for, for series end to end. Only `shifts` get a pivot."""
    given = auto_or(check_real, "box_cox", power, at_least=-5, at_most=5)
    chosen, means = np.full((2, len(periods)), np.nan if given is None else given, float)
    n_threads = threads_for_series(len(periods), tuning.OUTLIER_WORK * len(values))
    powers.choose(values, starts, periods, chosen, means, n_threads)
    return Transform(chosen, np.where(shifts & (means > 0), means, 1.0))


def choose_box_cox(power: object, values: np.ndarray, period: int, shift: bool) -> Transform:
    ends = np.array([0, len(values)])
    each = box_cox_each(power, values, ends, np.array([period]), np.array([shift]))
    return Transform(np.asarray(each.power).item(), np.asarray(each.pivot).item())
