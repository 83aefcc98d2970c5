"""Places in a cycle that are never observed: nights, Sundays and winters.

An `opening` has "1" for each open point of a cycle and "0" for each closed one, from the grid's
origin on. Positions count only the open points.
"""

from dataclasses import replace

import numpy as np

from untaught.series.time.calendar import DAY, Grid
from untaught.series.time.ruler import Ruler

CHANCE = 0.02  # that gaps at random would leave a place in the cycle empty
YEAR_DAYS = 12 * 31
SHORTEST_WINTER = 28  # days


def _open_places(opening: str) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(opening.encode(), np.uint8) == ord("1"))


def on_grid(opening: str, positions: np.ndarray) -> np.ndarray:
    """The steps along the whole grid to some open points."""
    if not opening:
        return positions
    places = _open_places(opening)
    return positions // len(places) * len(opening) + places[positions % len(places)]


def among_open(opening: str, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `on_grid`, and whether each point is open."""
    places = _open_places(opening)
    positions = steps // len(opening) * len(places) + places.searchsorted(steps % len(opening))
    return positions, on_grid(opening, positions) == steps


def open_cycle(opening: str, cycle: float) -> float:
    """The open points in a cycle of the whole grid; 0 if their number varies."""
    places = _open_places(opening)
    if cycle >= len(opening):
        return cycle * len(places) / len(opening)
    count = len(np.unique(places % cycle)) if cycle else 0
    return count if count and len(places) % count == 0 else 0


def find_opening(
    grid: Grid | Ruler, steps: np.ndarray, clock: np.ndarray
) -> tuple[Grid | Ruler, str]:
    """From the steps along a grid to the observations: the grid to use, and its opening."""
    local, along = grid, steps
    if isinstance(grid, Grid) and grid.unit == "tick":  # opening hours follow the local clock
        origin = int(clock.view(np.int64)[0] - steps[0] * grid.step)
        local = replace(grid, unit="clock", origin=origin)
        along, near = local.locate(clock, clock)
        if not near.all() or not (np.diff(along) > 0).all():
            return grid, ""
    _, week, year = cycles = local.cycles
    span = int(along[-1] - along[0]) + 1
    for cycle in (week, cycles[0]) if week >= 2 else (year,):
        if cycle < 2 or cycle % 1 or span <= cycle:
            continue
        counts = np.bincount(along % int(cycle), minlength=int(cycle))
        seen, usual = counts > 0, np.flatnonzero(2 * counts > counts.max())
        if 2 < len(usual) < seen.sum() and np.gcd.reduce(np.diff(usual)) > 1:
            continue  # a few stray times lie between the points of a coarser grid
        passes = np.bincount(np.arange(along[0], along[-1]) % int(cycle))[~seen]
        opening = "".join(np.where(seen, "1", "0"))
        positions = among_open(opening, along)[0]
        missed = (np.ptp(positions) + 2 - len(positions)) / (np.ptp(positions) + 2)
        if len(passes) and passes.min() and cycle * missed ** np.median(passes) < CHANCE:
            return local, opening
    return grid, ""


def _day_of_year(times: np.ndarray) -> np.ndarray:
    """Counted as if every month had 31 days, so that leap years shift nothing."""
    months = times.astype("M8[M]")
    return months.view(np.int64) % 12 * 31 + (times - months) // DAY


def in_winter(times: np.ndarray, first: int, length: int) -> np.ndarray:
    return (_day_of_year(times) - first) % YEAR_DAYS < length


def find_winter(clock: np.ndarray) -> tuple[int, ...]:
    """The first day and the length of a long part of the year that is missed at least twice."""
    absences = np.diff(clock) // DAY
    if np.median(absences) >= SHORTEST_WINTER / 2 or (absences > SHORTEST_WINTER).sum() < 2:
        return ()
    days = np.unique(_day_of_year(clock))
    lengths = np.diff(days, append=days[0] + YEAR_DAYS) - 1
    longest = int(lengths.argmax())
    return (int(days[longest]) + 1, int(lengths[longest])) * int(lengths.max() >= SHORTEST_WINTER)
