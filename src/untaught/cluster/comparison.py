"""Clusters set against known classes."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.special import entr

from untaught._base.report import MAX_COLUMNS, Report, table
from untaught._tables.alignment import check_row_order
from untaught._tables.levels import level_array, read_labels

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 25_000_000  # matching takes time cubic in the side, and cannot be interrupted


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How well clusters agree with classes. It prints as a table.

    Attributes
    ----------
    table : ndarray of shape (n_classes, n_clusters)
        The number of rows in each class and cluster.
    classes : ndarray of shape (n_classes,)
        The classes, in the order of the table's rows.
    clusters : ndarray of shape (n_clusters,)
        The clusters, in the order of the table's columns: as their classes are ordered, and then
        those that have none.
    matching : dict
        The class of each matched cluster. No class has two clusters, and a pair that shares no
        row is left out.
    accuracy : float
        The share of rows whose cluster is matched to their class. No matching has a higher one.
    adjusted_rand_index : float
        1 for the same partition, and about 0 for unrelated ones.
    normalized_mutual_information : float
        The mutual information over the mean of the two entropies, from 0 to 1.
    """

    table: np.ndarray
    classes: np.ndarray
    clusters: np.ndarray
    matching: dict[Hashable, Hashable]
    accuracy: float
    adjusted_rand_index: float
    normalized_mutual_information: float

    def to_frame(self) -> "pd.DataFrame":
        """Return the table as a pandas DataFrame."""
        import pandas as pd

        index, columns = (
            pd.Index(self.classes, name="class"),
            pd.Index(self.clusters, name="cluster"),
        )
        return pd.DataFrame(self.table, index, columns)

    def __repr__(self) -> str:
        counts = self.table[:, :MAX_COLUMNS].tolist()
        rows = ([name, *row] for name, row in zip(self.classes.tolist(), counts, strict=True))
        return Report.of(
            table(["class \\ cluster", *self.clusters.tolist()], rows),
            f"Accuracy                       {self.accuracy:7.4f}\n"
            f"Adjusted Rand index            {self.adjusted_rand_index:7.4f}\n"
            f"Normalised mutual information  {self.normalized_mutual_information:7.4f}",
        )


def compare_with_classes(labels: ArrayLike, classes: ArrayLike) -> Comparison:
    """Tabulate clusters against known classes, match them one to one, and score the agreement.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    classes : array-like of shape (n_samples,)
        Each row's class. Both may be numbers, text or categories, and the numbers of clusters and
        classes may differ. Rows are paired by position.

    Returns
    -------
    Comparison
        With ``table``, ``classes``, ``clusters``, ``matching``, ``accuracy``,
        ``adjusted_rand_index``, ``normalized_mutual_information`` and ``to_frame()``.

    Examples
    --------
    >>> from untaught import compare_with_classes
    >>> result = compare_with_classes([1, 1, 0, 0, 0], ["cat", "cat", "cat", "dog", "dog"])
    >>> result.matching
    {1: 'cat', 0: 'dog'}
    >>> result
    class \\ cluster  1  0
    cat              2  1
    dog              0  2
    <BLANKLINE>
    Accuracy                        0.8000
    Adjusted Rand index             0.1667
    Normalised mutual information   0.4325
    """
    check_row_order(classes, "classes", labels, "labels")
    cluster_codes, cluster_names = read_labels(labels, "labels")
    class_codes, class_names = read_labels(classes, "classes")
    if len(cluster_codes) != len(class_codes):
        raise ValueError(
            f"labels has {len(cluster_codes)} rows, but classes has {len(class_codes)}."
        )
    n_classes, n_clusters = len(class_names), len(cluster_names)
    if n_classes * n_clusters > MAX_CELLS:
        raise ValueError(
            f"{n_classes:,} classes and {n_clusters:,} clusters would make a table of over "
            f"{MAX_CELLS:,} cells. Is one of them an id or a measurement?"
        )

    cells = class_codes * n_clusters + cluster_codes
    counts = np.bincount(cells, minlength=n_classes * n_clusters).reshape(n_classes, n_clusters)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    pairs = zip(rows, columns, strict=True)
    order = np.concatenate([columns, np.setdiff1d(np.arange(n_clusters), columns)])
    return Comparison(
        table=counts[:, order],
        classes=level_array(class_names),
        clusters=level_array(cluster_names)[order],
        matching={cluster_names[c]: class_names[r] for r, c in pairs if counts[r, c]},
        accuracy=float(counts[rows, columns].sum() / len(cells)),
        adjusted_rand_index=_adjusted_rand_index(counts),
        normalized_mutual_information=_normalized_mutual_information(counts),
    )


def _adjusted_rand_index(counts: np.ndarray) -> float:
    """From the pairs of rows that share a cell, a class, a cluster and the table."""
    both, first, second, every = (
        int((sizes * (sizes - 1.0)).sum())
        for sizes in (counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum())
    )
    if both == first == second:
        return 1.0
    return 2 * (both * every - first * second) / ((first + second) * every - 2 * first * second)


def _normalized_mutual_information(counts: np.ndarray) -> float:
    both, first, second = (
        float(entr(sizes / counts.sum()).sum())
        for sizes in (counts, counts.sum(axis=1), counts.sum(axis=0))
    )
    return min(max(2 - 2 * both / (first + second), 0.0), 1.0) if both else 1.0
