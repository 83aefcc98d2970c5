"""What a scan over the number of clusters returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from untaught._base.report import Report, ShownAsReport, table
from untaught.cluster.protocol import Clusterer

if TYPE_CHECKING:
    import pandas as pd

LISTED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Scan(ShownAsReport):
    """Scores by number of clusters. ``scan["silhouette"]`` is one column of the table.

    Attributes
    ----------
    ks : ndarray
        The numbers of clusters, in rising order.
    scores : dict of ndarray
    models : dict
        The fitted model for each k.
    suggested_k : int
    reason : str
        Why it is suggested.
    best_model : fitted model
        ``models[suggested_k]``, unless another covariance type has a lower BIC.
    passed_over : dict
        For each k that could not be suggested, the cause.
    outliers : ndarray
        The positions of the few rows that took clusters for themselves. They have weight 0 in
        every fit and score.
    """

    ks: np.ndarray
    scores: dict[str, np.ndarray]
    models: dict[int, Clusterer]
    suggested_k: int
    reason: str
    best_model: Clusterer
    passed_over: dict[int, str]
    outliers: np.ndarray

    def __getitem__(self, name: str) -> np.ndarray:
        return {"k": self.ks, **self.scores}[name]

    def to_frame(self) -> "pd.DataFrame":
        """Return the scores as a pandas DataFrame, indexed by k."""
        return table(
            ["k", *self.scores], zip(self.ks, *self.scores.values(), strict=True)
        ).to_frame()

    def summary(self) -> Report:
        """Report the scores, what was passed over and why, and the suggestion."""
        marked = [f"{k}{' *' * (k in self.passed_over)}" for k in self.ks]
        causes: dict[str, list[str]] = {}
        for k, cause in self.passed_over.items():
            causes.setdefault(cause, []).append(str(k))
        notes = [f"* Passed over at k = {', '.join(ks)}: {cause}." for cause, ks in causes.items()]
        if count := len(self.outliers):
            rows = ", ".join(map(str, self.outliers[:LISTED_ROWS])) + ", ..." * (
                count > LISTED_ROWS
            )
            notes.append(f"Set aside as outliers, {count} row(s): {rows}.")
        verdict = f"Suggested k: {self.suggested_k}, {self.reason}."
        if self.suggested_k == self.ks[-1] > self.ks[0]:
            verdict += " It is the last k that was tried, so try larger ones."
        rows_of_table = zip(marked, *self.scores.values(), strict=True)
        return Report.of(table(["k", *self.scores], rows_of_table), "\n".join(notes), verdict)
