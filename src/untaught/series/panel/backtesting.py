"""Rolling-origin evaluation on a panel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from untaught._base.progress import Progress, Verbose
from untaught._checks.memory import check_memory
from untaught._tables import frames
from untaught._tables.frames import Table
from untaught.series.backtesting import choose_origins
from untaught.series.distribution import Prediction
from untaught.series.forecast import COLUMNS
from untaught.series.panel.entries import is_table
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.layout import Layout
from untaught.series.panel.model import PanelForecaster
from untaught.series.panel.panel import Panel
from untaught.series.panel.reports import describe, warn_once
from untaught.series.panel.roles import Columns
from untaught.series.scores import Backtest, Scores

SCORES = ("mae", "rmse", "mase", "smape", "coverage", "interval_score")


@dataclass(frozen=True, eq=False, repr=False)
class PanelScores(Scores):
    """Arrays are series × origins × steps. A series that had never changed has no MASE."""

    def _average(self, values: np.ndarray, axis: Any = None) -> Any:
        counted = ~np.isnan(self.actual) & np.isfinite(values)
        with np.errstate(invalid="ignore"):
            return np.where(counted, values, 0).sum(axis) / counted.sum(axis)


class _EachSeries(PanelScores):
    def _average(self, values: np.ndarray, axis: Any = None) -> Any:
        return super()._average(values, (1, 2))


@dataclass(frozen=True, eq=False, repr=False)
class PanelBacktest(PanelScores, Backtest):
    """The scores of a whole panel, and of each series. `origins` count along the longest."""

    _panel: Panel
    _layout: Layout

    @property
    def names(self) -> list[Any]:
        return self._panel.names

    def by_series(self) -> Table:
        """Return a DataFrame with each series' scores, and the naive forecast's MAE."""
        own, naive = (
            _EachSeries(*(getattr(scores, name) for name in Scores.__dataclass_fields__))
            for scores in (self, self.naive)
        )
        columns = self._layout.id_columns(self._panel, np.arange(len(self._panel)))
        columns |= {name: getattr(own, name) for name in SCORES}
        return frames.new_frame(columns | {"naive_mae": naive.mae}, self._layout.library)

    def to_frame(self) -> Table:
        """Return a DataFrame with a row for each series, origin and step that was scored."""
        return frames.new_frame(self._columns(), self._layout.library)

    def _columns(self) -> dict[Any, Any]:
        series, origin, step = scored = np.nonzero(~np.isnan(self.actual))
        firsts = (self._panel.ends[series] - self._panel.lengths.max()) + self.origins[origin]
        columns = self._layout.id_columns(self._panel, series)
        for name, points in ("origin", firsts - 1), ("time", firsts + step):
            columns[name] = self._layout.times(self._panel, series, points)
        columns |= {"step": step + 1} | {n: getattr(self, n)[scored] for n in ("actual", *COLUMNS)}
        return columns | {"naive": self.naive.mean[scored]}


def is_panel(y: object) -> bool:
    """Whether it is more than one series: a dict, over two columns, or a level that repeats."""
    if isinstance(y, Mapping) or not is_table(y):
        return isinstance(y, Mapping)
    columns = Columns(y._meta if frames.is_dask(y) else y)  # type: ignore[attr-defined]
    if len(columns.levels) < 2:
        return len(columns.names) > 2
    if len(columns) and len(columns.names) == len(columns.levels) + 1:
        return any(
            columns.kinds[name] != "number" and 1 < columns.count(name) < len(columns)
            for name in columns.levels
        )
    return True


def backtest_panel(
    models: Mapping[str, Any],
    series: Table,
    steps: int,
    X: Table,
    n_origins: int | None,
    stride: int | None,
    refit: bool,
    level: float,
    verbose: Verbose,
) -> dict[str, Backtest]:
    """Each origin is so many points before the end of every series. The first panel reads them."""
    panels = [one for one in models.values() if isinstance(one, PanelForecaster)]
    reader = clone(panels[0]) if panels else PanelForecaster(next(iter(models.values())))
    panel, extract = reader._read(Panel(), None, series, X)
    longest = int(panel.lengths.max(initial=0))
    origins = choose_origins(longest, steps, n_origins, stride)
    check_memory(200.0 * len(panel) * len(origins) * steps, "The backtest")
    backs, points = (longest - origins).tolist(), panel.points.whole()
    periods, ones = panel.periods(reader._each_model()), np.ones(len(panel), np.int64)
    futures, scales, naive, seasonal = [], [], [], []
    for back in backs:
        past = points.without_last(back)
        lags = np.where(periods < past.lengths, periods, 1)
        naive.append(Prediction(past.naive(ones, steps)).table(level))
        seasonal.append(Prediction(past.naive(lags, steps)).table(level))
        scales.append(past.changes(lags, 1))
        futures.append(points.cells[(points.starts[1:, None] - back + np.arange(steps)).clip(0)])
        futures[-1][np.isnan(naive[-1][0]), 0] = np.nan  # a series that has not begun
        futures[-1][np.isnan(futures[-1]).any(axis=2), 0] = np.nan
    actual = np.stack([future[..., 0] for future in futures], axis=1)
    if np.isnan(actual).all():
        raise ValueError("No series has observations both before and after an origin.")

    def fields(name: str, tables: list[np.ndarray], period: int = 1) -> tuple[Any, ...]:
        return name, actual, *np.stack(tables, axis=2), level, period, np.stack(scales, axis=1)

    usual = int(np.median(periods))
    rivals = (
        PanelScores(*fields("naive", naive)),
        PanelScores(*fields(f"seasonal naive ({usual})", seasonal, usual)) if usual > 1 else None,
    )
    results: dict[str, Backtest] = {}
    causes, quiet = extract.faults, Progress(False, "")
    with Progress(verbose, "backtest", len(origins) * len(models), "origin") as progress:
        for name, model in models.items():
            model = model if model in panels else PanelForecaster(model, shared=False)
            tables: list[np.ndarray] = []
            fit = PanelFit(reader._each_model())
            for back, future in zip(backs, futures, strict=True):
                step = model._fitted if refit or not tables else fit.after
                fit = step(panel.without_last(back), {}, quiet)
                regressors = np.nan_to_num(future[..., 1:]) if panel.columns else None
                predictions = fit.predict(steps, regressors, {})
                causes |= {i: why for i, why in predictions.failures.items() if fit.has_values[i]}
                tables.append(predictions.table(level))
                progress.advance()
            known = points.cells[:, 0], panel.timelines[0], panel, reader._layout_
            results[name] = PanelBacktest(
                *fields(name, tables), *rivals, origins, np.arange(0), *known
            )  # type: ignore[call-arg]
    if causes:
        lead = f"The naive forecast, or none, stood in for {len(causes):,} series at some origin."
        warn_once(lead, describe(causes, panel))
    return results
