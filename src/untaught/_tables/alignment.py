"""Arguments are matched to X by position. Where pandas labels say otherwise, that is an error."""

from collections.abc import Mapping, Sequence
from typing import Any

from untaught._checks.errors import warn
from untaught._tables.frames import Table, column_names, is_from


def text_names(X: Table) -> list[str] | None:
    """Column names as text, if any of them is text. Others are no names, as in scikit-learn."""
    names = column_names(X)
    if names is None or not any(isinstance(name, str) for name in names):
        return None
    return list(map(str, names))


def check_names(fitted: Sequence[str] | None, given: Sequence[str] | None, model: str) -> None:
    """Compare the names in a fit with those of new rows, in scikit-learn's words."""
    if fitted == given:
        return
    if fitted is None:
        return warn(f"X has feature names, but {model} was fitted without feature names")
    if given is None:
        return warn(
            f"X does not have valid feature names, but {model} was fitted with feature names"
        )
    causes = ""
    for words, names in (
        ("unseen at fit time", set(given) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(given)),
    ):
        shown = sorted(names)[:5] + ["..."] * (len(names) > 5)
        causes += f"Feature names {words}:\n" * bool(names) + "".join(f"- {n}\n" for n in shown)
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (causes or "Feature names must be in the same order as they were in fit.\n")
    )


def check_order(ours: Sequence[Any] | None, name: str, theirs: Sequence[Any], leader: str) -> None:
    """Columns are matched by position, so the same labels in another order are a mistake."""
    if ours and ours != theirs and set(ours) == set(theirs):
        raise ValueError(
            f"{name} has the columns of {leader} in another order: {ours}, not {theirs}."
        )


def check_column_order(table: Table, name: str, X: Table) -> None:
    if ours := column_names(table):
        check_order(ours, name, column_names(X) or [], "X")


def check_alignment(X: Table, weights: Any, parameters: Mapping[str, Any]) -> None:
    """Compare X's columns with those of each parameter, and its index with the weights'."""
    for name, value in parameters.items():
        if hasattr(value, "shape") and not name.endswith("_"):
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
