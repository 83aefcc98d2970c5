"""How strange a row is under any clusterer or reducer, and a fit that strange rows cannot sway."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone

from untaught._checks.errors import holding_warnings, warn
from untaught._tables import frames
from untaught._tables.frames import Table
from untaught._tables.suppliers import count_rows, for_each_row, read_rows, rows_at

N_REFITS = 2
KEPT_SHARE = 0.7  # of each cluster, in a refit
# A cluster is made of outliers if it was fitted on under a third of an even share of all the rows,
# and on under 5% of them.
STRAY_FRACTION, STRAY_SHARE = 1 / 3, 0.05

Scorer: TypeAlias = Any  # a mixture, another clusterer with centres, or a reducer


def has_density(model: Scorer) -> bool:
    return hasattr(model, "bic")


def fit_usual(model: Scorer, X: Table) -> Scorer:
    """Fit a copy to the rows that earlier fits explain best (concentration steps)."""
    usual = np.arange(count_rows(X))
    with holding_warnings() as warnings:
        fit = clone(model).fit(X)
    if hasattr(fit, "categorical_columns_"):  # among fewer rows, a number may have only two values
        names = frames.column_names(X) or range(fit.n_features_in_)
        model = clone(model).set_params(categorical=[names[j] for j in fit.categorical_columns_])
    for _ in range(N_REFITS):
        with holding_warnings():
            usual = _usual_rows(fit, X, usual)
        try:
            with holding_warnings() as newer:
                fit, warnings = clone(model).fit(rows_at(X, usual)), newer
        except ValueError:  # too few rows are left for this model, or none with some column
            break
    for warning in warnings:
        warn(str(warning), type(warning))
    return fit


def _usual_rows(model: Scorer, X: Table, fitted: np.ndarray) -> np.ndarray:
    """The best rows of each cluster that is not made of outliers. A small group keeps its share."""
    scores = scores_of(model, X)
    has_clusters = hasattr(model, "with_clusters")
    labels = np.asarray(model.predict(X)) if has_clusters else np.zeros(len(scores), int)
    sizes = np.bincount(labels)
    least = len(labels) * min(STRAY_FRACTION / len(sizes), STRAY_SHARE)
    is_stray = np.bincount(labels[fitted], minlength=len(sizes)) < least
    order = np.lexsort((scores, labels))
    ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[labels[order]]
    return np.sort(order[ranks < np.where(is_stray, 0, KEPT_SHARE * sizes)[labels[order]]])


def scores_of(model: Scorer, X: Table) -> np.ndarray:
    """A score for each row, which is higher for stranger ones."""
    if has_density(model):
        return -_log_densities(model, X)
    if hasattr(model, "outlier_scores"):
        return np.asarray(model.outlier_scores(X))
    if hasattr(model, "inertia_") and model.metric == "euclidean":
        return np.asarray(model.transform(X)).min(axis=1) ** 2  # in one kernel
    return for_each_row(lambda block: _squares(model, block).sum(axis=1), X)


def _log_densities(model: Scorer, X: Table) -> np.ndarray:
    with holding_warnings():  # a level that no usual row has is a finding, and not a mistake
        return np.asarray(model.score_samples(X))


def cell_scores(model: Scorer, X: Table, baseline: np.ndarray | None) -> np.ndarray:
    """Each cell's part in its row's strangeness. A mixture needs its columns' usual `surprises`."""
    if has_density(model):
        return np.maximum(surprises(model, X) - baseline, 0)
    if hasattr(model, "outlier_scores"):
        return np.asarray(model.outlier_scores(X, by="cell"))
    return _squares(model, X)


def _squares(model: Scorer, X: Table) -> np.ndarray:
    """Each cell's squared distance from its centre. Known cells make up for the gaps."""
    values = read_rows(X, dtype=np.float64, gaps=True).gathered().values
    if getattr(model, "metric", None) == "cosine":
        lengths = np.sqrt(np.nansum(values**2, axis=1, keepdims=True))
        values = values / np.where(lengths > 0, lengths, 1)
    squares = np.take(model.cluster_centers_.astype(np.float64), model.predict(X), axis=0)
    np.square(np.subtract(values, squares, out=squares), out=squares)
    if not (gaps := np.isnan(squares)).any():
        return squares
    known = 1 - gaps.mean(axis=1, keepdims=True)
    return np.where(gaps, 0, squares) / np.where(known > 0, known, np.nan)


def surprises(model: Scorer, X: Table) -> np.ndarray:
    """Minus a mixture's log-density of each cell, given the rest of its row."""
    X = X.toarray() if frames.is_sparse(X) else X
    whole = _log_densities(model, X)
    gap = np.arange(len(whole)), np.full(len(whole), np.nan)
    without = (frames.filled(X, {j: gap}) for j in range(model.n_features_in_))
    return np.column_stack([_log_densities(model, rest) - whole for rest in without])
