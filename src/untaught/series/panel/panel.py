"""A panel: named series, their times and their points."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from untaught.series.collection import Collection
from untaught.series.forecaster import Forecaster
from untaught.series.panel.points import Points
from untaught.series.regressors import Columns
from untaught.series.seasons import check_periods
from untaught.series.time.timeline import Timeline


@dataclass(frozen=True)
class Panel:
    """Series i has the last ``lengths[i]`` points of ``timelines[which[i]]``, and may have none.

    The series of a table share one grid, so their timelines differ at most in length.
    """

    names: list[Any] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    which: np.ndarray = field(default_factory=lambda: np.arange(0))
    is_float32: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # as it was given
    points: Points = field(default_factory=Points)
    columns: Columns | None = None  # of the regressors

    def __len__(self) -> int:
        return len(self.names)

    @property
    def lengths(self) -> np.ndarray:
        return self.points.lengths

    @property
    def ends(self) -> np.ndarray:
        """The length of each series' timeline."""
        return np.array([line.length for line in self.timelines], np.int64)[self.which]

    @cached_property
    def numbers(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.names)}

    def number(self, name: Any) -> int:
        if name not in self.numbers:
            raise ValueError(f"There is no series {name!r}. The first are {self.names[:3]}.")
        return self.numbers[name]

    def with_names(self, names: list[Any]) -> tuple[list[Any], np.ndarray]:
        """Its names and then the new ones among these, and the number of each of these."""
        if not self.names:
            return names, np.arange(len(names), dtype=np.int32)
        numbers = dict(self.numbers)
        found = [numbers.setdefault(name, len(numbers)) for name in names]
        return list(numbers), np.array(found, np.int32)

    def timeline(self, i: int) -> Timeline:
        return self.timelines[self.which[i]].latest(int(self.lengths[i]))

    def by_timeline(self, members: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each timeline that some series use, and the places of those among them."""
        order = np.argsort(self.which[members], kind="stable")
        used, firsts = np.unique(self.which[members][order], return_index=True)
        return zip(used.tolist(), np.split(order, firsts[1:]), strict=False)

    def collection(self, members: np.ndarray) -> Collection:
        """Some series that have points, in rising order, as models take them."""
        points = self.points.take(members)
        used, which = np.unique(self.which[members], return_inverse=True)
        values, timelines = (
            np.ascontiguousarray(points.cells[:, 0]),
            [self.timelines[t] for t in used],
        )
        X = np.ascontiguousarray(points.cells[:, 1:]) if self.columns else None
        return Collection(values, points.starts, timelines, which, X, self.columns)

    def periods(self, model: Forecaster) -> np.ndarray:
        """For each series, the model's shortest period if it was given one, or else the usual."""
        if given := check_periods(model.period):
            return np.full(len(self), round(given[0]))
        return np.array([1 if given == () else line.period for line in self.timelines])[self.which]

    def without_last(self, count: int) -> "Panel":
        """This panel as it was so many points before its end."""
        timelines = [line.extended(-min(count, line.length - 1)) for line in self.timelines]
        return replace(self, timelines=timelines, points=self.points.without_last(count))


@dataclass
class Extract:
    """Observations that have their places in a panel, but are not yet among its points."""

    panel: Panel  # with the names and timelines that they bring
    lengths: np.ndarray  # of each series, with them
    series: np.ndarray
    positions: np.ndarray  # counted from the series' first point
    values: np.ndarray
    columns: dict[Any, Any] = field(default_factory=dict)  # regressors, by value
    faults: dict[int, Exception] = field(default_factory=dict)  # series that could not be read
