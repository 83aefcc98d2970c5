"""A panel: named series, their times and their points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from untaught.series.forecaster import Forecaster
from untaught.series.panel.points import Layers, Points, offsets, padded
from untaught.series.reading import Observations
from untaught.series.regressors import Columns
from untaught.series.seasons import check_periods
from untaught.series.time.timeline import Timeline


@dataclass(frozen=True)
class Collection:
    """Some series, from their points `firsts` to the ends of their ``timelines[which]``."""

    points: Points
    firsts: np.ndarray
    timelines: Sequence[Timeline]
    which: np.ndarray
    columns: Columns | None

    def __len__(self) -> int:
        return len(self.which)

    @cached_property
    def values(self) -> np.ndarray:
        return np.ascontiguousarray(self.points.cells[:, 0])

    @cached_property
    def X(self) -> np.ndarray | None:
        return np.ascontiguousarray(self.points.cells[:, 1:]) if self.columns else None

    def __getitem__(self, i: int) -> Observations:
        rows = slice(self.points.starts[i], self.points.starts[i + 1])
        timeline = self.timelines[self.which[i]].latest(
            int(self.firsts[i] + rows.stop - rows.start)
        )
        X = None if self.X is None else self.X[rows]
        return Observations(self.values[rows], X, timeline, self.columns)

    def take(self, rows: np.ndarray) -> "Collection":
        if len(rows) == len(self):
            return self
        points = self.points.take(rows)
        return replace(self, points=points, firsts=self.firsts[rows], which=self.which[rows])

    def locate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For some of the values, their series and their positions in those."""
        owners = self.points.starts.searchsorted(places, "right") - 1
        return owners, places - self.points.starts[owners] + self.firsts[owners]

    def by_calendar(self) -> Iterator[tuple[Timeline, np.ndarray]]:
        """The series whose timelines have the same cycles, with one of those timelines."""
        kinds = [
            line.grid and (line.has_calendar, line.cycles, line.opening, line.changes_clock)
            for line in self.timelines
        ]
        for kind in dict.fromkeys(kinds):
            (rows,) = np.array([other == kind for other in kinds])[self.which].nonzero()
            if len(rows):
                yield self.timelines[kinds.index(kind)], rows


@dataclass(frozen=True)
class Panel:
    """Series i has the last ``lengths[i]`` points of ``timelines[which[i]]``, and may have none.

    The series of a table share one grid, so their timelines differ at most in length.
    """

    names: list[Any] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    which: np.ndarray = field(default_factory=lambda: np.arange(0))
    is_float32: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # as it was given
    points: Layers = field(default_factory=Layers)
    columns: Columns | None = None  # of the regressors

    @classmethod
    def of(cls, histories: Sequence[Observations]) -> "Panel":
        """Of series that have the same regressors."""
        parts = [
            one.values[:, None] if one.X is None else np.c_[one.values, one.X] for one in histories
        ]
        points = Points(np.concatenate(parts), offsets(np.array(list(map(len, parts)))))
        numbers, timelines = np.arange(len(parts)), [one.timeline for one in histories]
        return cls(
            numbers.tolist(),
            timelines,
            numbers,
            numbers < 0,
            Layers.of(points),
            histories[0].columns,
        )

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
        new = {*map(str, list(numbers)[len(self) :])}
        if twins := new and new.intersection(map(str, self.names)):
            raise TypeError(f"The new series {min(twins)} is one of the panel's, in another type.")
        return list(numbers), np.array(found, np.int32)

    def timeline(self, i: int) -> Timeline:
        return self.timelines[self.which[i]].latest(int(self.lengths[i]))

    def by_timeline(self, members: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each timeline that some series use, and the places of those among them."""
        order = np.argsort(self.which[members], kind="stable")
        used, firsts = np.unique(self.which[members][order], return_index=True)
        return zip(used.tolist(), np.split(order, firsts[1:]), strict=False)

    def collection(self, members: np.ndarray, firsts: np.ndarray | None = None) -> Collection:
        """Some series, in rising order: whole, or from some points on."""
        firsts = 0 * members if firsts is None else firsts
        points = self.points.take(members, firsts)
        return Collection(points, firsts, self.timelines, self.which[members], self.columns)

    def periods(self, model: Forecaster) -> np.ndarray:
        """For each series, the model's shortest period if it was given one, or else the usual."""
        if given := check_periods(model.period):
            return np.full(len(self), round(given[0]))
        return np.array([1 if given == () else line.period for line in self.timelines])[self.which]

    def without_last(self, count: int) -> "Panel":
        """This panel as it was so many points before its end."""
        timelines = [line.extended(-min(count, line.length - 1)) for line in self.timelines]
        points = Layers.of(self.points.whole().without_last(count))
        return replace(self, timelines=timelines, points=points)


@dataclass
class Extract:
    """Observations that have their places in a panel, but are not yet among its points."""

    panel: Panel  # with the names and timelines that they bring
    lengths: np.ndarray  # of each series, with them
    series: np.ndarray
    positions: np.ndarray  # counted from the series' first point
    values: np.ndarray
    columns: dict[Any, Any] = field(default_factory=dict)  # regressors, by value
    faults: dict[int, str] = field(default_factory=dict)  # why series could not be read
    backdated: list[int] = field(default_factory=list)  # the series that it makes start earlier

    @cached_property
    def firsts(self) -> np.ndarray:
        """Of the points that it covers, which include each series' last known one."""
        firsts = np.maximum(padded(self.panel.lengths, len(self.lengths)) - 1, 0)
        if len(self.panel.lengths):
            np.minimum.at(firsts, self.series, self.positions)
        return firsts

    def places(self) -> np.ndarray:
        """Of its values among those points."""
        places = (offsets(self.lengths - self.firsts)[:-1] - self.firsts)[self.series]
        places += self.positions
        return places
