"""The form in which a panel came, and its forecasts in that form."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from untaught._tables import frames
from untaught._tables.frames import Table
from untaught.series.panel.panel import Panel
from untaught.series.panel.roles import Columns, Roles


def type_name(dtype: object) -> str | None:
    """A library's name for a type, if it has no parameters and so can be saved."""
    return name if re.fullmatch(r"\w+(\[day])?", name := str(dtype)) else None


@dataclass(frozen=True)
class Layout:
    kind: str  # "list", "dict", "wide" or "long"
    library: str = "pandas"
    roles: Roles = field(default_factory=Roles)
    indexed: bool = False  # whether names and times were the levels of a pandas index
    types: tuple[Any, ...] = ()  # of the id columns, and then of Arrow's times; or their names

    @classmethod
    def of(cls, columns: Columns, roles: Roles) -> Self:
        keys = [name for name in (*roles.ids, roles.time) if name is not None]
        indexed = len(columns.levels) > 1 and set(keys) == set(columns.levels)
        typed = keys if columns.library == "pyarrow" else roles.ids
        types = (frames.type_of(columns[name]) for name in typed)
        named = tuple(t if hasattr(t, "categories") else type_name(t) or t for t in types)
        return cls("long" if roles.ids else "wide", columns.library, roles, indexed, named)

    @property
    def time_name(self) -> Any:
        return "time" if self.roles.time in (None, "index") else self.roles.time

    def id_columns(self, panel: Panel, rows: np.ndarray) -> dict[Any, Any]:
        """The names of these series, in the columns that they came in."""
        labels = self.roles.ids or ("series",)
        parts = zip(*panel.names, strict=True) if len(labels) > 1 else [panel.names]
        types = self.types or [None] * len(labels)
        return {
            label: frames.series_rows(frames.new_series(list(part), self.library, dtype), rows)
            for label, part, dtype in zip(labels, parts, types, strict=False)
        }

    def _as_given(self, labels: Any) -> Any:
        """Arrow's times are read through pandas."""
        if self.library != "pyarrow":
            return labels
        return frames.new_series(
            labels,
            "pyarrow",
            self.types[-1] if self.types and self.roles.time is not None else None,
        )

    def times(self, panel: Panel, series: np.ndarray, points: np.ndarray) -> Any:
        """The labels of points on the series' timelines; their numbers if the calendars differ."""
        line = panel.timelines[0]
        if line.grid is None or any(
            other.extended(line.length - other.length) != line for other in panel.timelines
        ):
            return points
        first = int(points.min())
        labels = line.labels_at(np.arange(first, points.max() + 1))
        return self._as_given(frames.series_rows(labels, points - first))

    def long(
        self, panel: Panel, members: np.ndarray, ahead: np.ndarray, results: dict[str, np.ndarray]
    ) -> Table:
        """Each of the `results` has a row for each of the `members`, for its points `ahead`."""
        series, points = members.repeat(ahead.shape[1]), (panel.ends[:, None] + ahead)[members]
        keys = self.id_columns(panel, series) | {
            self.time_name: self.times(panel, series, points.ravel())
        }
        if clash := keys.keys() & results.keys():
            raise ValueError(f"Rename the column {clash.pop()!r}: the forecasts have one so named.")
        frame = frames.new_frame(
            keys | {name: rows.ravel() for name, rows in results.items()}, self.library
        )
        return frame.set_index(list(keys)) if self.indexed else frame

    def wide(self, panel: Panel, members: np.ndarray, results: dict[str, np.ndarray]) -> Table:
        (timeline,), rows = panel.timelines, np.concatenate(list(results.values()))
        names, index = [panel.names[i] for i in members], timeline.next_labels(rows.shape[1])
        if self.library == "pandas":
            import pandas as pd

            columns = pd.MultiIndex.from_product([results, pd.Index(names, tupleize_cols=False)])
            return pd.DataFrame(rows.T, index, columns)
        labels = [f"{name}_{result}" for result in results for name in names]
        times = {self.time_name: self._as_given(index)} if timeline.grid else {}
        return frames.new_frame(times | dict(zip(labels, rows, strict=True)), self.library)
