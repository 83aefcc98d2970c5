"""The levels of a categorical table: found block by block in a fit, and matched in new rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from untaught._base.report import cell_text
from untaught._checks.errors import warn
from untaught._tables.levels import Column, in_order
from untaught.cluster.mixture._categorical_kind import MAX_LEVELS

FEW_LEVELS = 9  # so few are categories, however short the table
SHOWN_LEVELS = 3  # in a message


@dataclass
class LevelCount:
    """One column's levels in the rows of positive weight."""

    levels: dict[Any, None]  # as an ordered set
    declared: bool
    has_gaps: bool  # whether any cell is none of the levels
    n_rows: int  # that have a level. With few levels, rows with gaps are not taken off.
    weight: float  # of those rows; 0 if they have no weights


def count_levels(columns: list[Column], weights: np.ndarray | None) -> list[LevelCount]:
    present = None if weights is None or weights.all() else weights > 0
    everyone = np.ones(len(columns[0].codes), bool) if present is None else present

    def size(rows: np.ndarray) -> tuple[int, float]:
        return int(np.count_nonzero(rows)), 0.0 if weights is None else float(weights[rows].sum())

    found, whole = [], size(everyone)
    for column in columns:
        levels = dict.fromkeys(column.cells if present is None else column.levels(present))
        levels.pop(None, None)
        has_gaps = not all(map(levels.__contains__, column.cells))
        known = (
            size(everyone & ~column.missing()) if has_gaps and len(levels) > FEW_LEVELS else whole
        )
        found.append(LevelCount(levels, column.declared, has_gaps, *known))
    return found


def levels_of(
    blocks: Iterable[list[LevelCount]], names: list[Any] | None
) -> tuple[list[list[Any]], list[bool]]:
    """Each column's levels and whether it has gaps, once it is known to be categorical."""
    blocks = iter(blocks)
    totals = next(blocks)
    for block in blocks:
        for total, part in zip(totals, block, strict=True):
            if len(total.levels) <= MAX_LEVELS:  # more are refused below
                total.levels |= part.levels
            total.has_gaps |= part.has_gaps
            total.n_rows += part.n_rows
            total.weight += part.weight
    for j, total in enumerate(totals):
        count = len(total.levels)
        # A table of counts has few rows for its levels, but then each stands for many.
        share = 0.9 if total.weight >= 2 * count else 0.5
        if count > MAX_LEVELS or (
            count > max(FEW_LEVELS, share * total.n_rows) and not total.declared
        ):
            raise ValueError(
                f"Column {names[j] if names else j!r} has {count:,} levels in {total.n_rows:,} "
                "rows, so it looks like an id or a measurement. Drop it, cut it into bins, or give "
                "it a categorical type."
            )
    if not any(total.levels for total in totals):
        raise ValueError("Every cell of X is missing.")
    levels = [list(t.levels) if t.declared else in_order(list(t.levels)) for t in totals]
    return levels, [total.has_gaps for total in totals]


def unseen_rows(column: Column, positions: list[int], levels: list[Any], name: str) -> np.ndarray:
    """A mask of the rows whose level the fit never saw. It warns of a few, and refuses most."""
    is_new = [
        at == len(levels) and cell is not None
        for at, cell in zip(positions, column.cells, strict=True)
    ]
    rows = np.array(is_new)[column.codes]
    if not (n_new := np.count_nonzero(rows)):
        return rows
    new = list(dict.fromkeys(column.levels(rows)))
    problem = (
        f"Column '{cell_text(name)}' has levels that the fit never saw in {n_new:,} of "
        f"{len(rows):,} rows: {_listed(new)}. It knows {_listed(levels)}."
    )
    if n_new > max(np.count_nonzero(~column.missing()) / 2, 1):
        raise ValueError(f"{problem} Check their spelling and type, or make them missing.")
    warn(f"{problem} Those cells do not count towards a row's component, and lower its score.")
    return rows


def _listed(levels: list[Any]) -> str:
    shown = ", ".join(f"{level!r:.40}" for level in levels[:SHOWN_LEVELS])
    return shown + f" and {len(levels) - SHOWN_LEVELS:,} more" * (len(levels) > SHOWN_LEVELS)
