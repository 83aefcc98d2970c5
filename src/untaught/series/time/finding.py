"""The timeline that some labels lie on."""

from functools import lru_cache

import numpy as np

from untaught._checks.errors import warn
from untaught.series.time import closures
from untaught.series.time.calendar import Grid, are_even
from untaught.series.time.labels import Labels, fills_grid
from untaught.series.time.ruler import Ruler
from untaught.series.time.timeline import Timeline, plain_timeline

LEAST_SHARE = 0.1  # of a grid's points must have rows
LONGEST_REMEMBERED = 4096  # series tend to share their times, and take longer to date than to fit
HEAD = 64  # evenly spaced times that are enough to show their grid
SPARSEST = 100  # points of a grid for each time, if those are `sparse`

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
        if (found := _find(labels, known)) is None and sparse:
            each = ((grid, "", (), at) for grid, at in labels.grids())
            found = next((one for one in each if one[3][-1] < SPARSEST * length), None)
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
    if clock is None or known is not None:
        return _first_regular(labels, known)
    if len(keys) > HEAD and are_even(keys.view(np.int64), offset is not None):
        found = _find(labels.take(slice(HEAD)), None)
        if found and (clock is keys or getattr(found[0], "unit", "") == "tick"):
            return found
    if len(keys) > LONGEST_REMEMBERED:
        return _first_regular(labels, None)
    return _recall(clock.tobytes(), keys.tobytes(), keys.dtype, offset)


@lru_cache(512)
def _recall(clock: bytes, instants: bytes, dtype: np.dtype, offset: object) -> Found:
    local, utc = np.frombuffer(clock, dtype), np.frombuffer(instants, dtype)
    return _first_regular(Labels("numpy", None, utc, local, offset=offset), None)


def _first_regular(labels: Labels, known: np.ndarray | None) -> Found:
    """The first grid whose open points the rows fill."""
    rows = slice(None) if known is None else known
    clock = np.asarray(labels.keys if labels.clock is None else labels.clock)
    for grid, steps in labels.grids():
        if known is None and steps[-1] == len(steps) - 1:
            return grid, "", (), None
        if np.median(np.diff(steps)) > len(steps):
            continue
        grid, opening = closures.find_opening(grid, steps[rows], clock[rows])
        if opening:
            steps, is_open = closures.among_open(opening, grid.locate(clock, clock)[0])
            steps[~is_open] = -1
        if fills_grid(steps[steps >= 0], LEAST_SHARE):
            winter = closures.find_winter(clock[rows]) if isinstance(grid, Grid) else ()
            return grid, opening, winter, steps
    return None
