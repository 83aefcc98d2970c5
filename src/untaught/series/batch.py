"""Many series through one preparation, and through a model's batch kernel if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from untaught._base.progress import Progress
from untaught._checks.errors import ParameterError
from untaught._runtime.tasks import side_by_side
from untaught.series.distribution import Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.prepared import Batch
from untaught.series.reading import Observations
from untaught.series.time.timeline import Timeline


@dataclass(slots=True)
class Collection:
    """Series as they were observed, end to end, with NaN at gaps. None is empty.

    Series i is ``values[starts[i]:starts[i + 1]]``, and ends where ``timelines[which[i]]`` does.
    """

    values: np.ndarray
    starts: np.ndarray
    timelines: Sequence[Timeline]
    which: np.ndarray
    X: np.ndarray | None = None  # a row for each of the values
    columns: list[str] | None = None

    @classmethod
    def of(cls, histories: Sequence[Observations]) -> "Collection":
        """The series must have the same regressors."""
        values, first = [one.values for one in histories], histories[0]
        X = None if first.X is None else np.concatenate([one.X for one in histories])
        numbers: dict[int, int] = {}
        which = [numbers.setdefault(id(one.timeline), len(numbers)) for one in histories]
        timelines = list({id(one.timeline): one.timeline for one in histories}.values())
        starts = np.cumsum([0, *map(len, values)])
        return cls(np.concatenate(values), starts, timelines, np.array(which), X, first.columns)

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, i: int) -> Observations:
        rows = slice(self.starts[i], self.starts[i + 1])
        timeline = self.timelines[self.which[i]].latest(int(rows.stop - rows.start))
        X = None if self.X is None else self.X[rows]
        return Observations(self.values[rows], X, timeline, self.columns)


@dataclass(slots=True)
class Outcome:
    """The forecasts of a collection. Arrays are series × steps, and NaN for the `failures`."""

    shape: tuple[int, int]
    together: Prediction | None = None
    alone: dict[int, Prediction] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)

    def __getitem__(self, i: int) -> Prediction:
        return self.alone[i] if self.together is None or i in self.alone else self.together[i]

    def table(self, level: float) -> np.ndarray:
        """Mean, std, lower and upper."""
        table = self.together.table(level) if self.together else np.empty((4, *self.shape))
        for i, prediction in self.alone.items():
            table[:, i] = prediction.table(level)
        table[:, list(self.failures)] = np.nan
        return table

    def quantile(self, q: float) -> np.ndarray:
        return self.table(abs(2 * q - 1))[2 if q < 0.5 else 3]


def _forecast_alone(
    model: Forecaster, collection: Collection, i: int, steps: int, future: np.ndarray | None
) -> Prediction | Exception:
    try:
        fitted = model._fitted_copy(collection[i])
        return fitted._prediction(steps, None if future is None else future[i])
    except ParameterError:
        raise
    except ValueError as error:
        return error


def forecast_collection(
    model: Forecaster,
    collection: Collection,
    steps: int,
    progress: Progress,
    future: np.ndarray | None = None,
) -> Outcome:
    """Fit each series, and forecast its next `steps` points. `future` is series × steps × X."""
    outcome, left = Outcome((len(collection), steps)), np.ones(len(collection), bool)
    if model.box_cox is None:
        periods = np.array([Forecaster._period(model, line) for line in collection.timelines])
        nonnegative = np.fmin.reduceat(collection.values, collection.starts[:-1]) >= 0
        batch = Batch(
            collection.values,
            collection.starts,
            periods[collection.which],
            nonnegative,
            collection.X,
        )
        if fits := model.fit_batch(batch, progress):
            found = fits.predict(steps, future)
            outcome.together = Prediction(found)
            left = fits.failed | ~np.isfinite(found.mean).all(axis=1)
    rows = np.flatnonzero(left).tolist()
    calls = [partial(_forecast_alone, model, collection, i, steps, future) for i in rows]
    for i, result in zip(rows, side_by_side(calls, len(calls)), strict=True):
        if isinstance(result, Exception):
            outcome.failures[i] = result
        else:
            outcome.alone[i] = result
        progress.advance()
    return outcome
