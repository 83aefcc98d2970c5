"""Pictures of dimensionality reduction: variances, loadings, codes and errors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from untaught._base.pipelines import split_pipeline
from untaught._checks.parameters import check_flag, check_integer
from untaught._tables.frames import Table, row_labels
from untaught.decompose.anomalies import worst_rows
from untaught.decompose.pca import PCA
from untaught.decompose.reducer import Reducer
from untaught.decompose.selection import FeatureSelector
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREY, MOST_TICKS, ORANGE, RED
from untaught.plot._notes import name_points, name_tips
from untaught.plot._points import (
    Groups,
    chosen_components,
    component_labels,
    draw_classes,
    on_plane,
    point_style,
)
from untaught.plot._thinning import visible_points

A_REDUCER = "a PCA, an ICA, a FeatureSelector or an autoencoder"
ARROW_REACH = 0.8  # of the way to the farthest point
SHORTEST_ARROW = 0.03  # of the longest: a shorter one shows no direction
MOST_MARKS = 100


def _last_step(model: Any, X: Table) -> tuple[Any, Table]:
    """The model itself, and the rows as they reach it."""
    front, last = split_pipeline(model)
    return last, X if front is None else front.transform(X)


def scree(model: Any, *, names: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance that each component explains, and the running total.

    Parameters
    ----------
    model : fitted PCA or FeatureSelector, or a Pipeline that ends in one
    names : list of str, optional
        The columns' names, if a `FeatureSelector` was fitted without them.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA, plot
    >>> ax = plot.scree(PCA().fit(load_iris().data))
    """
    model = split_pipeline(model)[1]
    canvas.check_model(model, PCA | FeatureSelector, "a PCA or a FeatureSelector")
    shares, columns = model.explained_variance_ratio_, canvas.column_labels(model, names)
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= MOST_TICKS
    ax = canvas.axes(ax)
    if few:
        bars: Any = ax.bar(numbers, shares, color=BLUE)
    else:
        bars = ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, color=BLUE)
    (total,) = ax.plot(numbers, np.cumsum(shares), color=ORANGE, marker="o" if few else "")
    if isinstance(model, PCA):
        canvas.count_along(ax.xaxis)
    else:
        canvas.name_ticks(ax.xaxis, [columns[j] for j in model.selected_], numbers)
    ax.set(xlim=(0.4, len(shares) + 0.6), ylim=(0, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    along = "component" if isinstance(model, PCA) else "column"
    canvas.label_axes(ax, along, "share of the variance")
    canvas.legend(ax, [(bars, "each"), (total, "cumulative")], loc="center right")
    return ax


def codes(
    model: Any,
    X: Table,
    classes: Any = None,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows' codes. A code of one number is drawn against the row's position.

    Parameters
    ----------
    model : fitted PCA, ICA, FeatureSelector or autoencoder, or a Pipeline that ends in one
    X : array-like of shape (n_samples, n_features)
    classes : array-like of shape (n_samples,), optional
        What to colour the rows by. More than 20 distinct numbers get a colour scale.
    components : pair of int, default=(0, 1)
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> plot.codes(PCA().fit(X), X, species, components=(0, 2)).get_ylabel()
    'PC3 (1.7% of the variance)'
    """
    model, X = _last_step(model, X)
    canvas.check_model(model, Reducer, A_REDUCER)
    chosen = chosen_components(model, components)
    points = on_plane(np.asarray(model.transform(X))[:, chosen])
    known = None if classes is None else Groups.read(classes, "classes", len(points))
    ax = canvas.axes(ax)
    draw_classes(ax, points, known)
    canvas.label_axes(ax, *component_labels(model, chosen))
    return ax


def biplot(
    model: Any,
    X: Table,
    classes: Any = None,
    *,
    components: Sequence[int] | None = None,
    n_arrows: int = 10,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows' codes, with an arrow for each column along which it grows.

    As in R, both components get the same spread on the page. An arrow's length then shows how much
    its column varies in this plane, a small angle shows a high correlation, and a row's shadow on
    an arrow is in proportion to its reconstructed, centred value in that column.

    Parameters
    ----------
    model : fitted PCA, with at least two components, or a Pipeline that ends in one
    X, classes, components
        As for `codes`.
    n_arrows : int, default=10
        Only so many of the longest arrows are drawn, and none that is too short to see.
    names : list of str, optional
        The columns' names, if the model was fitted without them.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA, plot
    >>> iris = load_iris()
    >>> ax = plot.biplot(PCA(scale=True).fit(iris.data), iris.data, names=iris.feature_names)
    """
    front = split_pipeline(model)[0]
    if names is None and hasattr(front, "get_feature_names_out"):
        names = front.get_feature_names_out()  # type: ignore[union-attr]
    model, X = _last_step(model, X)
    canvas.check_model(model, PCA, "a PCA")
    if len(chosen := chosen_components(model, components)) < 2:
        raise ValueError("A biplot needs two components, but this PCA has one.")
    columns, n_arrows = canvas.column_labels(model, names), check_integer("n_arrows", n_arrows, 0)
    deviations = np.sqrt(model.explained_variance_[chosen], dtype=np.float64)
    arrows = model.components_[chosen].T * deviations
    lengths = np.hypot(*arrows.T)
    longest = np.argsort(-lengths, kind="stable")[:n_arrows]
    longest = longest[lengths[longest] > SHORTEST_ARROW * lengths.max()]
    units = np.ones(2) if model.whitened_ or not deviations.all() else deviations

    ax = codes(model, X, classes, components=chosen, ax=ax)
    reach = np.abs(ax.dataLim.get_points() / units).max() or 1
    tips = arrows[longest] / (lengths.max() or 1) * ARROW_REACH * reach * units
    ax.update_datalim(np.vstack([1.15 * tips, [0, 0]]))
    ax.set_aspect(units[0] / units[1], adjustable="datalim")
    style = {"arrowstyle": "->", "color": canvas.ink(ax), "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=style)
    name_tips(ax, tips, [columns[j] for j in longest])
    return ax


def reconstruction_errors(
    model: Any, X: Table, *, top: int = 3, scaled: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw each row's reconstruction error against its position, and name the worst rows.

    Parameters
    ----------
    model : fitted PCA, ICA, FeatureSelector or autoencoder, or a Pipeline that ends in one
    X : array-like of shape (n_samples, n_features)
    top : int, default=3
        How many rows to name, up to 100: by their labels in a pandas index, or their positions.
    scaled : bool, default=True
        Draw the errors in the units of the fit, and name the model's `anomalies`, which may be
        unusual in their codes alone. If false, draw them in the data's units, and name the largest.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import PCA, plot
    >>> X = load_iris().data
    >>> plot.reconstruction_errors(PCA(2).fit(X), X, top=1).texts[0].get_text()
    '100'
    """
    table, (model, X) = X, _last_step(model, X)
    canvas.check_model(model, Reducer, A_REDUCER)
    top = check_integer("top", top, 0, MOST_MARKS)
    scaled = check_flag("scaled", scaled)
    errors = np.asarray(model.reconstruction_error(X, scaled=scaled))
    points = np.column_stack([np.arange(len(errors)), errors])
    worst, rows = np.arange(0), visible_points(np.nan_to_num(points))
    if top:
        worst = model.anomalies(X, top).rows if scaled else worst_rows(errors, top)
    index = row_labels(table, worst).tolist()

    ax = canvas.axes(ax)
    ax.scatter(rows, errors[rows], color=BLUE, **point_style(len(rows)))
    ax.scatter(worst, errors[worst], color=RED, marker="D", s=30)
    name_points(ax, points[worst], list(map(str, index)), 6, size="small")
    mean = np.nanmean(errors, dtype=np.float64)
    line = ax.axhline(mean, color=GREY, linestyle="--")
    canvas.count_along(ax.xaxis)
    scaled = scaled and model.scaled_
    canvas.label_axes(ax, "row", f"mean squared error{', scaled' if scaled else ''}")
    canvas.legend(ax, [(line, f"mean {mean:.3g}")])
    return ax
