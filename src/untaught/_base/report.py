"""The plain-text reports that `summary` methods return."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

MAX_ROWS, MAX_COLUMNS = 30, 12  # a report is for reading; the attributes hold the rest
DROWNING_SHARE = 0.9  # of the total variance, in one column
DROWNING_RATIO = 10  # that column's standard deviation over the next largest


class Report(str):
    """Text that shows as itself at a prompt or in a notebook. It is never rendered as markup."""

    @classmethod
    def of(cls, *paragraphs: str) -> Self:
        return cls("\n\n".join(filter(None, paragraphs)))

    def __repr__(self) -> str:
        return str(self)


def cell_text(value: Any) -> str:
    """A number in five digits, or a label with its control characters spelled out."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.5g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """Align a table whose first column labels its rows, and cut it short if it is large."""
    body = list(rows)
    lines = [list(map(cell_text, row[:MAX_COLUMNS])) for row in [header, *body[:MAX_ROWS]]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in lines
    ]
    hidden = {"rows": len(body) - MAX_ROWS, "columns": len(header) - MAX_COLUMNS}
    text += [f"... and {count} more {what}" for what, count in hidden.items() if count > 0]
    return "\n".join(text)


def scale_note(variances: np.ndarray, columns: Sequence[str], remedy: str) -> str:
    """Point out a column whose scale drowns the rest; empty if there is none."""
    if len(variances) < 2 or not variances.any():
        return ""
    runner_up, widest = np.argsort(variances)[-2:]
    share = variances[widest] / variances.sum()
    if share < DROWNING_SHARE or variances[widest] < DROWNING_RATIO**2 * variances[runner_up]:
        return ""
    return (
        f"Note: column '{cell_text(columns[widest])}' holds {share:.1%} of the variance, so its "
        f"scale drowns the rest. {remedy}"
    )
