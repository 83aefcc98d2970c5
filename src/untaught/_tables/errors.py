"""The error that says where in a table something is wrong."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self


class CellError(ValueError, TypeError):
    """A bad cell, or without a `column`, a bad row. The message has its place between two texts.

    Code that sees one block counts `row` within it, and a stream moves it to the whole table.
    """

    def __init__(self, before: str, row: int, column: Hashable = None, after: str = ".") -> None:
        self.before, self.row, self.column, self.after = before, int(row), column, after
        self.move(0)

    @classmethod
    def at(
        cls, before: str, index: Sequence[Any], names: Sequence[Hashable] | None, after: str = "."
    ) -> Self | ValueError:
        """The error for an index into an array of any shape, whose columns may have names."""
        if len(index) == 2:
            return cls(before, index[0], names[index[1]] if names else int(index[1]), after)
        if len(index) == 1:
            return cls(before, index[0], None, after)
        return ValueError(f"{before}position {tuple(map(int, index))}{after}")

    def move(self, start: int, block: int | None = None) -> None:
        """Count from `start` rows earlier. Where that is not known, name the `block`."""
        self.row += start
        place = f"{'row' if self.before else 'Row'} {self.row}"
        if block is not None:
            place += f" of block {block}"
        if self.column is not None:
            place += f", column {self.column!r}"
        self.args = (f"{self.before}{place}{self.after}",)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.before, self.row, self.column, self.after), {"args": self.args}


@contextmanager
def counting_from(start: int, block: int | None = None) -> Iterator[None]:
    """Make a `CellError` in a block name its row in the whole table."""
    try:
        yield
    except CellError as error:
        error.move(start, block)
        raise
