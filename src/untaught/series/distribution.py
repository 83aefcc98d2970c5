"""What a model expects of the next points, on its own scale and on the series'."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from untaught.series.transform import Transform


@dataclass(slots=True)
class Distribution:
    """The distribution of each of the next points, which `Forecaster.predict_series` returns.

    Parameters
    ----------
    mean, scale : ndarray of shape (steps,)
        The forecasts and their standard errors. For many series, the shape is (n_series, steps).
    df : float or ndarray, optional
        The degrees of freedom, above 2, if errors are `scale` times Student's t and not normal.
    skew : float or ndarray, optional
        From 0 to 1: how far the quantiles of a positive series lean towards being symmetric on the
        scale of square roots.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import Distribution
    >>> Distribution(np.array([10.0]), np.array([2.0])).quantile(0.975).round(2)
    array([13.92])
    """

    mean: np.ndarray
    scale: np.ndarray
    df: float | np.ndarray | None = None
    skew: float | np.ndarray | None = None

    @property
    def std(self) -> np.ndarray:
        """The standard deviation, leaving aside any skew."""
        return self.scale if self.df is None else self.scale / np.sqrt(1 - 2 / self.df)

    def quantile(self, q: float) -> np.ndarray:
        """Return the values that the points stay below with probability `q`."""
        return self.at(ndtri(q) if self.df is None else stdtrit(self.df, q))

    def at(self, standard: float | np.ndarray) -> np.ndarray:
        """Return the points' values where a standard normal, or Student's t, has these values."""
        margin = standard * self.scale
        if self.skew is None:
            return self.mean + margin
        size = np.abs(margin)
        share = size / np.maximum(np.maximum(4 * self.mean, 2 * size), 1e-300)
        return self.mean + margin + self.skew * size * share

    def row(self, i: int) -> "Distribution":
        """Return series `i` of many, whose `df` and `skew` are columns."""
        df, skew = (
            None if part is None else np.asarray(part).item(i) for part in (self.df, self.skew)
        )
        return Distribution(self.mean[i], self.scale[i], df, skew or None)

    def __getitem__(self, index: Any) -> Self:
        shape = self.mean.shape
        parts = {
            name: np.broadcast_to(part, shape)[index]
            for name in self.__dataclass_fields__
            if np.ndim(part := getattr(self, name))
        }
        return replace(self, **parts)


@dataclass(slots=True)
class Prediction:
    """A model's `Distribution`, taken back to the scale of the series."""

    distribution: Distribution
    transform: Transform | None = None
    floor: float | np.ndarray | None = None  # for many series, a column

    def restore(self, values: np.ndarray) -> np.ndarray:
        values = self.transform.invert(values) if self.transform else values
        return values if self.floor is None else np.maximum(values, self.floor)

    def quantile(self, q: float) -> np.ndarray:
        falls = self.transform is not None and np.any(self.transform.pivot < 0)
        return self.restore(self.distribution.quantile(1 - q if falls else q))

    def table(self, level: float) -> np.ndarray:
        """Rows of mean, std, lower and upper."""
        mean, std = self.distribution.mean, self.distribution.std
        if self.transform:
            std = self.transform.invert_spread(mean, std)
        tail = (1 - level) / 2
        return np.array([self.restore(mean), std, self.quantile(tail), self.quantile(1 - tail)])

    def __getitem__(self, index: Any) -> "Prediction":
        """Some steps of one series, or one of many series."""
        floor = self.floor[index] if isinstance(self.floor, np.ndarray) else self.floor
        transform = self.transform and self.transform.take(index)
        return Prediction(self.distribution[index], transform, floor)
