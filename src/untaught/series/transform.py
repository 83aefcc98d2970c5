"""The Box-Cox transform, which steadies a spread that grows with the level."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from untaught._checks.parameters import auto_or, check_real
from untaught.storage.fields import FINITE, REAL, Added, Record

# A negative power bounds the transformed scale, so that forecasts can be infinite.
AUTO_POWERS = np.arange(0, 101, 2) / 100
LEAST_WITH_ZEROS = 0.5  # a smaller power would turn the zeros into outliers


@dataclass(frozen=True)
class Transform:
    """pivot^power × (r^power - 1) / power, for r = (y - origin) / pivot; log r for a power of 0.

    With a pivot near the data, no digits are lost. If `most` is finite, the curve continues along
    its tangents where r is below 1 or above `most`, so that it takes any value.
    """

    power: float
    pivot: float
    origin: float = 0.0
    most: float = math.inf

    @property
    def offset(self) -> float:
        """What the usual transform, with a pivot of 1, adds to this one."""
        return float(boxcox(self.pivot, self.power))

    def apply(self, values: np.ndarray) -> np.ndarray:
        ratios = (values - self.origin) / self.pivot
        if self.most == math.inf:
            _check_domain(values, self.power)
            return boxcox(ratios, self.power) * self.pivot**self.power
        inside = np.clip(ratios, 1, self.most)
        tangent = (ratios - inside) * inside ** (self.power - 1)
        return (boxcox(inside, self.power) + tangent) * self.pivot**self.power

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the transform's range go to the end of the original scale."""
        relative = values / self.pivot**self.power
        if self.most == math.inf:
            beyond, end = self.power * relative <= -1, 0 if self.power > 0 else np.inf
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


def _check_domain(values: np.ndarray, power: float) -> None:
    if (outside := values < 0 if power > 0 else values <= 0).any():
        row = outside.argmax()
        raise ValueError(f"box_cox needs positive values, but y is {values[row]:g} at row {row}.")


def _guerrero_power(values: np.ndarray, period: int) -> float:
    """The power that makes the spread most alike from cycle to cycle (Guerrero 1993)."""
    cycles = values[len(values) % period :].reshape(-1, period)
    cycles = cycles[(cycles > 0).sum(axis=1) > period // 2] / (np.nanmax(values) or 1)
    if len(cycles) < 2 or not (spreads := np.nanstd(cycles, axis=1)).any():
        return 1.0
    powers = AUTO_POWERS if np.nanmin(values) > 0 else AUTO_POWERS[AUTO_POWERS >= LEAST_WITH_ZEROS]
    levels = np.nanmean(cycles, axis=1)
    ratios = spreads * levels ** (powers[:, None] - 1)
    return float(powers[np.argmin(ratios.std(axis=1) / ratios.mean(axis=1))])


def choose_box_cox(power: object, values: np.ndarray, period: int, shift: bool) -> Transform | None:
    """The transform that the `box_cox` parameter asks for. `shift` allows a pivot other than 1."""
    if power is None:
        return None
    chosen = auto_or(check_real, "box_cox", power, at_least=-5, at_most=5)
    _check_domain(values, 1 if chosen is None else chosen)
    if chosen is None:
        chosen = _guerrero_power(values, max(period, 2))
    return Transform(chosen, (float(np.nanmean(values)) or 1.0) if shift else 1.0)
