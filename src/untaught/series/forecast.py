"""What every forecaster returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._base.report import table
from untaught.series.time.timeline import Timeline

COLUMNS = ("mean", "std", "lower", "upper")


@dataclass(eq=False, slots=True)
class Forecast:
    """Point forecasts with their standard errors and prediction intervals.

    Attributes
    ----------
    mean, std, lower, upper : ndarray or pandas.Series of shape (steps,)
        For a model fitted on pandas data these are Series, whose index continues the data's.
    level : float
        The probability that the interval is meant to cover.
    index : pandas.Index, polars.Series or ndarray
        The times of the forecasts, or else their positions.

    Examples
    --------
    >>> from untaught import ARIMA
    >>> forecast = ARIMA((0, 1, 0)).fit([3, 4, 3, 4, 5]).forecast(2)
    >>> forecast.to_frame().round(2)
       mean   std  lower  upper
    5   5.0  1.00   3.04   6.96
    6   5.0  1.41   2.23   7.77
    """

    values: np.ndarray  # a row for each of COLUMNS
    level: float
    timeline: Timeline  # of the past

    def __len__(self) -> int:
        return self.values.shape[1]

    def _column(self, name: str) -> Any:
        return self.timeline.label(self.values[COLUMNS.index(name)], name, future=True)

    @property
    def mean(self) -> Any:
        return self._column("mean")

    @property
    def std(self) -> Any:
        return self._column("std")

    @property
    def lower(self) -> Any:
        return self._column("lower")

    @property
    def upper(self) -> Any:
        return self._column("upper")

    @property
    def index(self) -> Any:
        return self.timeline.next_labels(len(self))

    def to_frame(self) -> Any:
        """Return the four columns as a DataFrame: of polars for polars data, else of pandas."""
        columns = dict(zip(COLUMNS, self.values, strict=True))
        if self.timeline.library == "polars":
            import polars as pl

            frame = pl.DataFrame(columns)
            return frame.insert_column(0, self.index) if self.timeline.grid else frame
        import pandas as pd

        return pd.DataFrame(columns, self.index)

    def __repr__(self) -> str:
        labels = self.index.astype(str) if self.timeline.library == "pandas" else self.index
        rows = zip(labels, *self.values, strict=True)
        return f"Forecast with {100 * self.level:g}% intervals\n{table(['', *COLUMNS], rows)}"
