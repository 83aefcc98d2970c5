"""What sets each cluster apart.

A trait is a number for each row: a column's value, or 1 where a column has some level or a gap.
Its strength in a cluster is its correlation with belonging to that cluster, which puts
measurements, levels and terms on one scale.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from untaught._base.report import Report, Table, table
from untaught._checks.parameters import check_integer
from untaught._tables import frames
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import as_floats, as_weights, check_table_shape
from untaught._tables.levels import column_kinds, read_column, read_labels
from untaught._tables.sampling import even_positions
from untaught._tables.sparse import as_csr
from untaught._tables.suppliers import count_rows, is_streamed, rows_at
from untaught._tables.units import is_constant

N_TRAITS = 5
STREAMED_CELLS = 2**24  # a larger file or Dask table is described from a sample of this size
MOST_LINES = 200  # that are printed
HEADER = "cluster", "size", "trait", "in cluster", "overall", "strength"


class Traits(NamedTuple):
    """The means of some traits by cluster, and the weights of the rows that each mean is over."""

    names: Sequence[str]
    means: np.ndarray  # clusters × traits
    totals: np.ndarray  # the same shape, or one that broadcasts to it
    variances: np.ndarray  # over all rows
    only_if_higher: bool = False  # what a cluster has describes it better than all that it lacks
    unit: np.dtype | None = None  # of times, which are counted in it


def describe_clusters(
    labels: ArrayLike,
    table: frames.Table,
    *,
    n_traits: int = N_TRAITS,
    names: Iterable[str] | None = None,
    sample_weight: ArrayLike | None = None,
) -> Report:
    """Report each cluster's size, and the few columns, levels or terms that set it apart.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        Each row's cluster, of any type.
    table : DataFrame, array or sparse matrix of shape (n_samples, n_features)
        The rows as you want them described: unscaled, with columns of any type and with gaps. It
        need not be the table that was clustered.
    n_traits : int, default=5
        The most for each cluster. A trait that chance could explain is never listed.
    names : list of str, optional
        The columns' names, such as a vectorizer's ``get_feature_names_out()``.
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    Report
        A line for each trait, with its mean in the cluster and overall: in the column's own units,
        or as a share of the rows for a level or a gap. ``to_frame()`` gives it as a DataFrame.

    Examples
    --------
    >>> import pandas as pd
    >>> from untaught import describe_clusters
    >>> pets = pd.DataFrame({"kg": [4, 5, 30, 31] * 9, "eats": ["fish", "fish", "meat", None] * 9})
    >>> describe_clusters(["cat", "cat", "dog", "dog"] * 9, pets, n_traits=2)
    cluster  size        trait  in cluster  overall  strength
    cat        18  eats = fish           1  0.66667         1
    cat        18           kg         4.5     17.5        -1
    dog        18  eats = meat           1  0.33333         1
    dog        18           kg        30.5     17.5         1
    """
    check_integer("n_traits", n_traits)
    check_row_order(labels, "labels", table, "table")
    check_row_order(sample_weight, "sample_weight", table, "table")
    codes, clusters = read_labels(labels, "labels")
    if (n_samples := count_rows(table)) != len(codes):
        raise ValueError(f"table has {n_samples} rows, but labels has {len(codes)}.")
    weights = as_weights(sample_weight, n_samples)
    sizes = np.bincount(codes, weights)
    if is_streamed(table, sparse=True):
        rows = even_positions(n_samples, max(STREAMED_CELLS // table.shape[1], 1))
        table, codes = rows_at(table, rows), codes[rows]
        weights = None if weights is None else weights[rows]
    shares = np.ones(len(codes)) if weights is None else weights / weights[weights > 0].mean()
    members = scipy.sparse.csr_array(
        (shares, (codes, np.arange(len(codes)))), (len(sizes), len(codes))
    )
    traits = list(_traits_of(table, names, members))
    return Report.of(_strongest(traits, clusters, sizes, n_traits))


def describe_centers(
    centers: np.ndarray, sizes: np.ndarray, variances: np.ndarray, names: Sequence[str]
) -> Table:
    """The same table for a model's summary, from its centres and its columns' variances."""
    overall = sizes @ centers / sizes.sum()
    # Where no value is negative and most are near zero, as with terms, presence tells the most.
    are_counts = bool(centers.min() >= 0 and np.median(variances - overall**2) > 0)
    traits = Traits(names, centers.astype(np.float64), sizes[:, None], variances, are_counts)
    return _strongest([traits], range(len(centers)), sizes, N_TRAITS)


def _traits_of(
    X: frames.Table, given: Iterable[str] | None, members: scipy.sparse.csr_array
) -> Iterator[Traits]:
    X = X if hasattr(X, "shape") else frames.cells_of(X)
    check_table_shape(X.shape, "table", X)
    labels = frames.column_names(X) if given is None else list(given)
    names = [f"x{j}" for j in range(X.shape[1])] if labels is None else list(map(str, labels))
    if len(names) != X.shape[1]:
        raise ValueError(f"names has {len(names)} entries, but there are {X.shape[1]} columns.")
    totals = members.sum(axis=1)[:, None]
    if frames.is_sparse(X):
        yield from _entries(names, as_csr(X, "table", np.float64), members)
        return
    for name, kind, series in zip(names, column_kinds(X), frames.columns_of(X), strict=True):
        if kind == "number":
            values = as_floats(series, f"Column {name!r}", np.float64)
            gaps = ~np.isfinite(values)
            yield _measurement(name, values, gaps, members)
        else:
            column = read_column(series, "table", name)
            levels, gaps = column.levels(), column.missing()
            codes = np.array(column.positions(levels))[column.codes]
            yield (_time if kind == "time" else _levels)(name, levels, codes, members)
        if gaps.any():
            yield _shares([f"{name} is missing"], (members @ gaps)[:, None], totals)


def _entries(
    names: list[str], values: scipy.sparse.csr_array, members: scipy.sparse.csr_array
) -> Iterator[Traits]:
    """A sparse table's columns, and the gaps of those in which NaN is stored."""
    is_gap, totals = ~np.isfinite(values.data), members.sum(axis=1)[:, None]
    n_known = totals
    if is_gap.any():
        values = values.copy()
        gaps = scipy.sparse.csr_array((is_gap, values.indices, values.indptr), values.shape)
        n_missing, values.data[is_gap] = (members @ gaps).toarray(), 0
        gappy, n_known = np.unique(values.indices[is_gap]), totals - n_missing
        yield _shares([f"{names[j]} is missing" for j in gappy], n_missing[:, gappy], totals)
    sums, squares = (members @ values).toarray(), members.sum(axis=0) @ values.power(2)
    overall = _ratio(sums.sum(axis=0), n_known.sum(axis=0))
    variances = _ratio(squares, n_known.sum(axis=0)) - overall**2
    yield Traits(names, _ratio(sums, n_known), n_known, variances, values.min() >= 0)


def _ratio(sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return sums / np.where(totals > 0, totals, np.inf)


def _measurement(
    name: str, values: np.ndarray, gaps: np.ndarray, members: scipy.sparse.csr_array
) -> Traits:
    known, totals = np.where(gaps, 0, values), members @ ~gaps
    means = _ratio(members @ known, totals)
    overall = _ratio(totals @ means, totals.sum())
    variance = _ratio((members @ np.where(gaps, 0, known - overall) ** 2).sum(), totals.sum())
    return Traits([name], means[:, None], totals[:, None], np.array([variance]))


def _time(name: str, levels: list, codes: np.ndarray, members: scipy.sparse.csr_array) -> Traits:
    """Dates and durations are measurements. Other times, such as periods, are levels."""
    plain = [each.replace(tzinfo=None) if hasattr(each, "tzinfo") else each for each in levels]
    for unit in np.dtype("datetime64[s]"), np.dtype("timedelta64[ms]"):
        if all(
            hasattr(each, "toordinal" if unit.kind == "M" else "total_seconds") for each in plain
        ):
            values = np.append(np.array(plain, unit).astype(np.float64), 0)[codes]
            return _measurement(name, values, codes == len(levels), members)._replace(unit=unit)
    return _levels(name, levels, codes, members)


def _levels(name: str, levels: list, codes: np.ndarray, members: scipy.sparse.csr_array) -> Traits:
    common = np.flatnonzero(np.bincount(codes)[: len(levels)] > 1)  # one row is no trait
    rows = np.arange(len(codes))
    indicators = scipy.sparse.csr_array((np.ones(len(codes)), (rows, codes)))
    sums, totals = (members @ indicators[:, common]).toarray(), members @ (codes < len(levels))
    return _shares([f"{name} = {levels[i]}" for i in common], sums, totals[:, None])


def _shares(names: list[str], sums: np.ndarray, totals: np.ndarray) -> Traits:
    overall = _ratio(sums.sum(axis=0), totals.sum())
    return Traits(names, _ratio(sums, totals), totals, overall * (1 - overall), True)


def _strengths(traits: Traits, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """The correlations, with 0 for those within `chance` standard errors, and the overall means."""
    n_known = traits.totals.sum(axis=0)
    overall = _ratio((traits.means * traits.totals).sum(axis=0), n_known)
    deviations = np.sqrt(np.maximum(traits.variances, 0))
    deviations[is_constant(deviations, overall)] = 0
    odds = _ratio(traits.totals, n_known - traits.totals)
    strengths = _ratio(traits.means - overall, deviations) * np.sqrt(odds)
    # By chance, -(n - 2) log(1 - r²) is about the square of a normal score.
    least = np.sqrt(-np.expm1(-(chance**2) / np.maximum(n_known - 2, 1e-9)))
    telling = (strengths if traits.only_if_higher else np.abs(strengths)) > least
    return np.where(telling, strengths, 0), overall


def _strongest(
    all_traits: list[Traits], clusters: Iterable[object], sizes: np.ndarray, n_traits: int
) -> Table:
    # The largest of m independent normal scores is about sqrt(2 log m).
    chance = np.sqrt(2 * np.log(len(sizes) * sum(len(each.names) for each in all_traits) + 1)) + 0.5
    strengths, overall = map(
        np.hstack, zip(*(_strengths(t, chance) for t in all_traits), strict=True)
    )
    means = np.hstack([each.means for each in all_traits])
    names = [(name, each.unit) for each in all_traits for name in each.names]
    lines: list[tuple[object, ...]] = []
    for c, cluster in enumerate(clusters):
        order = np.argsort(-np.abs(strengths[c]), kind="stable")[:n_traits]
        for j in order[strengths[c, order] != 0]:
            name, unit = names[j]
            pair = np.array([means[c, j], overall[j]])
            shown = pair if unit is None else pair.round().astype(np.int64).astype(unit)
            lines.append((cluster, sizes[c], name, *shown, round(float(strengths[c, j]), 2)))
        if not strengths[c].any():
            lines.append((cluster, sizes[c], "(nothing)", np.nan, np.nan, np.nan))
    return table(HEADER, lines, MOST_LINES)
