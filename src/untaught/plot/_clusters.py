"""Clusters on a plane: their rows and their centres."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from untaught._base.estimator import TableEstimator
from untaught._checks.parameters import check_integer
from untaught._tables.arrays import as_matrix, column_names, is_from
from untaught.cluster.fuzzy import FuzzyCMeans
from untaught.cluster.kmeans.model import KMeans
from untaught.cluster.mixture.gaussian import GaussianMixture
from untaught.cluster.quantizer import VectorQuantizer
from untaught.cluster.som import SelfOrganizingMap
from untaught.decompose.pca import PCA
from untaught.decompose.reducer import Reducer
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import MARKERS, PALETTE
from untaught.plot._notes import name_points
from untaught.plot._points import (
    Groups,
    chosen_components,
    color_keys,
    component_labels,
    draw_points,
    key,
    on_plane,
)
from untaught.plot._thinning import visible_points

HAS_CENTERS = KMeans | FuzzyCMeans | GaussianMixture | SelfOrganizingMap | VectorQuantizer
FAINTEST = 0.15  # the opacity of a row that belongs to all clusters alike
NUMBERED_CENTERS = 30

Projection = Callable[[np.ndarray], np.ndarray]


def clusters(
    model: Any,
    X: Any,
    *,
    columns: Sequence[Any] | None = None,
    plane: Any = None,
    classes: Any = None,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows in the colours of their clusters, with the centres.

    Under a soft model, a row is the fainter the less it belongs to its cluster.

    Parameters
    ----------
    model : fitted clusterer, or array-like of shape (n_samples,)
        A model of numeric rows, or else each row's cluster, whose centre is then its mean.
    X : array-like of shape (n_samples, n_features)
    columns : pair of labels or positions, optional
        The columns to draw. By default, a table of more than two is drawn on its principal plane.
    plane : fitted PCA or other reducer, optional
        Draw on its first two components instead, for example those of ``PCA(scale=True)``.
    classes : array-like of shape (n_samples,), optional
        Up to ten known classes, which get a shape each.
    names : list of str, optional
        The columns' names, if `X` has none.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import KMeans, plot
    >>> X = load_iris().data
    >>> plot.clusters(KMeans(3, random_state=0).fit(X), X).get_xlabel()
    'PC1 (92.5% of the variance)'
    """
    values = as_matrix(X)
    groups, centers = _groups_and_centers(model, X, values)
    known = None if classes is None else Groups.read(classes, "classes", len(values))
    if known is not None and len(known.names) > len(MARKERS):
        raise ValueError(f"There are shapes for {len(MARKERS)} classes, not {len(known.names)}.")
    names = _names(model, X, names, values.shape[1])
    project, titles = _projection(X, values, names, columns, plane)
    points = on_plane(project(values))
    rows = visible_points(points, groups.codes)
    codes = groups.codes[rows]
    colors = canvas.colors(codes)
    if hasattr(model, "predict_proba") and len(centers) > 1:
        memberships = model.predict_proba(_like(X, values[rows], model)).max(axis=1)
        colors[:, 3] = np.interp(memberships, [1 / len(centers), 1], [FAINTEST, 1])

    ax = canvas.axes(ax)
    shapes = codes // len(PALETTE) if known is None else known.codes[rows]
    draw_points(ax, points[rows], colors, shapes)
    _draw_centers(ax, project(centers), groups.names)
    if known is None:
        canvas.legend(ax, color_keys(groups.names), groups.title or "cluster")
    else:
        keys = [(key(canvas.GREY, shape), name) for shape, name in enumerate(known.names)]
        canvas.legend(ax, keys, known.title or "class")
    canvas.label_axes(ax, *titles)
    return ax


def centers_of(model: Any) -> np.ndarray:
    if isinstance(model, VectorQuantizer):
        if len(model.subspace_edges_) > 2:
            raise ValueError("With n_subspaces above 1, a quantizer's codes are not clusters.")
        return model.codebook_
    return model.means_ if isinstance(model, GaussianMixture) else model.cluster_centers_


def _groups_and_centers(model: Any, X: Any, values: np.ndarray) -> tuple[Groups, np.ndarray]:
    if not hasattr(model, "fit"):
        groups = Groups.read(model, "labels", len(values))
        sums = np.column_stack([np.bincount(groups.codes, column) for column in values.T])
        return groups, sums / np.bincount(groups.codes)[:, None]
    canvas.check_model(model, HAS_CENTERS, "labels, or one of untaught's clusterers of numbers")
    centers = centers_of(model)
    labels = model.transform(X) if isinstance(model, VectorQuantizer) else model.predict(X)
    return Groups(np.asarray(labels, np.intp).ravel(), list(range(len(centers)))), centers


def _names(model: Any, X: Any, names: Iterable[str] | None, n_features: int) -> list[str]:
    if names is None:
        names = column_names(X) or getattr(model, "feature_names_in_", None)
    if names is None:
        return [f"x{j}" for j in range(n_features)]
    return canvas.checked_names(names, n_features)


def _like(X: Any, rows: np.ndarray, model: TableEstimator) -> Any:
    """Rows with the column names of X, if the model expects them."""
    if (names := column_names(X)) is None or not hasattr(model, "feature_names_in_"):
        return rows
    if is_from(X, "pandas", "DataFrame"):
        return type(X)(rows, columns=X.columns)
    return type(X)(rows, names, orient="row")


def _projection(
    X: Any, values: np.ndarray, names: list[str], columns: Any, plane: Any
) -> tuple[Projection, list[str]]:
    """The map from rows to one or two coordinates, and the names of the axes."""
    if columns is not None and plane is not None:
        raise ValueError("Give columns or plane, not both.")
    if columns is None and plane is None and len(names) > 2 and len(values) > 1:
        plane = PCA(2).fit(values)
    if plane is None:
        chosen = range(min(len(names), 2)) if columns is None else _positions(columns, X, names)
        return lambda rows: rows[:, chosen], [*(names[j] for j in chosen), "row"][:2]
    canvas.check_model(plane, Reducer, "a plane such as PCA(2).fit(X)")
    first = chosen_components(plane, None)
    return (
        lambda rows: np.asarray(plane.transform(_like(X, rows, plane)))[:, first],
        component_labels(plane, first),
    )


def _positions(columns: Any, X: Any, names: list[str]) -> list[int]:
    if isinstance(columns, str) or not isinstance(columns, Collection) or len(columns) != 2:
        raise ValueError(f"columns must be a pair of names or positions, not {columns!r}.")
    own = column_names(X) or []
    if all(column in own for column in columns):  # labels may be years, or tuples
        return [own.index(column) for column in columns]
    for column in columns:
        if isinstance(column, str) and column not in names:
            raise ValueError(f"X has no column {column!r}: its columns are {names!r:.200}.")
    return [
        names.index(column)
        if isinstance(column, str)
        else check_integer("Each of columns", column, -len(names), len(names) - 1)
        for column in columns
    ]


def _draw_centers(ax: Axes, places: np.ndarray, names: list[Any]) -> None:
    if places.shape[1] == 1:
        ax.vlines(places[:, 0], 0, ax.dataLim.y1, color=canvas.colors(range(len(places))))
        return
    (x, y), ink = places.T, canvas.ink(ax)
    if len(places) > NUMBERED_CENTERS:
        ax.scatter(x, y, s=np.clip(2000 / len(x), 1, 20), color=ink, marker="+", linewidths=0.8)
        return
    colors = canvas.colors(range(len(places)))
    ax.scatter(x, y, s=150, c=colors, marker="X", edgecolors=ink, zorder=3)
    name_points(ax, places, names, 9, weight="bold")
