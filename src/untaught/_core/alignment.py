"""Arguments are matched to X by position. Where pandas labels say otherwise, that is an error."""

from collections.abc import Mapping
from typing import Any

from untaught.backend._arrays import check_column_order, is_from


def check_alignment(X: Any, weights: Any, parameters: Mapping[str, Any]) -> None:
    """Compare X's columns with those of each parameter, and its index with the weights'."""
    for name, value in parameters.items():
        if hasattr(value, "columns"):
            check_column_order(value, name, X)
    labelled = is_from(X, "pandas", "DataFrame") and is_from(weights, "pandas", "Series")
    if labelled and not weights.index.equals(X.index) and set(weights.index) == set(X.index):
        raise ValueError(
            "The indexes of X and sample_weight have the same labels in a different order. Pass "
            "sample_weight.loc[X.index] to pair the rows by label, or sample_weight.to_numpy() to "
            "pair them by position."
        )
