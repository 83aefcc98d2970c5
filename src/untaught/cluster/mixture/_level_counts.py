"""The levels of a categorical table: found block by block in a fit, and matched in new rows."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from untaught._base.report import cell_text
from untaught._checks.errors import warn
from untaught._tables.levels import Column, in_order
from untaught.cluster.mixture._categorical_kind import MAX_LEVELS

FEW_LEVELS = 9  # so few are categories, however short the table
MANY_LEVELS = 20  # more fractions than this are no scale of ratings or sizes
SHOWN_LEVELS, SHOWN_COLUMNS = 3, 10  # in a message


@dataclass
class LevelCount:
    """One column's levels in the rows of positive weight."""

    levels: dict[Any, None]  # as an ordered set
    declared: bool
    has_gaps: bool  # whether any cell is none of the levels
    n_missing: int
    n_rows: int  # that have a level
    weight: float  # of those rows; 0 if they have no weights


def count_levels(columns: list[Column], weights: np.ndarray | None) -> list[LevelCount]:
    present = None if weights is None or weights.all() else weights > 0
    n_present = len(columns[0].codes) if present is None else int(np.count_nonzero(present))
    found, total = [], 0.0 if weights is None else float(weights.sum())
    for column in columns:
        levels = dict.fromkeys(column.cells if present is None else column.levels(present))
        levels.pop(None, None)
        has_gaps, n_missing, weight = not all(map(levels.__contains__, column.cells)), 0, total
        if has_gaps:
            missing = column.missing()
            n_missing = int(np.count_nonzero(missing if present is None else missing & present))
            weight -= 0 if weights is None else float(weights[missing].sum())
        found.append(
            LevelCount(levels, column.declared, has_gaps, n_missing, n_present - n_missing, weight)
        )
    return found


def merged(blocks: Iterable[list[LevelCount]]) -> list[LevelCount]:
    blocks = iter(blocks)
    totals = next(blocks)
    for block in blocks:
        for total, part in zip(totals, block, strict=True):
            if len(total.levels) <= MAX_LEVELS:  # more are refused anyway
                total.levels |= part.levels
            total.has_gaps |= part.has_gaps
            total.n_missing += part.n_missing
            total.n_rows += part.n_rows
            total.weight += part.weight
    return totals


def levels_of(
    totals: list[LevelCount], names: list[Hashable], trusted: list[bool]
) -> list[list[Any]]:
    """Each column's levels, once it is `trusted` to be categorical or looks so."""
    refused = []
    for total, name, known in zip(totals, names, trusted, strict=True):
        if (count := len(total.levels)) <= FEW_LEVELS or (known and count <= MAX_LEVELS):
            continue
        # A table of counts has few rows for its levels, but then each stands for many.
        if count > min((0.9 if total.weight >= 2 * count else 0.5) * total.n_rows, MAX_LEVELS):
            refused.append(f"{name!r} has {count:,} levels in {total.n_rows:,} rows")
        elif count > MANY_LEVELS and 2 * sum(map(_is_fraction, total.levels)) > count:
            warn(
                f"Column {name!r} has {count:,} levels, most of them fractional numbers, so it "
                "looks like a measurement. Give it to Mixture as numbers, or cut it into bins."
            )
    if refused:
        raise ValueError(
            f"Column {'; '.join(refused[:SHOWN_COLUMNS])}, as an id or a measurement would. Drop "
            "it, cut it into bins, or give it a categorical type."
        )
    if not any(total.levels for total in totals):
        raise ValueError("Every cell of X is missing.")
    return [list(t.levels) if t.declared else in_order(list(t.levels)) for t in totals]


def _is_fraction(level: object) -> bool:
    """Also for text, as which a column of numbers is read if it has a "?"."""
    try:
        return isinstance(level, Real | Decimal | str) and float(level) % 1 > 0
    except (ValueError, OverflowError):
        return False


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
