"""What every forecaster returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Protocol

import numpy as np

from untaught._base.report import table
from untaught._checks.errors import ParameterError
from untaught._checks.parameters import check_real
from untaught._tables.frames import Table
from untaught.series.distribution import Prediction
from untaught.series.time.timeline import Timeline

COLUMNS = ("mean", "std", "lower", "upper")

Level = float | Sequence[float]


class Predictions(Protocol):
    def __getitem__(self, i: int, /) -> Prediction: ...


def check_probability(name: str, value: object) -> float:
    if isinstance(value, float | Real) and 1 < value < 100:  # type: ignore[operator]
        raise ParameterError(f"{name} is a probability: write {value / 100:g}, not {value}.")
    return check_real(name, value, above=0, below=1)


def check_levels(level: Level) -> tuple[float, ...]:
    """One or more, in increasing order."""
    each = [level] if type(level) is float else np.ravel(level).tolist()
    return tuple(sorted({check_probability("level", one) for one in each or [level]}))


@dataclass(eq=False, slots=True)
class Forecast:
    """Point forecasts with their standard errors and prediction intervals.

    Attributes
    ----------
    mean, std, lower, upper : ndarray or pandas.Series of shape (steps,)
        For a model fitted on pandas data these are Series, whose index continues the data's.
    level : float
        The probability that the interval from `lower` to `upper` is meant to cover.
    levels : tuple of float
        All the levels that were asked for. `level` is the highest.
    index : pandas.Index, polars.Series or ndarray
        The times of the forecasts, or else their positions.
    values : ndarray of shape (4, steps)
        The first four, as one array.
    timeline, predictions, row
        What the labels and other quantiles are computed from.

    Examples
    --------
    >>> from untaught import ARIMA
    >>> forecast = ARIMA((0, 1, 0)).fit([3, 4, 3, 4, 5]).forecast(2)
    >>> forecast.to_frame().round(2)
       mean   std  lower  upper
    5   5.0  1.00   3.04   6.96
    6   5.0  1.41   2.23   7.77
    >>> forecast.quantile(0.9).round(2)
    array([6.28, 6.81])
    """

    values: np.ndarray  # a row for each of COLUMNS
    levels: tuple[float, ...]
    timeline: Timeline  # of the past
    # Quantiles come from predictions[row], which covers any holidays among the steps too.
    predictions: Predictions
    row: int = 0

    def __len__(self) -> int:
        return self.values.shape[1]

    def _column(self, name: str) -> Table:
        return self.timeline.label(self.values[COLUMNS.index(name)], name, future=True)

    mean = property(lambda self: self._column("mean"))
    std = property(lambda self: self._column("std"))
    lower = property(lambda self: self._column("lower"))
    upper = property(lambda self: self._column("upper"))
    level = property(lambda self: self.levels[-1])
    index = property(lambda self: self.timeline.next_labels(len(self)))

    def _quantile(self, q: float) -> np.ndarray:
        values = self.predictions[self.row].quantile(q)[self.timeline.reach(len(self))[1]]
        return values.astype(self.values.dtype, copy=False)

    def quantile(self, q: Level) -> Table:
        """Return the values that the series stays below with probability `q`.

        Parameters
        ----------
        q : float or list of float
            Between 0 and 1.

        Returns
        -------
        ndarray, Series or DataFrame
            For one probability, like `mean`. For several, a column for each: in a DataFrame for
            pandas data, and otherwise in an array of shape (steps, len(q)).
        """
        if not isinstance(q, Iterable):
            values = self._quantile(check_probability("q", q))
            return self.timeline.label(values, "quantile", future=True)
        columns = {one: self._quantile(check_probability("q", one)) for one in q}
        if self.timeline.library == "pandas":
            return self.timeline.frame(columns, self.index)
        return np.column_stack([columns[one] for one in q])

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds for any `level`, as arrays."""
        tail = (1 - check_probability("level", level)) / 2
        return self._quantile(tail), self._quantile(1 - tail)

    def _columns(self, levels: tuple[float, ...]) -> dict[str, np.ndarray]:
        columns = dict(zip(COLUMNS[:2], self.values, strict=False))
        for level in levels:
            end = f"_{100 * level:g}" * (len(levels) > 1)
            columns[f"lower{end}"], columns[f"upper{end}"] = self.interval(level)
        return columns

    def to_frame(self, level: Level | None = None) -> Table:
        """Return the forecasts as a DataFrame: of polars for polars data, else of pandas.

        Parameters
        ----------
        level : float or list of float, optional
            By default, the forecast's own. Several give columns such as ``lower_80``.
        """
        columns = self._columns(self.levels if level is None else check_levels(level))
        return self.timeline.frame(columns, self.index)

    def __repr__(self) -> str:
        labels, columns = self.index, self._columns(self.levels)
        if self.timeline.kind == "count":
            labels = [f"{one:.12g}" if isinstance(one, float) else one for one in labels]
        elif self.timeline.library == "pandas":
            labels = labels.astype(str)
        levels = " and ".join(f"{100 * level:g}%" for level in self.levels)
        rows = zip(labels, *columns.values(), strict=True)
        return f"Forecast with {levels} intervals\n{table(['', *columns], rows)}"
