"""Even grids of numbers: years, seconds, fractions of a year, or pairs such as (year, month)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from untaught.series.time.text import YEARS

PAIR_BASE = 10**6  # a pair (a, b) is held as a × PAIR_BASE + b
SLACK = 0.1  # of a step, for fractions that were rounded, as 2015.08 is


@dataclass(frozen=True)
class Ruler:
    """The numbers origin, origin + step, and so on.

    With a `base`, a number is outer × base + inner, as 202352 is, and inner takes `size` values
    from `low`. The grid then counts outer × size + inner - low, so that it has no jumps.
    """

    origin: int | float
    step: int | float
    base: int = 0
    low: int = 0
    size: int = 0
    names: tuple[str | None, ...] = ()  # of the two parts, if they came as a pair

    def locate(self, _: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps from the origin to each number, and whether it is on the grid."""
        positions = np.rint((self._count(numbers) - self.origin) / self.step).astype(np.int64)
        slack = SLACK * self.step if isinstance(self.step, float) else 0
        return positions, np.abs(self.times(positions) - numbers) <= slack

    def times(self, positions: np.ndarray) -> np.ndarray:
        counts = self.origin + positions * self.step
        if not self.base:
            return counts
        return counts // self.size * self.base + counts % self.size + self.low

    @property
    def cycles(self) -> tuple[float, float, float]:
        """As for a `Grid`, with the points in one unit in the place of a year's."""
        points = (self.size or 1) / self.step
        return 0, 0, round(points) if abs(points - round(points)) < 0.01 * points else 0

    def _count(self, numbers: np.ndarray) -> np.ndarray:
        if not self.base:
            return numbers
        return numbers // self.base * self.size + numbers % self.base - self.low


def rulers_through(
    numbers: np.ndarray, names: tuple[str | None, ...]
) -> Iterator[tuple[Ruler, np.ndarray]]:
    """The grid that increasing numbers lie on, if there is one, and their positions on it."""
    if numbers.dtype.kind == "f":
        intervals = np.diff(numbers)
        if not intervals.sum() < 2**53 * np.median(intervals):
            return
        positions = np.r_[0, np.rint(intervals / np.median(intervals)).cumsum()].astype(np.int64)
        step = float((numbers[-1] - numbers[0]) / positions[-1])
        if (per_unit := round(1 / step)) and abs(per_unit * step - 1) * positions[-1] < SLACK:
            step = 1 / per_unit
        ruler = Ruler(float(np.mean(numbers - positions * step)), step)
        if ruler.locate(numbers, numbers)[1].all() and np.diff(positions).all():
            yield ruler, positions
        return
    ruler = Ruler(0, 1)
    if base := PAIR_BASE if names else _code_base(numbers):
        inner = numbers % base
        size = int(np.ptp(inner) + max(np.gcd.reduce(inner - inner.min()), 1))
        ruler = Ruler(0, 1, base, int(inner.min()), size, names)
    counts = ruler._count(numbers)
    step = int(np.gcd.reduce(np.diff(counts)))
    yield replace(ruler, origin=int(counts[0]), step=step), (counts - counts[0]) // step


def _code_base(numbers: np.ndarray) -> int:
    """100 for years with their weeks, as in 202352 and 202401; 10 with quarters; or else 0."""
    for base, most in ((100, 53), (10, 4)):
        first, last = int(numbers[0] // base), int(numbers[-1] // base)
        if first < last and first in YEARS and last in YEARS:
            parts = numbers % base
            return base * bool(parts.min() >= 1 and parts.max() <= most)
    return 0
