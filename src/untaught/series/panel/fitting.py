"""A model for each series of a panel: from batches where its kernel can, or else fitted alone."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from untaught._base.progress import Progress
from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._tables.sampling import even_positions
from untaught.series.distribution import Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.panel.batch import BatchFit
from untaught.series.panel.lots import Outcomes, fit_lots
from untaught.series.panel.panel import Panel
from untaught.series.panel.points import padded
from untaught.series.panel.preparation import ROW
from untaught.series.prepared import Batch
from untaught.series.rnn.shared import SharedNetwork

if TYPE_CHECKING:
    from distributed import Client

MOST_EXAMPLES, MOST_EXAMPLE_POINTS = 4000, 2**20  # the series that a shared network learns from


@dataclass(frozen=True)
class PanelFit:
    """Each series is served by one of the `batches`, is fitted `alone`, or is in `failures`."""

    model: Forecaster
    panel: Panel = field(default_factory=Panel)
    batches: Sequence[BatchFit] = ()
    alone: dict[int, Forecaster] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    network: SharedNetwork | None = None
    warnings: dict[int, list[Warning]] = field(default_factory=dict)  # of the last fit or update

    @cached_property
    def places(self) -> np.ndarray:
        """For each series, the number of the batch that serves it or -1, and its row in that."""
        places = np.full((len(self.panel), 2), -1)
        for number, batch in enumerate(self.batches):
            (rows,) = batch.serves.nonzero()
            places[batch.members[rows], 0], places[batch.members[rows], 1] = number, rows
        return places

    @cached_property
    def has_values(self) -> np.ndarray:
        found = np.ones(len(self.panel), bool)
        if self.failures:
            points = self.panel.points.take(failed := np.array(list(self.failures)))
            found[failed] = points.any_of(~np.isnan(points.cells[:, 0]))
        return found

    @cached_property
    def outliers(self) -> dict[int, np.ndarray]:
        """Their positions, for each series that has any."""
        found = {i: model.outliers_ for i, model in self.alone.items() if len(model.outliers_)}
        for batch in self.batches:
            if len(wild := batch.preparation.wild):
                rows, firsts = np.unique(wild // ROW, return_index=True)
                each = zip(rows.tolist(), np.split(wild % ROW, firsts[1:]), strict=True)
                found |= {int(batch.members[row]): own for row, own in each if batch.serves[row]}
        return dict(sorted(found.items()))

    def own_model(self, i: int) -> Forecaster:
        if i in self.alone:
            return copy(self.alone[i])
        return self.batches[self.places[i, 0]].model(self.panel, i)

    def without(self, numbers: list[int]) -> "PanelFit":
        """With no model for some series, so that `after` fits them again."""
        if not numbers:
            return self
        batches = [
            replace(batch, serves=batch.serves & ~np.isin(batch.members, numbers))
            for batch in self.batches
        ]
        alone = {i: self.alone[i] for i in sorted(self.alone.keys() - numbers)}
        return replace(self, batches=batches, alone=alone)

    def after(
        self,
        panel: Panel,
        faults: dict[int, str],
        progress: Progress,
        client: "Client | None" = None,
    ) -> "PanelFit":
        """For a panel that has grown or was revised. Only series without a model are fitted.

        `faults` says why some series could not be read.
        """
        seen, alone = padded(self.panel.lengths, len(panel)), Outcomes[Forecaster]()
        batches = [batch.update(panel, seen) for batch in self.batches if batch.serves.any()]

        def update(i: int) -> Forecaster:
            model, first = copy(self.alone[i]), min(seen[i], panel.points.unchanged[i])
            model._update_observed(panel.collection(np.r_[i], np.r_[first])[0])
            return model

        alone.attempt(update, list(self.alone))
        for batch in batches:
            rows = batch.contradicted()
            batch.serves[rows] = False
            alone.attempt(partial(batch.model, panel), batch.members[rows].tolist())
        is_waiting = np.ones(len(panel), bool)
        is_waiting[list(alone.results)] = False
        for batch in batches:
            is_waiting[batch.members[batch.serves]] = False
        (waiting,) = is_waiting.nonzero()
        is_ready, failures = _ready(panel, waiting)
        failures |= {i: why for i, why in self.failures.items() if not panel.lengths[i]} | faults
        for new, own in fit_lots(self.model, panel, waiting[is_ready], progress, client):
            batches += [replace(new, fitted=panel.points.take(new.members))] if new else []
            alone.results |= own.results
            alone.warnings |= own.warnings
            failures |= own.failures
        failures = dict(sorted(failures.items()))
        return PanelFit(
            self.model, panel, batches, alone.results, failures, self.network, alone.warnings
        )

    def examples(self) -> list[Batch]:
        """Prepared series for a shared network to learn from: an even sample, if there are many."""
        members = np.setdiff1d(np.arange(len(self.panel)), list(self.failures))
        most = min(MOST_EXAMPLES, 1 + int(MOST_EXAMPLE_POINTS / self.panel.lengths[members].mean()))
        chosen = members[even_positions(len(members), min(most, len(members)))]
        numbers, rows = self.places[chosen].T
        return [
            self.batches[k].prepared(self.panel, rows[numbers == k])
            for k in np.unique(numbers[numbers >= 0])
        ] + [Batch.of(self.alone[i]._series()) for i in chosen[numbers < 0]]

    def predict(
        self, steps: int, future: np.ndarray | None, lacking: dict[int, str]
    ) -> "Predictions":
        """The next points. `future` is series × steps × regressors; the `lacking` have none."""
        adjust = self.network.adjust if self.network else None
        calls = [partial(one.predict, self.panel, steps, future, adjust) for one in self.batches]
        together = list(side_by_side(calls, tuning.PANEL_GROUPS_AT_ONCE if adjust else 1))

        def predict(i: int) -> Prediction:
            X = None if future is None else future[i]
            return self.alone[i]._prediction(steps, X, adjust)

        alone = Outcomes[Prediction]()
        alone.attempt(predict, list(self.alone))
        failures, naive = dict(sorted((lacking | alone.failures | self.failures).items())), None
        if failures:
            points = self.panel.points.take(np.array(list(failures)))
            floors = np.where(points.any_of(points.cells[:, 0] < 0), -np.inf, 0)[:, None]
            naive = Prediction(points.naive(np.ones(len(failures), np.int64), steps), None, floors)
        return Predictions(self, steps, together, alone.results, failures, naive)


def _ready(panel: Panel, members: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """Whether each of some series has points to be fitted on, and why the others have not."""
    points = panel.points.take(members)
    known = points.cells == points.cells
    is_ready = has_values = points.any_of(known[:, 0])
    if panel.columns:
        is_ready = has_values & (2 * points.sums(known.all(axis=1)) >= points.sums(known[:, 0]))
    causes = "It has no observations.", "X has no row, or a gap, for most of its values."
    others = zip(members[~is_ready].tolist(), has_values[~is_ready].tolist(), strict=True)
    return is_ready, {i: causes[has_any] for i, has_any in others}


@dataclass(frozen=True)
class Predictions:
    """The forecasts of a panel. Those of the `failures` are naive, or NaN without any values."""

    fit: PanelFit
    steps: int
    together: list[Prediction]  # of each batch
    alone: dict[int, Prediction]
    failures: dict[int, str]
    naive: Prediction | None

    @cached_property
    def failed(self) -> np.ndarray:
        return np.array(list(self.failures))

    def __getitem__(self, i: int) -> Prediction:
        if self.naive and i in self.failures:
            return self.naive[int(self.failed.searchsorted(i))]
        number, row = self.fit.places[i].tolist()
        return self.alone[i] if number < 0 else self.together[number][row]

    def table(self, level: float, ahead: np.ndarray | None = None) -> np.ndarray:
        """Mean, std, lower and upper, each of them series × steps; or only the points `ahead`."""
        table = np.empty((4, len(self.fit.panel), self.steps))
        for batch, found in zip(self.fit.batches, self.together, strict=True):
            table[:, batch.members] = found.table(level)  # a later batch replaces an earlier one
        for i, found in self.alone.items():
            table[:, i] = found.table(level)
        if self.naive:
            table[:, self.failed] = self.naive.table(level)
        if ahead is None or ahead.shape == table.shape[1:]:
            return table
        return np.take_along_axis(table, ahead[None], axis=2)
