"""Arguments are matched to X by position. Where pandas labels say otherwise, that is an error."""

from collections.abc import Mapping
from typing import Any

from untaught._tables.arrays import check_column_order, is_from


def check_alignment(X: Any, weights: Any, parameters: Mapping[str, Any]) -> None:
    """Compare X's columns with those of each parameter, and its index with the weights'."""
    for name, value in parameters.items():
        if hasattr(value, "columns"):
            check_column_order(value, name, X)
    check_row_order(weights, "sample_weight", X, "X")


def check_row_order(rows: Any, name: str, leader: Any, leader_name: str) -> None:
    """The same labels in another order could be paired by label or by position."""
    kinds = "pandas", "Series", "DataFrame"
    if not (is_from(rows, *kinds) and is_from(leader, *kinds)):
        return
    if rows.index.equals(leader.index):  # in pandas 2, false for equal times in other units
        return
    ours, theirs = rows.index.tolist(), leader.index.tolist()
    if ours != theirs and set(ours) == set(theirs):
        raise ValueError(
            f"The indexes of {leader_name} and {name} have the same labels in a different order. "
            f"Pass {name}.loc[{leader_name}.index] to pair the rows by label, or {name}.to_numpy() "
            "to pair them by position."
        )
