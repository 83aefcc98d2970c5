"""The one grid of times that all the series of a table share."""

from dataclasses import replace

import numpy as np

from untaught._checks.errors import holding_warnings
from untaught.series.panel.entries import Entries
from untaught.series.time.calendar import ROUNDING, Grid
from untaught.series.time.finding import read_timeline
from untaught.series.time.labels import Labels, read_labels
from untaught.series.time.ruler import Ruler
from untaught.series.time.timeline import Timeline


def positions_on(timeline: Timeline, labels: Labels) -> np.ndarray:
    """The positions of a later table's times, which must all be points."""
    labels = timeline.comparable(labels, "The table")
    positions, near = timeline.locate(labels)
    if not near.all():
        raise ValueError(
            f"The time {np.asarray(labels.keys)[near.argmin()]} is not on the panel's grid, which "
            f"goes on with {', '.join(map(str, timeline.next_labels(3)))}. If the time is right, "
            "fit again on all of the rows."
        )
    return positions


def reaching_back(timeline: Timeline, n_points: int) -> Timeline:
    """With at least so many more points before its first."""
    grid, n_open = timeline.grid, timeline.opening.count("1") or 1
    if n_points <= 0 or grid is None:
        return timeline
    if timeline.offsets or (isinstance(grid, Grid) and grid.unit == "offset"):
        raise ValueError("The table has a time before the panel's first. Fit again on all rows.")
    n_cycles = -(-n_points // n_open)
    n_steps = n_cycles * (len(timeline.opening) or 1)
    if isinstance(grid, Ruler):
        grid = replace(grid, origin=grid.origin - n_steps * grid.step)
    else:
        grid = replace(grid, origin=grid.times(np.array([-n_steps])).view(np.int64).item())
    return replace(timeline, grid=grid, length=timeline.length + n_cycles * n_open)


def _are_new_times(keys: np.ndarray, places: np.ndarray, entries: Entries) -> np.ndarray:
    """False for each of the rising times that is only a late stamp for the one before it.

    None is, if the longest series has both. `places` are those of the entries' distinct times.
    """
    gaps = np.diff(keys.view(np.int64))
    ranked = np.sort(gaps)
    usual = ranked[ranked.cumsum().searchsorted(ranked.sum() // 2)]  # most time is in such gaps
    is_new = np.r_[True, gaps > usual // (ROUNDING // 2)]
    if is_new.all():
        return is_new
    is_longest = entries.series == np.bincount(entries.series).argmax()
    own = np.unique(places[np.asarray(entries.moments)[is_longest]])
    return is_new | (len(np.unique(is_new.cumsum()[own])) < len(own))


def find_grid(entries: Entries) -> tuple[Timeline, np.ndarray]:
    """The timeline of a table's distinct times, and their positions."""
    labels = read_labels(entries.times).as_times()
    keys, firsts, inverse = np.unique(
        np.asarray(labels.keys), return_index=True, return_inverse=True
    )
    if len(keys) == 1:
        raise ValueError(f"The table has only one time, {keys[0]}, which shows no frequency.")
    if labels.clock is not None:
        is_new = _are_new_times(keys, inverse, entries)
        keys, firsts, inverse = keys[is_new], firsts[is_new], (is_new.cumsum() - 1)[inverse]
    is_sorted = np.array_equal(inverse, np.arange(len(inverse)))  # an index keeps its frequency
    with holding_warnings():  # of irregular times, which here are an error
        timeline, positions = read_timeline(
            labels if is_sorted else labels.take(firsts), len(keys), sparse=True
        )
    if timeline.grid is None:
        raise ValueError(
            f"The times of the table, from {keys[0]} to {keys[-1]}, do not lie on one even grid. "
            "Round them, and sum the rows of each day or hour; or pass the series in a dict, where "
            "each has a calendar of its own."
        )
    return timeline, inverse if positions is None else positions[inverse]
