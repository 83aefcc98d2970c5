"""The forecasts of a fitted panel, from its future regressors to the form that it came in."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from untaught._checks.memory import check_memory
from untaught._tables.frames import Table
from untaught.series.forecast import Forecast
from untaught.series.panel.fitting import PanelFit
from untaught.series.panel.layout import Layout
from untaught.series.panel.regressors import Part, read_parts, rows_for, with_holidays
from untaught.series.panel.reports import describe_failures


class Forecasts:
    """The next `steps` of every series. See `rows_for` on `spare`."""

    def __init__(
        self, fit: PanelFit, layout: Layout, steps: int, X: Table, spare: int | None = 0
    ) -> None:
        check_memory(200.0 * steps * len(fit.panel), "The forecasts")
        panel, parts = fit.panel, None
        if panel.columns and X is not None:
            parts, _ = read_parts(X, panel, layout.roles, panel.columns)
            panel = with_holidays(panel, parts, steps)
        elif panel.columns:
            raise ValueError(
                f"The panel has the regressors {panel.columns.labels}, so X must give their future "
                "values. All other columns of a long table are regressors: drop any that are not."
            )
        elif X is not None:
            raise ValueError("The panel was fitted without regressors, so it takes no X.")
        self.panel, self.layout, self.has_values = panel, layout, fit.has_values
        # How far past its series' end each step lies, since holidays are passed over.
        self.ahead = np.broadcast_to(np.arange(steps), (len(panel), steps))
        if any(line.grid and line.skips_points for line in panel.timelines):
            self.ahead = np.array([line.ahead(steps) for line in panel.timelines])[panel.which]
        future, lacking = (None, {}) if parts is None else self._future(parts, spare)
        self.predictions = fit.predict(int(self.ahead.max()) + 1, future, lacking)
        self.report = describe_failures(self.predictions.failures, fit)

    def _future(self, parts: list[Part], spare: int | None) -> tuple[np.ndarray, dict[int, str]]:
        """The regressors, as series × points × columns; and why some series have none."""
        panel, (n_series, steps) = self.panel, self.ahead.shape
        series, width = np.arange(n_series).repeat(steps), parts[0].rows.shape[1]
        points = (panel.ends[:, None] + self.ahead).ravel()
        rows = rows_for(parts, panel, series, points, width, spare)
        future = np.zeros((n_series, self.ahead.max() + 1, width))
        future[series, self.ahead.ravel()] = np.nan_to_num(rows)
        is_lacking, lacking = np.isnan(rows).any(axis=1).reshape(-1, steps), {}
        for t, members in panel.by_timeline(failed := np.flatnonzero(is_lacking.any(axis=1))):
            labels = list(panel.timelines[t].next_labels(steps))
            for i in failed[members].tolist():
                lacking[i] = f"X has no row for {labels[is_lacking[i].argmax()]}, or a gap in it."
        return future, lacking

    def each(self, members: Iterable[int], levels: tuple[float, ...]) -> list[Forecast | None]:
        values = self.predictions.table(levels[-1], self.ahead).swapaxes(0, 1).copy()
        panel = self.panel
        facts = panel.which, panel.lengths, panel.is_float32, self.has_values
        which, lengths, is_float32, has_values = (part.tolist() for part in facts)
        return [
            Forecast(
                values[i].astype(np.float32) if is_float32[i] else values[i],
                levels,
                panel.timelines[which[i]].latest(lengths[i]),
                self.predictions,
                i,
            )
            if has_values[i]
            else None
            for i in members
        ]

    def in_kind(self, levels: tuple[float, ...]) -> Any:
        panel, layout = self.panel, self.layout
        if layout.kind in ("list", "dict"):
            each = self.each(range(len(panel)), levels)
            return each if layout.kind == "list" else dict(zip(panel.names, each, strict=True))
        members, dtype = np.flatnonzero(self.has_values), "f4" if panel.is_float32.all() else "f8"
        results: dict[str, np.ndarray] = {}
        for level in levels:
            end = f"_{100 * level:g}" * (len(levels) > 1)
            values = self.predictions.table(level, self.ahead)[:, members].astype(dtype, copy=False)
            results |= zip(["mean", "std", f"lower{end}", f"upper{end}"], values, strict=True)
        if layout.kind == "long":
            return layout.long(panel, members, self.ahead, results)
        return layout.wide(panel, members, results)
