"""Series as models receive them: one at a time, or many in a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from untaught.series.distribution import Distribution


@dataclass(slots=True, repr=False)
class Prepared:
    """A series as `Forecaster.fit_series` receives it. Its arrays must not be modified.

    Attributes
    ----------
    values : ndarray of shape (n_points,)
        Evenly spaced float64 values, with NaN at gaps and outliers. They are transformed, and the
        seasons that the model does not handle are taken out. The phase of point t is
        ``t % period``.
    X : ndarray of shape (n_points, n_regressors), or None
        Finite regressors, with columns for categories and holidays.
    names : list of str
        The names of those columns.
    period : int
        The season that the model may handle itself, or 1.
    periods : tuple of float
        All the seasons that were given or found.
    nonnegative : bool
        Whether the values are on the series' own scale, and none is negative.
    """

    values: np.ndarray
    X: np.ndarray | None
    names: list[str]
    period: int
    periods: tuple[float, ...]
    nonnegative: bool

    def __repr__(self) -> str:
        return f"Prepared({len(self.values)} points, period={self.period}, names={self.names})"


@dataclass(slots=True)
class Batch:
    """Many `Prepared` series, end to end. Series i is ``values[starts[i]:starts[i + 1]]``."""

    values: np.ndarray
    starts: np.ndarray
    periods: np.ndarray  # each one's `period`
    nonnegative: np.ndarray
    X: np.ndarray | None = None  # a row for each of the values
    betas: np.ndarray | None = None  # each series' effects of those, if they are already known

    @classmethod
    def of(cls, series: Prepared) -> "Batch":
        starts, periods = np.array([0, len(series.values)]), np.array([series.period])
        return cls(series.values, starts, periods, np.array([series.nonnegative]), series.X)


# From a batch, its forecasts and its future regressors, to better forecasts.
Adjust = Callable[[Batch, Distribution, np.ndarray | None], Distribution]


class Fits(Protocol):
    """The fits of a batch, which never change. One that `failed` is fitted again on its own."""

    @property
    def failed(self) -> np.ndarray:
        """For each series."""

    @property
    def dropped(self) -> np.ndarray:
        """For each series and regressor, whether the fit had no use for it."""

    def predict(self, steps: int, X: np.ndarray | None = None) -> Distribution:
        """A row for each series. X is series × steps × regressors."""

    def update(self, batch: Batch) -> Self:
        """After the points that come next."""

    def replay(self, batch: Batch) -> Self:
        """The same coefficients, on these whole series."""

    def take(self, rows: np.ndarray) -> Self:
        """The fits of some of the series."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The fits of several batches, end to end."""


class _Room(bytearray):
    """Memory that an array can grow into. `used` is the length of the longest array in it."""

    used = 0


def appended(rows: np.ndarray, start: int, new: np.ndarray) -> np.ndarray:
    """rows[:start] and then `new`, in time that on average depends only on `new`."""
    room: object = rows.base
    stop = start + len(new)
    n_bytes = 8 * stop * (rows.size // len(rows))
    in_place = type(room) is _Room and room.used == start == len(rows) and n_bytes <= len(room)
    if not in_place:
        room = _Room(n_bytes + n_bytes // 2)
    assert isinstance(room, _Room)
    result = np.ndarray((stop, *rows.shape[1:]), np.float64, room)
    if not in_place:
        result[:start] = rows[:start]
    result[start:], room.used = new, stop
    return result
