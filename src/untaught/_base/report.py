"""The reports that `summary` methods return: text, whose tables can also be had as data."""

from collections.abc import Iterable, Sequence
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from untaught._checks.parameters import check_integer

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS, MAX_COLUMNS = 30, 12  # a report is for reading; the attributes hold the rest
DROWNING_SHARE = 0.9  # of the total variance, in at most half of the columns
DROWNING_RATIO = 10  # their least standard deviation over the next largest


class Report(str):
    """Text that shows as itself at a prompt. In a notebook its tables are tables.

    Names and labels from the data are never rendered as markup.
    """

    paragraphs: tuple[str, ...] = ()

    @classmethod
    def of(cls, *paragraphs: str) -> Self:
        report = cls("\n\n".join(filter(None, paragraphs)))
        parts = (getattr(each, "paragraphs", ()) or (each,) for each in paragraphs if each)
        report.paragraphs = tuple(part for several in parts for part in several)
        return report

    def to_frame(self, which: int = 0) -> "pd.DataFrame":
        """Return one of the report's tables as a pandas DataFrame, whole and unrounded.

        Parameters
        ----------
        which : int, default=0
            The table's position in the report.
        """
        tables = [each for each in self.paragraphs if isinstance(each, Table)]
        if not tables:
            raise ValueError("This report has no table.")
        return tables[check_integer("which", which, -len(tables), len(tables) - 1)].to_frame()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = (
            each.html() if isinstance(each, Table) else f"<pre>{escape(each)}</pre>"
            for each in self.paragraphs or [self]
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class ShownAsReport:
    """A result that shows as its `summary`, at a prompt and in a notebook."""

    def summary(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Table(str):
    """The text of a table, which may be cut short, and all of its cells."""

    header: list[Any]
    rows: list[Sequence[Any]]
    shown: list[list[str]]  # the header and the rows, as far as they are printed
    footnotes: list[str]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        index = pd.Index([row[0] for row in self.rows], name=self.header[0] or None)
        return pd.DataFrame([list(row[1:]) for row in self.rows], index, self.header[1:])

    def html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, body = line("th", self.shown[0]), "".join(line("td", row) for row in self.shown[1:])
        notes = "".join(f"<p>{note}</p>" for note in self.footnotes)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{notes}"


def cell_text(value: object) -> str:
    """A number in five digits, or a label with its control characters spelled out."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.5g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], most_rows: int = MAX_ROWS) -> Table:
    """Align a table whose first column labels its rows, and cut it short if it is large."""
    body = list(rows)
    lines = [list(map(cell_text, row[:MAX_COLUMNS])) for row in [header, *body[:most_rows]]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in lines
    ]
    hidden = {"rows": len(body) - most_rows, "columns": len(header) - MAX_COLUMNS}
    notes = [f"... and {count} more {what}" for what, count in hidden.items() if count > 0]
    result = Table("\n".join(text + notes))
    result.header, result.rows, result.shown, result.footnotes = list(header), body, lines, notes
    return result


def scale_note(variances: np.ndarray, columns: Sequence[str], remedy: str) -> str:
    """Point out the few columns whose scale drowns the rest; empty if there are none."""
    if len(variances) < 2 or not variances.any():
        return ""
    order = np.argsort(-variances, kind="stable")
    ranked = variances[order] / variances.sum()
    shares = ranked.cumsum()[: len(ranked) // 2]
    apart = (ranked[:-1] >= DROWNING_RATIO**2 * ranked[1:]) & (ranked[1:] > 0)
    cuts = np.flatnonzero((shares >= DROWNING_SHARE) & apart[: len(shares)])
    if not len(cuts):
        return ""
    count = cuts[0] + 1
    names = ", ".join(f"'{cell_text(columns[j])}'" for j in order[: min(count, MAX_COLUMNS)])
    names += ", ..." * int(count > MAX_COLUMNS)
    share = f"{shares[count - 1]:.1%} of the variance"
    if count == 1:
        return f"Note: column {names} holds {share}, so its scale drowns the rest. {remedy}"
    return f"Note: columns {names} hold {share}, so their scale drowns the rest. {remedy}"
