"""Series along an axis of dates, durations or numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from untaught.plot import _canvas as canvas
from untaught.plot._thinning import outline
from untaught.series.time.timeline import Timeline

DURATIONS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}


class TimeAxis:
    """The horizontal axis for a series, and for others that are labelled as it is."""

    def __init__(self, ax: Axes, timeline: Timeline) -> None:
        self.ax, self.kind, grid = ax, timeline.kind, timeline.grid
        label = timeline.name or "time"
        if grid is None or self.kind == "count":
            canvas.count_along(ax.xaxis)
        elif self.kind == "timedelta":
            span = np.ptp(grid.times(np.array([0, timeline.length])))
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
        if timeline.grid is None:
            return positions
        times = timeline.grid.times(positions)
        if self.kind == "timedelta":
            return (times - np.datetime64(0, "s")) / np.array(1, f"m8[{self.unit}]")
        return times.view(np.int64) if self.kind == "count" else times

    def draw(self, values: np.ndarray, timeline: Timeline, start: int, **style: Any) -> Any:
        """Draw the values of the points from `start` on. One between two gaps gets a dot."""
        kept = outline(values)
        gaps = np.pad(np.isnan(values[kept]), 1, constant_values=True)
        alone = gaps[:-2] & ~gaps[1:-1] & gaps[2:]
        dots = {"marker": ".", "markevery": alone} if alone.any() else {}
        return self.ax.plot(self.places(timeline, start + kept), values[kept], **dots, **style)[0]
