"""The timeline that some labels lie on."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from untaught._checks.errors import warn
from untaught.series.time import closures
from untaught.series.time.calendar import Grid, are_even, grids_through
from untaught.series.time.labels import Labels
from untaught.series.time.ruler import Ruler, rulers_through
from untaught.series.time.timeline import Timeline, plain_timeline

REGULAR_SHARE = 2 / 3  # of the intervals must be one step long: with fewer, the grid is a guess
LONGEST_REMEMBERED = 4096  # series tend to share their times, and take longer to date than to fit
HEAD = 64  # evenly spaced times that are enough to show their grid
SPARSEST = 100  # points of a grid for each time

# A grid, its opening and winter, and the positions of the rows unless they are 0, 1, 2, ...
Found = tuple[Grid | Ruler, str, tuple[int, ...], np.ndarray | None] | None


def read_timeline(
    labels: Labels, length: int, known: np.ndarray | None = None, sparse: bool = False
) -> tuple[Timeline, np.ndarray | None]:
    """The timeline of increasing labels, and their positions unless those are 0, 1, 2, ...

    `known` marks the rows that have values. The position of a row at a closed time is -1.
    `sparse` times, such as those of sales, may leave out most points of their grid.
    """
    keys, found = labels.keys, None
    if keys is not None and length > 1 and labels.kind:
        found = _find(labels, known) or (_find_sparse(labels) if sparse else None)
        if found is None:
            warn(
                "The time index of y is irregular: it fits no calendar grid. The values are taken "
                "as evenly spaced, and forecasts are numbered instead of dated."
            )
    elif keys is not None and length > 1 and are_even(keys, labels.offset is not None):
        found = Ruler(int(keys[0]), int(keys[1]) - int(keys[0])), "", (), None
    if found is None:
        return plain_timeline(length, labels.library), None
    grid, opening, winter, positions = found
    length = length if positions is None else int(positions.max()) + 1
    kind = "count" if isinstance(grid, Ruler) else labels.kind
    timeline = Timeline(
        length, labels.library, labels.name, grid, kind, labels.zone, opening, winter
    )
    if labels.zone and labels.zone.startswith("UTC"):
        ticks = np.asarray(keys).view(np.int64)
        offsets = np.asarray(labels.clock).view(np.int64) - ticks
        if len(changes := np.flatnonzero(np.diff(offsets)) + 1):
            starts = [ticks[0] - abs(ticks[1] - ticks[0]), *ticks[changes]]
            pairs = zip(starts, offsets[np.r_[0, changes]], strict=True)
            timeline.offsets = tuple((int(start), int(offset)) for start, offset in pairs)
    return timeline, positions


def _find(labels: Labels, known: np.ndarray | None) -> Found:
    keys, clock, offset = np.asarray(labels.keys), labels.clock, labels.offset
    if clock is None:
        return _first_regular(rulers_through(keys, labels.names), keys, known)
    if known is None and len(keys) > HEAD and are_even(keys.view(np.int64), offset is not None):
        found = _find(labels.take(slice(HEAD)), None)
        if found and (clock is keys or getattr(found[0], "unit", "") == "tick"):
            return found
    if known is not None or len(keys) > LONGEST_REMEMBERED:
        return _first_regular(grids_through(clock, keys, offset), clock, known)
    return _recall(clock.tobytes(), keys.tobytes(), keys.dtype, offset)


def _find_sparse(labels: Labels) -> Found:
    keys, clock = np.asarray(labels.keys), labels.clock
    grids = (
        rulers_through(keys, labels.names) if clock is None else grids_through(clock, keys, None)
    )
    return next(((grid, "", (), at) for grid, at in grids if at[-1] < SPARSEST * len(at)), None)


@lru_cache(512)
def _recall(clock: bytes, instants: bytes, dtype: np.dtype, offset: object) -> Found:
    local, utc = np.frombuffer(clock, dtype), np.frombuffer(instants, dtype)
    return _first_regular(grids_through(local, utc, offset), local, None)


def _first_regular(
    grids: Iterable[tuple[Grid | Ruler, np.ndarray]], clock: np.ndarray, known: np.ndarray | None
) -> Found:
    """The first grid of whose open points over half have rows, mostly one step apart."""
    rows = slice(None) if known is None else known
    for grid, steps in grids:
        if known is None and steps[-1] == len(steps) - 1:
            return grid, "", (), None
        if np.median(np.diff(steps)) > len(steps):
            continue
        grid, opening = closures.find_opening(grid, steps[rows], clock[rows])
        positions = steps
        if opening:
            positions, is_open = closures.among_open(opening, grid.locate(clock, clock)[0])
            positions[~is_open] = -1
        winter = closures.find_winter(clock[rows]) if isinstance(grid, Grid) else ()
        placed = positions[positions >= 0]
        n_open = (placed[-1] - placed[0]) * (1 - winter[1] / closures.YEAR_DAYS if winter else 1)
        if n_open < 2 * len(placed) and np.mean(np.diff(placed) == 1) >= REGULAR_SHARE:
            return grid, opening, winter, positions
    return None
