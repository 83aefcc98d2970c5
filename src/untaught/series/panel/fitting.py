"""A model for each series of a panel: fitted in groups, kept up to date, and asked together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from untaught._base.progress import Progress
from untaught._runtime import tuning
from untaught._tables.frames import is_from
from untaught._tables.sampling import even_positions
from untaught.series.batch import CollectionFit, Outcome, fit_collection
from untaught.series.collection import Collection
from untaught.series.distribution import Prediction
from untaught.series.forecaster import Forecaster
from untaught.series.panel.panel import Panel
from untaught.series.prepared import Batch
from untaught.series.rnn.shared import SharedNetwork

MOST_EXAMPLES, MOST_EXAMPLE_POINTS = 10_000, 2**21  # the series that a shared network learns from


@dataclass(frozen=True)
class Group:
    """Series that were fitted in one batch."""

    members: np.ndarray
    fit: CollectionFit


def _fit_on_worker(model: Forecaster, collection: Any) -> CollectionFit:
    """The client has the collection, so it does not travel back."""
    return replace(fit_collection(model, collection(), Progress(False, "")), collection=None)  # type: ignore[arg-type]


def _fit_on_cluster(
    client: Any, model: Forecaster, collections: list[Collection], progress: Progress
) -> Iterator[CollectionFit]:
    from untaught._runtime.tasks import Task

    # Scattered as tasks, which keeps them out of the graph and keeps Dask from searching them.
    parts = client.scatter([Task(partial(replace, one)) for one in collections], hash=False)
    futures = client.map(Task(partial(_fit_on_worker, model)), parts, pure=False)
    for future, collection in zip(futures, collections, strict=True):
        yield replace(future.result(), collection=collection)
        progress.advance(len(collection))


def _fit_groups(
    model: Forecaster, panel: Panel, members: np.ndarray, progress: Progress, client: Any
) -> list[Group]:
    """Groups are small enough that preparing one takes little memory."""
    if client is not None and not is_from(client, "distributed", "Client"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    totals, size = np.cumsum(panel.lengths[members]), tuning.PANEL_GROUP_POINTS
    if client is not None and len(members):
        n_tasks = tuning.PANEL_TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
        size = min(size, totals[-1] // n_tasks + 1)
    lots = np.split(members, np.flatnonzero(np.diff(totals // size)) + 1) if len(members) else []
    collections = [panel.collection(lot) for lot in lots]
    if client is None:
        fits = (fit_collection(model, one, progress) for one in collections)
        return list(map(Group, lots, fits))
    return list(map(Group, lots, _fit_on_cluster(client, model, collections, progress)))


@dataclass(frozen=True)
class PanelFit:
    """`faults` says why series could not be read. It never changes."""

    model: Forecaster
    panel: Panel = field(default_factory=Panel)
    groups: tuple[Group, ...] = ()
    faults: dict[int, str] = field(default_factory=dict)
    network: SharedNetwork | None = None

    @cached_property
    def places(self) -> np.ndarray:
        """For each series, the number of its group or -1, and its place in that."""
        places = np.full((len(self.panel), 2), -1)
        for number, group in enumerate(self.groups):
            places[group.members, 0], places[group.members, 1] = (
                number,
                np.arange(len(group.members)),
            )
        return places

    @cached_property
    def n_known(self) -> np.ndarray:
        return self.panel.points.sums(~np.isnan(self.panel.points.cells[:, 0]))

    @cached_property
    def failures(self) -> dict[int, str]:
        """Why each series that has no model has none."""
        unfit = "It has no observations.", "X has no row, or a gap, for most of its values."
        waiting = np.flatnonzero(self.places[:, 0] < 0).tolist()
        causes = {i: self.faults.get(i, unfit[bool(self.n_known[i])]) for i in waiting}
        for group in self.groups:
            causes |= {int(group.members[j]): str(error) for j, error in group.fit.failures.items()}
        return dict(sorted(causes.items()))

    @cached_property
    def outliers(self) -> dict[int, np.ndarray]:
        return self.by_series(CollectionFit.outliers)

    def by_series(self, take: Callable[[CollectionFit], dict[int, Any]]) -> dict[int, Any]:
        """What ``take(fit)`` says of some series of each group, by their numbers in the panel."""
        return {int(g.members[j]): item for g in self.groups for j, item in take(g.fit).items()}

    def after(
        self, panel: Panel, faults: dict[int, Exception], progress: Progress, client: Any = None
    ) -> "PanelFit":
        """For a panel that has grown or was revised. Only series without a model are fitted."""
        groups = [Group(g.members, g.fit.update(panel.collection(g.members))) for g in self.groups]
        fit = replace(
            self, panel=panel, faults=self.faults | {i: str(e) for i, e in faults.items()}
        )
        n_usable = fit.n_known
        if panel.columns:
            n_usable = panel.points.sums(~np.isnan(panel.points.cells).any(axis=1))
        waiting = (fit.places[:, 0] < 0) & (n_usable > 0) & (2 * n_usable >= fit.n_known)
        groups += _fit_groups(self.model, panel, np.flatnonzero(waiting), progress, client)
        unread = {i: cause for i, cause in fit.faults.items() if not panel.lengths[i]}
        return replace(fit, groups=tuple(groups), faults=unread)

    def examples(self) -> list[Batch]:
        """Prepared series for a shared network to learn from: an even sample, if there are many."""
        members = np.setdiff1d(np.arange(len(self.panel)), list(self.failures))
        most = min(MOST_EXAMPLES, 1 + int(MOST_EXAMPLE_POINTS / self.panel.lengths[members].mean()))
        chosen = self.places[members[even_positions(len(members), min(most, len(members)))]]
        return [self.groups[number].fit.as_prepared(place) for number, place in chosen.tolist()]

    def predict(
        self, steps: int, future: np.ndarray | None, lacking: dict[int, str]
    ) -> "Predictions":
        """The next points. `future` is series × steps × regressors; the `lacking` have none."""
        outcomes, failures = [], dict(lacking)
        for group in self.groups:
            X = None if future is None else future[group.members]
            outcome = group.fit.forecast(steps, X, self.network.adjust if self.network else None)
            outcomes.append(outcome)
            failures |= {int(group.members[j]): str(error) for j, error in outcome.failures.items()}
        failures |= self.failures
        members = np.array(sorted(failures), np.int64)
        points = self.panel.points.take(members)
        floors = np.where(points.sums(points.cells[:, 0] < 0) > 0, -np.inf, 0)[:, None]
        naive = Prediction(points.naive(np.ones(len(members), np.int64), steps), None, floors)
        return Predictions(self, outcomes, failures, members, naive)


@dataclass(frozen=True)
class Predictions:
    """The forecasts of a panel. Those of the `failures` are naive, or NaN without any values."""

    fit: PanelFit
    outcomes: list[Outcome]
    failures: dict[int, str]
    failed: np.ndarray  # their numbers, in order
    naive: Prediction

    def __getitem__(self, i: int) -> Prediction:
        if i in self.failures:
            return self.naive[int(np.searchsorted(self.failed, i))]
        number, place = self.fit.places[i].tolist()
        return self.outcomes[number][place]

    def table(self, level: float, ahead: np.ndarray | None = None) -> np.ndarray:
        """Mean, std, lower and upper, each of them series × steps; or only the points `ahead`."""
        table = np.empty((4, len(self.fit.panel), self.naive.distribution.mean.shape[1]))
        for group, outcome in zip(self.fit.groups, self.outcomes, strict=True):
            table[:, group.members] = outcome.table(level)
        table[:, self.failed] = self.naive.table(level)
        if ahead is None or ahead.shape == table.shape[1:]:
            return table
        return np.take_along_axis(table, ahead[None], axis=2)
