"""First fits of a panel's series, a lot at a time: here, or on the workers of a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from untaught._base.progress import Progress
from untaught._checks.errors import ParameterError, holding_warnings
from untaught._runtime import tuning
from untaught._runtime.tasks import Task, side_by_side
from untaught._tables.frames import is_from
from untaught.series.coefficients import warn_of_dropped
from untaught.series.forecaster import Forecaster
from untaught.series.panel.batch import BatchFit
from untaught.series.panel.panel import Collection, Panel
from untaught.series.panel.points import Points
from untaught.series.panel.preparation import Preparation, alike

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")


@dataclass
class Outcomes(Generic[Result]):
    """Of work on series one by one, by their numbers."""

    results: dict[int, Result] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    warnings: dict[int, list[Warning]] = field(default_factory=dict)

    def attempt(
        self,
        work: Callable[[int], Result],
        numbers: Sequence[int],
        progress: Progress | None = None,
    ) -> None:
        def run(i: int) -> tuple[Result | ValueError, list[Warning]]:
            with holding_warnings() as held:
                try:
                    return work(i), held
                except ParameterError:
                    raise
                except ValueError as error:
                    return error, []

        found = side_by_side([partial(run, i) for i in numbers], len(numbers)) if numbers else ()
        for i, (one, held) in zip(numbers, found, strict=True):
            if isinstance(one, ValueError):
                self.failures[i] = str(one)
            else:
                self.results[i] = one
            if held:
                self.warnings[i] = held
            if progress:
                progress.advance()


Lot = tuple[BatchFit | None, Outcomes[Forecaster]]


def _fit_lot(model: Forecaster, members: np.ndarray, series: Collection, progress: Progress) -> Lot:
    """The batch comes without its points, which the caller has."""
    batch, alone, kind = None, Outcomes[Forecaster](), type(model)
    left = np.ones(len(members), bool)
    has_kernel = kind.fit_batch is not Forecaster.fit_batch
    if has_kernel and kind.choose_transform is Forecaster.choose_transform:
        rows, holidays = alike(model, series)
        if len(rows):
            preparation, prepared = Preparation.fit(model, series.take(rows), holidays)
            if fits := model.fit_batch(prepared, progress):
                batch = BatchFit(members[rows], Points(), preparation, fits, ~fits.failed)
                left[rows] = fits.failed
        if batch and prepared.X is not None:
            names = [*(series.columns.encoded if series.columns else ()), *holidays]
            dropped = batch.fits.dropped
            for row in np.flatnonzero(dropped.any(axis=1) & batch.serves):
                with holding_warnings() as alone.warnings[int(batch.members[row])]:
                    warn_of_dropped(np.flatnonzero(dropped[row]), names)
    alone.attempt(
        lambda i: model._fitted_copy(series[int(members.searchsorted(i))]),
        members[left].tolist(),
        None if batch else progress,
    )
    progress.advance(len(members) - len(batch.members) if batch else 0)
    return batch, alone


def fit_lots(
    model: Forecaster,
    panel: Panel,
    members: np.ndarray,
    progress: Progress,
    client: "Client | None",
) -> Iterator[Lot]:
    """Lots are small enough that preparing one takes little memory."""
    if client is not None and not is_from(client, "distributed", "Client"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    if not len(members):
        return
    totals, size = panel.lengths[members].cumsum(), tuning.PANEL_GROUP_POINTS
    size = int(np.clip(tuning.PANEL_GROUP_SERIES * totals[-1] / len(totals), size, 8 * size))
    if client is not None:
        n_tasks = tuning.PANEL_TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
        size = min(size, totals[-1] // n_tasks + 1)
    lots = [members]
    if totals[-1] > size:
        lots = np.split(members, np.flatnonzero(np.diff(totals // size)) + 1)
    if client is None:
        yield from (_fit_lot(model, lot, panel.collection(lot), progress) for lot in lots)
        return
    # Scattered as tasks, which keeps them out of the graph and keeps Dask from searching them.
    quiet = Progress(False, "")
    tasks = [Task(partial(_fit_lot, model, lot, panel.collection(lot), quiet)) for lot in lots]
    futures = client.map(Task.__call__, client.scatter(tasks, hash=False), pure=False)
    for future, lot in zip(futures, lots, strict=True):
        yield future.result()
        progress.advance(len(lot))
