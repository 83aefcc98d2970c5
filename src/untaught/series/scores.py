"""The results of backtests."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from untaught._base.report import Report, table
from untaught._tables.frames import Table, new_frame
from untaught.series.forecast import COLUMNS
from untaught.series.time.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Scores:
    """Forecasts against what happened. Arrays are origins × steps; gaps are left out of scores."""

    name: str
    actual: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    period: int  # that a naive forecast repeats
    _scales: np.ndarray  # for each origin, the seasonal naive error before it

    @property
    def errors(self) -> np.ndarray:
        return self.actual - self.mean

    def _average(self, values: np.ndarray) -> float:
        return float(values[~np.isnan(self.actual)].mean())

    def _average_share(self, wholes: np.ndarray) -> float:
        sizes = np.abs(self.errors)
        with np.errstate(divide="ignore"):
            return self._average(sizes / np.where(sizes == 0, 1, wholes))

    @property
    def mae(self) -> float:
        return self._average(np.abs(self.errors))

    @property
    def rmse(self) -> float:
        return self._average(self.errors**2) ** 0.5

    @property
    def mase(self) -> float:
        return self._average_share(self._scales[..., None])

    @property
    def smape(self) -> float:
        return 200 * self._average_share(np.abs(self.actual) + np.abs(self.mean))

    @property
    def coverage(self) -> float:
        return self._average((self.lower <= self.actual) & (self.actual <= self.upper))

    @property
    def interval_score(self) -> float:
        """The mean width, plus 2 / (1 - level) times the mean miss. Lower is better."""
        misses = np.maximum(np.maximum(self.lower - self.actual, self.actual - self.upper), 0)
        return self._average(self.upper - self.lower + 2 / (1 - self.level) * misses)


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Scores):
    """The model's `Scores`, with those of the naive forecasts beside them."""

    naive: Scores
    seasonal_naive: Scores | None
    origins: np.ndarray
    outliers: np.ndarray  # the positions of the values that were not scored
    values: np.ndarray  # the whole series, with gaps there
    timeline: Timeline

    def to_frame(self) -> Table:
        """Return a pandas DataFrame with a row for each origin and step."""
        return new_frame(self._columns())

    def _columns(self) -> dict[str, np.ndarray]:
        steps = np.arange(self.actual.shape[1])
        labels = np.asarray(self.timeline.labels(0, self.timeline.length))
        columns = {
            "origin": labels[self.origins - 1].repeat(len(steps)),
            "time": labels[(self.origins[:, None] + steps).ravel()],
            "step": np.tile(steps + 1, len(self.origins)),
        }
        columns |= {name: getattr(self, name).ravel() for name in ("actual", *COLUMNS)}
        return columns | {"naive": self.naive.mean.ravel()}

    def summary(self) -> Report:
        """Return the scores as a report, whose `to_frame` gives them as a DataFrame."""
        return self._report([self])

    def _report(self, models: Iterable[Scores]) -> Report:
        header = ["MAE", "RMSE", "MASE", "sMAPE", f"{100 * self.level:g}% coverage"]
        rows = [
            (s.name, s.mae, s.rmse, s.mase, s.smape, s.coverage, s.interval_score)
            for s in filter(None, [*models, self.naive, self.seasonal_naive])
        ]
        *n_series, n_origins, steps = self.actual.shape
        return Report.of(
            f"Up to {steps} steps ahead, from {n_origins} origins"
            + "".join(f" of {n:,} series" for n in n_series),
            table(["", *header, "interval score"], rows),
            f"Outliers that were not scored: {len(self.outliers)}" * bool(len(self.outliers)),
        )

    def __repr__(self) -> str:
        return self.summary()


class Comparison(Mapping[str, Backtest]):
    """The backtests of several models on the same origins, by name."""

    def __init__(self, results: dict[str, Backtest]) -> None:
        self._results = results

    def __getitem__(self, name: str) -> Backtest:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def best(self) -> str:
        """The name of the model with the least mean absolute error."""
        return min(self, key=lambda name: self[name].mae)

    def to_frame(self) -> Table:
        """Return a pandas DataFrame with a row for each model, origin and step."""
        each = [result._columns() for result in self.values()]
        columns = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        return new_frame({"model": np.repeat(list(self), len(each[0]["step"]))} | columns)

    def summary(self) -> Report:
        """Return the scores as a report, whose `to_frame` gives them as a DataFrame."""
        return self[self.best]._report(self.values())

    def __repr__(self) -> str:
        return self.summary()
