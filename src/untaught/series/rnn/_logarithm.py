"""The scale on which growth by a steady percentage is a line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught.storage.fields import (
    FINITE,
    Record,
)

HEADROOM = 1e9  # times the largest value: growth beyond it goes on as a line, and so stays finite
LEAST_GROWTH = 1.05  # from each quarter of a series to the next: over less, a logarithm is a line
PACE = 0.7  # of the way from a line to steady growth that the last quarter must go


@dataclass(frozen=True)
class Logarithm:
    """log r for r = (y - origin) / unit from 1 to `most`, and its tangents outside that range."""

    origin: float
    unit: float
    most: float

    @classmethod
    def candidates(cls, values: np.ndarray) -> Iterator[Self]:
        """For growth from zero and from another level, if three quarters foretell the last."""
        known = np.trim_zeros(values[~np.isnan(values)], "f")  # counts start late
        if len(known) < 4:
            return
        means = known[len(known) % 4 :].reshape(4, -1).mean(axis=1)
        if _grows_steadily(means):
            yield cls._from(0.0, known, means)
        if _grows_steadily(steps := np.diff(means)):
            yield cls._from(means[0] - steps[0] / (np.sqrt(steps[2] / steps[0]) - 1), known, means)

    @classmethod
    def _from(cls, origin: float, known: np.ndarray, means: np.ndarray) -> Self:
        sign = np.sign(means[-1] - origin)
        sizes = sign * (known - origin)
        smallest = max(sizes[sizes > 0].min(), sizes.max() * 1e-100)
        return cls(float(origin), float(sign * smallest), float(sizes.max() / smallest * HEADROOM))

    def apply(self, values: np.ndarray) -> np.ndarray:
        ratios = (values - self.origin) / self.unit
        inside = np.clip(ratios, 1, self.most)
        return np.log(inside) + (ratios - inside) / inside

    def invert(self, logs: np.ndarray) -> np.ndarray:
        return self.origin + self.slope(logs) * (1 + (logs - np.clip(logs, 0, np.log(self.most))))

    def slope(self, logs: np.ndarray) -> np.ndarray:
        """Of `invert`."""
        return self.unit * np.exp(np.clip(logs, 0, np.log(self.most)))


def _grows_steadily(means: np.ndarray) -> bool:
    sizes = means * np.sign(means[-1])
    if not (sizes[0] > 0 and (sizes[1:] > LEAST_GROWTH * sizes[:-1]).all()):
        return False
    first, latest, n_steps = sizes[0], sizes[-2], len(sizes) - 2
    line, steady = latest + (latest - first) / n_steps, latest * (latest / first) ** (1 / n_steps)
    return bool(sizes[-1] > line + PACE * (steady - line))


LOGARITHM = Record(Logarithm, origin=FINITE, unit=FINITE, most=FINITE).where(
    lambda logarithm, _: logarithm.unit and logarithm.most > 1, "has no range."
)
