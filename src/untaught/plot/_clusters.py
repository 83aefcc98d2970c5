"""Rows on a plane: in their clusters with the centres, or with the outliers marked."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from numpy.typing import ArrayLike

from untaught._base.pipelines import split_pipeline
from untaught._checks.parameters import check_integer
from untaught._tables import frames
from untaught._tables.arrays import check_table_shape
from untaught._tables.frames import Table, column_names
from untaught._tables.levels import column_kinds
from untaught._tables.suppliers import count_rows, read_rows, rows_at
from untaught.cluster.outliers.detector import OutlierDetector
from untaught.cluster.protocol import Clusterer, is_clusterer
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

FAINTEST = 0.15  # the opacity of a row that belongs to all clusters alike
NUMBERED_CENTERS, NAMED_OUTLIERS = 30, 5


def clusters(
    model: Clusterer | ArrayLike,
    X: Table,
    *,
    columns: Sequence[Any] | None = None,
    plane: Reducer | None = None,
    classes: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows in the colours of their clusters, with the centres.

    Under a soft model, a row is the fainter the less it belongs to its cluster.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, or array-like of shape (n_samples,)
        A model, or else each row's cluster. Where there are no centres in the space that is drawn,
        each cluster's mean is marked.
    X : table of shape (n_samples, n_features)
        It may be sparse, or have gaps. Columns that are not numbers are not drawn.
    columns : pair of labels or positions, optional
        The columns to draw. By default, a table of more than two is drawn on its principal plane:
        for a Pipeline, that of the rows as its last step sees them.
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
    if columns is not None and plane is not None:
        raise ValueError("Give columns or plane, not both.")
    X = rows_at(X, np.arange(n_samples := count_rows(X)))
    check_table_shape(X.shape, "X")
    front, last = split_pipeline(model)
    groups = _groups(model, X, n_samples)
    known = None if classes is None else Groups.read(classes, "classes", n_samples)
    if known is not None and len(known.names) > len(MARKERS):
        raise ValueError(f"There are shapes for {len(MARKERS)} classes, not {len(known.names)}.")
    shown, centers = X, None
    if front is None and getattr(last, "metric", None) != "cosine":
        centers = getattr(last, "cluster_centers_", None)
    elif front is not None and columns is None and plane is None and X.shape[1] > 2:
        shown, names = front.transform(X), None
    names = _names(last if front is None else front, shown, names)
    points, centers, titles = _projected(shown, centers, names, columns, plane)
    placed = np.flatnonzero(~np.isnan(points).any(axis=1))
    if centers is None:
        centers = _means(points[placed], groups.codes[placed], len(groups.names))
    points = on_plane(points)
    rows = placed[visible_points(points[placed], groups.codes[placed])]
    codes = groups.codes[rows]
    colors = canvas.colors(codes)
    if hasattr(model, "predict_proba") and len(centers) > 1:
        memberships = np.asarray(model.predict_proba(rows_at(X, rows))).max(axis=1)
        colors[:, 3] = np.interp(memberships, [1 / len(centers), 1], [FAINTEST, 1])

    ax = canvas.axes(ax)
    shapes = codes // len(PALETTE) if known is None else known.codes[rows]
    draw_points(ax, points[rows], colors, shapes)
    _draw_centers(ax, centers, groups.names)
    if known is None:
        canvas.legend(ax, color_keys(groups.names), groups.title or "cluster")
    else:
        keys = [(key(canvas.GREY, shape), name) for shape, name in enumerate(known.names)]
        canvas.legend(ax, keys, known.title or "class")
    canvas.label_axes(ax, *titles)
    return ax


def outliers(
    detector: OutlierDetector,
    X: Table,
    *,
    columns: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the usual rows in grey and the outliers in red, and name the worst of them.

    Parameters
    ----------
    detector : fitted OutlierDetector, or Pipeline that ends in one
    X : table of shape (n_samples, n_features)
    columns : pair of labels or positions, optional
        By default the two numeric columns that are most responsible for the worst rows, and for a
        Pipeline the principal plane.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import OutlierDetector, plot
    >>> X = load_iris(as_frame=True).data
    >>> X.loc[70, "petal length (cm)"] = 48
    >>> plot.outliers(OutlierDetector(contamination=0.005, random_state=0).fit(X), X).get_xlabel()
    'petal length (cm)'
    """
    front, last = split_pipeline(detector)
    canvas.check_model(last, OutlierDetector, "an OutlierDetector")
    X = rows_at(X, np.arange(count_rows(X)))
    margins = np.asarray(detector.decision_function(X))
    worst = np.argsort(margins, kind="stable")[: max(min((margins < 0).sum(), NAMED_OUTLIERS), 1)]
    names = _names(detector, X, None)
    numbers = np.flatnonzero(np.array(column_kinds(X)) == "number")
    if columns is None and front is None and len(numbers) > 2:
        blame = np.abs(margins[worst]) @ last.contributions(rows_at(X, worst))[:, numbers]
        columns = [(column_names(X) or names)[j] for j in numbers[np.argsort(-blame)[:2]]]
    points, _, titles = _projected(X, None, names, columns, None)
    points, codes = on_plane(points), (margins < 0).astype(np.intp)
    placed = np.flatnonzero(~np.isnan(points).any(axis=1))
    rows = placed[visible_points(points[placed], codes[placed])]

    ax, colors = canvas.axes(ax), to_rgba_array([canvas.GREY, canvas.RED])
    draw_points(ax, points[rows], colors[codes[rows]], codes[rows])
    worst = np.intersect1d(worst[margins[worst] < 0], placed)
    name_points(ax, points[worst], list(frames.row_labels(X, worst)), 5, size="small")
    canvas.legend(ax, [(key(colors[0]), "usual"), (key(colors[1], 1), "outlier")])
    canvas.label_axes(ax, *titles)
    return ax


def _groups(model: Any, X: Table, n_samples: int) -> Groups:
    if not hasattr(model, "fit"):
        return Groups.read(model, "labels", n_samples)
    if not is_clusterer(last := split_pipeline(model)[1]):
        raise TypeError(f"This picture needs labels or a clusterer, not {type(last).__name__}.")
    if not hasattr(model, "predict"):
        return Groups.read(last.labels_, "labels_", n_samples)
    labels = np.asarray(model.predict(X), np.intp).ravel()
    n_clusters = len(getattr(last, "cluster_centers_", range(labels.max() + 1)))
    return Groups(labels, list(range(n_clusters)))


def _means(points: np.ndarray, codes: np.ndarray, n_clusters: int) -> np.ndarray:
    sizes = np.bincount(codes, minlength=n_clusters)[:, None]
    sums = np.column_stack([np.bincount(codes, column, n_clusters) for column in points.T])
    return sums / np.where(sizes, sizes, np.nan)


def _names(model: Any, X: Table, names: Iterable[Any] | None) -> list[str]:
    if names is None:
        names = column_names(X)
    if names is None and len(getattr(model, "feature_names_in_", ())) == X.shape[1]:
        names = model.feature_names_in_
    if names is None:
        return [f"x{j}" for j in range(X.shape[1])]
    return canvas.checked_names(names, X.shape[1])


def _projected(
    X: Table, centers: np.ndarray | None, names: list[str], columns: Any, plane: Reducer | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """The rows and any centres in one or two coordinates, and the names of the axes."""
    numbers = [j for j, kind in enumerate(column_kinds(X)) if kind == "number"]
    if centers is not None and not len(numbers) == centers.shape[1] == len(names):
        centers = None
    if plane is None:
        chosen = numbers if columns is None else _positions(columns, X, names)
        if not chosen:
            raise ValueError("X has no numbers to draw. plot.profiles shows classes of categories.")
        if len(chosen) <= 2 or X.shape[0] == 1:
            chosen = chosen[:2]
            rows = read_rows(frames.take_rows(X, np.s_[:], np.array(chosen)), gaps=True).gathered()
            titles = [*(names[j] for j in chosen), "row"][:2]
            return rows.values, None if centers is None else centers[:, chosen], titles
        X = X if len(chosen) == len(names) else frames.take_rows(X, np.s_[:], np.array(chosen))
        plane = PCA(2).fit(X)
    canvas.check_model(plane, Reducer, "a plane such as PCA(2).fit(X)")
    first = chosen_components(plane, None)
    if centers is not None:
        centers = np.asarray(plane.transform(frames.like(X, centers)))[:, first]
    return np.asarray(plane.transform(X))[:, first], centers, component_labels(plane, first)


def _positions(columns: Any, X: Table, names: list[str]) -> list[int]:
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
    drawn = np.flatnonzero(~np.isnan(x))  # an empty cluster has no mean
    name_points(ax, places[drawn], [names[c] for c in drawn], 9, weight="bold")
