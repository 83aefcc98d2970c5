"""The Box-Cox transform, which steadies a spread that grows with the level."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import boxcox, inv_boxcox

from untaught._checks.parameters import check_real

# A negative power bounds the transformed scale, so that forecasts can be infinite.
AUTO_POWERS = np.arange(0, 101, 2) / 100
LEAST_WITH_ZEROS = 0.5  # a smaller power would turn the zeros into outliers


@dataclass(frozen=True)
class BoxCox:
    """(y^power - pivot^power) / power. With a pivot near the data, no digits are lost."""

    power: float
    pivot: float

    @property
    def offset(self) -> float:
        """What the usual transform, with a pivot of 1, adds to this one."""
        return float(boxcox(self.pivot, self.power))

    def apply(self, values: np.ndarray) -> np.ndarray:
        _check_domain(values, self.power)
        return boxcox(values / self.pivot, self.power) * self.pivot**self.power

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the transform's range go to the end of the original scale."""
        relative = values / self.pivot**self.power
        beyond = self.power * relative <= -1
        end = 0 if self.power > 0 else np.inf
        return np.where(beyond, end, self.pivot * inv_boxcox(relative, self.power))

    def invert_forecast(self, forecast: np.ndarray) -> np.ndarray:
        """Rows of mean, std, lower and upper. The std is half the width of mean ± std."""
        mean, std, lower, upper = forecast
        mean, below, above, lower, upper = self.invert(
            np.array([mean, mean - std, mean + std, lower, upper])
        )
        width = np.subtract(above, below, out=np.full_like(mean, np.inf), where=below < np.inf)
        return np.array([mean, width / 2, lower, upper])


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


def choose_box_cox(power: Any, values: np.ndarray, period: int, shift: bool) -> BoxCox | None:
    """The transform that the `box_cox` parameter asks for. `shift` allows a pivot other than 1."""
    if power is None:
        return None
    if isinstance(power, str) and power == "auto":
        _check_domain(values, 1)
        power = _guerrero_power(values, max(period, 2))
    power = check_real("box_cox", power, at_least=-5, at_most=5)
    _check_domain(values, power)
    return BoxCox(power, (float(np.nanmean(values)) or 1.0) if shift else 1.0)
