"""The picture of a self-organizing map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from untaught._base.pipelines import split_pipeline
from untaught._tables.frames import Table
from untaught.cluster.som import SelfOrganizingMap
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import MOST_ENTRIES, PALETTE
from untaught.plot._points import Groups, color_keys

WIDEST_DOT = 0.7  # of a unit


def u_matrix(
    model: SelfOrganizingMap | Pipeline,
    X: Table = None,
    classes: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a map's units, the darker the farther from their neighbours. Ridges part clusters.

    Parameters
    ----------
    model : fitted SelfOrganizingMap, or a pipeline that ends in one
    X : array-like of shape (n_samples, n_features), optional
        Rows to place on the map: a unit gets a dot whose area grows with its share of them.
    classes : array-like of shape (n_samples,), optional
        Their classes: a dot has the colour of its unit's most common one.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import SelfOrganizingMap, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> ax = plot.u_matrix(SelfOrganizingMap((6, 9), topology="hexagonal").fit(X), X, species)
    """
    front, model = split_pipeline(model)
    canvas.check_model(model, SelfOrganizingMap, "a SelfOrganizingMap")
    if X is None and classes is not None:
        raise ValueError("classes belong to rows, so X must be given too.")
    units = None if X is None else model.predict(X if front is None else front.transform(X))
    known = (
        None if classes is None or units is None else Groups.read(classes, "classes", len(units))
    )
    if known is not None and len(known.names) > MOST_ENTRIES:
        raise ValueError(f"At most {MOST_ENTRIES} classes can be drawn, not {len(known.names)}.")

    ax = canvas.axes(ax, layout="compressed")  # keeps the colour bar as tall as the map
    places, corners = model.unit_coordinates_, _corners(6 if model.topology_ == "hexagonal" else 4)
    n_rows, n_columns = model.u_matrix_.shape
    cells = PolyCollection(
        places[:, None] + corners, array=model.u_matrix_.ravel(), cmap="Greys", edgecolors="face"
    )
    ax.add_collection(cells)
    canvas.color_bar(
        ax, cells, "mean distance to neighbours", "bottom" if n_columns > 2 * n_rows else "right"
    )
    if units is not None:
        _draw_hits(ax, places, units, known)
    canvas.name_ticks(ax.xaxis, range(n_columns))
    canvas.name_ticks(ax.yaxis, range(n_rows), places[::n_columns, 1])
    (right, bottom), (across, down) = places.max(axis=0), corners.max(axis=0)
    ax.set(xlim=(-across, right + across), ylim=(bottom + down, -down), aspect="equal")
    canvas.label_axes(ax, "column", "row")
    return ax


def _corners(n_sides: int) -> np.ndarray:
    """A regular polygon whose right side lies half a unit from its middle."""
    angles = (2 * np.arange(n_sides) + 1) * np.pi / n_sides
    return np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.cos(angles[0]))


def _draw_hits(ax: Axes, places: np.ndarray, units: np.ndarray, known: Groups | None) -> None:
    n_classes, codes = (1, 0) if known is None else (len(known.names), known.codes)
    cells = units.astype(np.intp) * n_classes + codes
    counts = np.bincount(cells, minlength=len(places) * n_classes).reshape(-1, n_classes)
    hits, winners = counts.sum(axis=1), counts.argmax(axis=1)
    shapes = _corners(24), _corners(3)[:, ::-1] * 0.6  # as in the legend: discs, then triangles
    hit, widths = np.flatnonzero(hits), WIDEST_DOT * np.sqrt(hits / hits.max())
    dots = [places[j] + widths[j] * shapes[winners[j] // len(PALETTE)] for j in hit]
    colors = canvas.colors(winners[hit])
    ax.add_collection(PolyCollection(dots, facecolors=colors, edgecolors="white", linewidths=0.5))
    if known is not None:
        canvas.legend(ax, color_keys(known.names), known.title, loc="beside")
