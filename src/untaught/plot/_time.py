"""Series along an axis of dates, durations or numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.gridspec import GridSpec

from untaught._tables.frames import Table, column_names
from untaught.plot import _canvas as canvas
from untaught.plot._thinning import outline
from untaught.series.time.calendar import Grid
from untaught.series.time.labels import split_series
from untaught.series.time.ruler import Ruler
from untaught.series.time.timeline import Timeline

WIDE = (8, 4)  # inches
DURATIONS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}


class TimeAxis:
    """The horizontal axis for a series, and for others that are labelled as it is."""

    def __init__(self, ax: Axes, timeline: Timeline) -> None:
        self.ax, self.kind = ax, timeline.kind
        self.grid = grid = timeline.grid
        label = timeline.name or "time"
        if not isinstance(grid, Grid):
            canvas.count_along(ax.xaxis)
        elif self.kind == "timedelta":
            span = np.ptp(timeline.times(np.array([0, timeline.length])))
            units = (unit for unit in DURATIONS if span >= np.array(3, f"m8[{unit}]"))
            self.unit = next(units, "s")
            label += f" ({DURATIONS[self.unit]})"
        else:
            zone = timeline.zone if grid.unit == "tick" else None  # other grids hold local times
            locator = AutoDateLocator(zone, minticks=3, maxticks=8)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))
        ax.set_xlabel(canvas.shown(label), **canvas.LITERAL)

    def places(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        times, grid = timeline.times(positions), self.grid
        if self.kind == "timedelta":
            return (times - np.datetime64(0, "s")) / np.array(1, f"m8[{self.unit}]")
        if isinstance(grid, Ruler) and grid.base:  # as 2020.5, for the middle of 2020
            return times // grid.base + (times % grid.base - grid.low) / grid.size
        return times

    def draw(self, values: np.ndarray, timeline: Timeline, start: int, **style: Any) -> Any:
        """Draw the values of the points from `start` on. One between two gaps gets a dot."""
        kept = outline(values)
        gaps = np.pad(np.isnan(values[kept]), 1, constant_values=True)
        alone = gaps[:-2] & ~gaps[1:-1] & gaps[2:]
        dots = {"marker": ".", "markevery": alone} if alone.any() else {}
        return self.ax.plot(self.places(timeline, start + kept), values[kept], **dots, **style)[0]


def name_of(y: Table) -> str:
    values = split_series(y)[0]
    name = (column_names(values) or [getattr(values, "name", None)])[0]
    return name if isinstance(name, str) else ""


def split_place(ax: Axes, heights: list[int], n_columns: int) -> list[Axes]:
    """Move the axes to the top row of their place, and return new ones for the rows below."""
    if (place := ax.get_subplotspec()) is None:
        left, bottom, right, top = ax.get_position().extents
        place = GridSpec(1, 1, ax.get_figure(), left, bottom, right, top)[0]
    spaces = {} if canvas.makes_room(ax) else {"hspace": 0.4, "wspace": 0.35}
    grid = place.subgridspec(len(heights), n_columns, height_ratios=heights, **spaces)
    ax.set_subplotspec(grid[0, :])
    return [ax.figure.add_subplot(grid[at]) for at in range(n_columns, len(heights) * n_columns)]
