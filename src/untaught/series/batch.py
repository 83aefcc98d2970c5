"""A model fitted to many series: through its batch kernel if it has one, or else one by one."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from untaught._base.progress import Progress
from untaught._checks.errors import ParameterError, holding_warnings, warn
from untaught._runtime.tasks import side_by_side
from untaught.series.coefficients import warn_of_dropped
from untaught.series.collection import (
    Collection,
    PreparedBatch,
    added,
    prepare_again,
    prepare_batch,
)
from untaught.series.distribution import Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.prepared import Adjust, Batch, Fits


@dataclass(slots=True)
class Outcome:
    """The forecasts of a collection. Arrays are series × steps, and NaN for the `failures`."""

    shape: tuple[int, int]
    together: Prediction | None = None
    alone: dict[int, Prediction] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)

    def __getitem__(self, i: int) -> Prediction:
        return self.alone[i] if self.together is None or i in self.alone else self.together[i]

    def _gather(self, take: Callable[[Prediction], np.ndarray], *shape: int) -> np.ndarray:
        result = take(self.together) if self.together else np.empty((*shape, *self.shape))
        for i, prediction in self.alone.items():
            result[..., i, :] = take(prediction)
        if self.failures:
            result[..., list(self.failures), :] = np.nan
        return result

    def table(self, level: float) -> np.ndarray:
        """Mean, std, lower and upper."""
        return self._gather(lambda prediction: prediction.table(level), 4)

    def quantile(self, q: float) -> np.ndarray:
        return self._gather(lambda prediction: prediction.quantile(q))


def _attempt(work: Callable[[int], object], i: int) -> tuple[object, list[Warning]]:
    with holding_warnings() as held:
        try:
            return work(i), held
        except ParameterError:
            raise
        except ValueError as error:
            return error, []


def _each(
    work: Callable[[int], object], rows: list[int], result: "CollectionFit | Outcome"
) -> Iterator[int]:
    """Note each series' result, or its error, and its warnings; and yield its number."""
    found = side_by_side([partial(_attempt, work, i) for i in rows], len(rows)) if rows else ()
    for i, (one, held) in zip(rows, found, strict=True):
        (result.failures if isinstance(one, Exception) else result.alone)[i] = one  # type: ignore[assignment]
        if held and isinstance(result, CollectionFit):
            result.warnings[i] = held
        yield i


@dataclass(slots=True)
class CollectionFit:
    """A model fitted to each series: together where it can be, and otherwise `alone`."""

    forecaster: Forecaster
    collection: Collection
    prepared: PreparedBatch | None = None
    fits: Fits | None = None
    alone: dict[int, Forecaster] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)
    warnings: dict[int, list[Warning]] = field(default_factory=dict)  # of the last fit or update
    first: Collection | None = None  # the values that were fitted, once some have been revised

    def outliers(self) -> dict[int, np.ndarray]:
        """Their positions, for each series that has any."""
        found, starts = {}, self.collection.starts
        if self.prepared and self.prepared.wild.any():
            for i in np.flatnonzero(self.collection.any_of(self.prepared.wild)).tolist():
                found[i] = np.flatnonzero(self.prepared.wild[starts[i] : starts[i + 1]])
        found |= {i: model.outliers_ for i, model in self.alone.items()}
        return {i: found[i] for i in sorted(found) if len(found[i]) and i not in self.failures}

    def model(self, i: int) -> Forecaster:
        """The fitted model of one series."""
        if i in self.failures:
            raise self.failures[i]
        if i in self.alone or self.prepared is None:
            return self.alone[i]
        series = self.collection[i]
        first = series.part(0, int(self.prepared.n_fitted[i]))
        if self.first:
            first.values, first.X = self.first[i].values, self.first[i].X
        model = self.forecaster._fitted_copy(first)
        model._update_observed(series)
        return model

    def as_prepared(self, i: int) -> Batch:
        """One series that has a fit, as its model received it."""
        if i in self.alone or self.prepared is None:
            return Batch.of(self.alone[i]._series())
        return self.prepared.batch.one(i)

    def forecast(
        self, steps: int, future: np.ndarray | None = None, adjust: Adjust | None = None
    ) -> Outcome:
        """The next `steps` points of each timeline. `future` is series × steps × regressors."""
        outcome = Outcome((len(self.collection), steps), failures=dict(self.failures))
        rows = list(self.alone)
        if self.fits and self.prepared:
            X = future if future is None else np.nan_to_num(future)
            found = self.fits.predict(steps, X)
            found = adjust(self.prepared.batch, found, X) if adjust else found
            outcome.together = self.prepared.restore(found, self.forecaster)
            lost = np.flatnonzero(~np.isfinite(found.mean + found.scale).all(axis=1)).tolist()
            rows += [i for i in lost if i not in self.alone and i not in self.failures]

        def predict(i: int) -> Prediction:
            return self.model(i)._prediction(steps, None if future is None else future[i], adjust)

        list(_each(predict, rows, outcome))
        return outcome

    def update(self, collection: Collection) -> "CollectionFit":
        """The same coefficients, on the same series: whole, and perhaps longer or revised."""
        result, rows = CollectionFit(self.forecaster, collection), {*self.alone, *self.failures}
        if self.fits and self.prepared:
            result.prepared = prepare_again(
                self.forecaster, self.prepared, self.collection, collection
            )
            rows.update(np.flatnonzero(result.prepared.alone).tolist())
            result.first, batch = self.first, result.prepared.batch
            if new := _new_points(self.prepared.batch, batch):
                result.fits = self.fits.update(new)
            else:
                result.fits = self.fits.replay(batch)
                result.first = self.first or self.collection.heads(self.prepared.n_fitted)

        def update(i: int) -> Forecaster:
            if i in self.failures:
                return self.forecaster._fitted_copy(collection[i])
            model = copy(self.model(i))
            model._update_observed(collection[i])
            return model

        list(_each(update, sorted(rows), result))
        return result


def _new_points(old: Batch, batch: Batch) -> Batch | None:
    """Those that follow the old ones; None if an old one has changed."""
    new, was_seen = added(old.starts, batch.starts)
    for now, before in (batch.values, old.values), (batch.X, old.X):
        if now is not None and before is not None and now[was_seen].tobytes() != before.tobytes():
            return None
    X = None if batch.X is None else batch.X[new]
    return replace(batch, values=batch.values[new], starts=batch.starts - old.starts, X=X)


def fit_collection(model: Forecaster, collection: Collection, progress: Progress) -> CollectionFit:
    result, left = CollectionFit(model, collection), np.ones(len(collection), bool)
    has_kernel = type(model).fit_batch is not Forecaster.fit_batch
    if has_kernel and model.box_cox is None and model.holidays is None:
        prepared = prepare_batch(model, collection)
        if not prepared.alone.all() and (fits := model.fit_batch(prepared.batch, progress)):
            result.prepared, result.fits, left = prepared, fits, prepared.alone | fits.failed
            if collection.columns:
                dropped, names = fits.dropped, collection.columns.encoded
                for i in np.flatnonzero(dropped.any(axis=1) & ~left).tolist():
                    with holding_warnings() as result.warnings[i]:
                        warn_of_dropped(np.flatnonzero(dropped[i]), names)
    rows = np.flatnonzero(left).tolist()
    for _ in _each(lambda i: model._fitted_copy(collection[i]), rows, result):
        progress.advance(result.fits is None)
    return result


def forecast_collection(
    model: Forecaster,
    collection: Collection,
    steps: int,
    progress: Progress,
    future: np.ndarray | None = None,
) -> Outcome:
    fit = fit_collection(model, collection, progress)
    for kind, text in dict.fromkeys(
        (type(w), str(w)) for held in fit.warnings.values() for w in held
    ):
        warn(text, kind)
    return fit.forecast(steps, future)
