"""Series of a panel that a model's kernel fits, updates and forecasts together."""

from dataclasses import dataclass, replace

import numpy as np

from untaught.series.blend import Blends
from untaught.series.distribution import Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.panel.panel import Panel
from untaught.series.panel.points import Points
from untaught.series.panel.preparation import Preparation
from untaught.series.prepared import Adjust, Batch, Fits
from untaught.series.seasons import pull_to_level


@dataclass(frozen=True)
class BatchFit:
    """Its arrays have a row for each of the `members`, which are numbers in the panel."""

    members: np.ndarray
    fitted: Points  # as they were then
    preparation: Preparation
    fits: Fits
    serves: np.ndarray  # false for a series whose fit failed, or could not be updated

    def prepared(self, panel: Panel, rows: np.ndarray) -> Batch:
        """The series in some rows, as the model receives them."""
        series = panel.collection(self.members[rows])
        batch = self.preparation.batch(series, rows, *self.preparation.cleaned(series, rows))
        batch.betas = self.fits.smoothers.betas[rows] if isinstance(self.fits, Blends) else None
        return batch

    def model(self, panel: Panel, member: int) -> Forecaster:
        """The model of one series, which is fitted again as it was here."""
        series = panel.collection(np.r_[member])[0]
        cells = self.fitted.take(self.members.searchsorted([member])).cells
        first = series.part(0, len(cells))
        first.values, first.X = (
            cells[:, 0].copy(),
            None if series.X is None else cells[:, 1:].copy(),
        )
        model = self.preparation.model._fitted_copy(first)
        model._update_observed(series)
        return model

    def update(self, panel: Panel, seen: np.ndarray) -> "BatchFit":
        """The same coefficients, after the points that follow those `seen` in each series.

        Only a series with a revised value, or a change in its outliers, is run from its start.
        """
        members, rows, seen = self.members, np.arange(len(self.members)), seen[self.members]
        changed = np.minimum(seen, panel.points.unchanged[members])
        preparation, changed = self.preparation.reconsidered(panel, members, changed)
        series = panel.collection(members, changed)
        values, X = preparation.cleaned(series, rows)
        never_negative = preparation.never_negative & ~series.points.any_of(values < 0)
        result = replace(
            self,
            preparation=replace(preparation, never_negative=never_negative),
            serves=self.serves & ~preparation.outside(series, rows, values),
        )
        fits = self.fits.update(result.preparation.batch(series, rows, values, X))
        if len(revised := rows[changed < seen]):
            replayed = self.fits.take(revised).replay(result.prepared(panel, revised))
            rows[revised] = len(rows) + np.arange(len(revised))
            fits = fits.join([fits, replayed]).take(rows)
        return replace(result, fits=fits)

    def contradicted(self) -> np.ndarray:
        """The rows whose fits found no noise, and cannot follow a series that now has some."""
        n_series, width = self.fits.dropped.shape
        found = self.fits.predict(1, np.zeros((n_series, 1, width)) if width else None)
        return np.flatnonzero(self.serves & np.isnan(found.mean[:, 0]))

    def predict(
        self, panel: Panel, steps: int, future: np.ndarray | None, adjust: Adjust | None
    ) -> Prediction:
        """`future` has the regressors of the whole panel, as series × steps × columns."""
        preparation, members, rows = self.preparation, self.members, np.arange(len(self.members))
        X = None if future is None else future[members].reshape(len(rows) * steps, -1)
        if preparation.holidays:
            X = preparation.regressors(panel.collection(members, panel.lengths[members]), X, steps)
        X = None if X is None else X.reshape(len(rows), steps, -1)
        found = self.fits.predict(steps, X)
        found = adjust(self.prepared(panel, rows), found, X) if adjust else found
        mean = found.mean.copy() if preparation.seasons else found.mean
        for group, seasons in preparation.seasons:
            since_fit = panel.lengths[members[group]] - preparation.n_fitted[group]
            shift = seasons.at(rows[: len(group), None], since_fit[:, None] + np.arange(steps))
            if preparation.model._pulls(seasons.periods, X is not None):
                batch = self.prepared(panel, group)
                ends = batch.starts[:-1], batch.starts[1:]
                shift += pull_to_level(batch.values, *ends, seasons.periods[0], found[group])
            mean[group] += shift
        floors = np.where(preparation.never_negative & (not preparation.model.exact), 0, -np.inf)
        transform = preparation.transform and preparation.transform.take(rows[:, None])
        return Prediction(replace(found, mean=mean), transform, floors[:, None])
