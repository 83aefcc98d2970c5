"""The picture of a self-organizing map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from untaught.cluster.som import SelfOrganizingMap
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import MARKERS, MOST_ENTRIES, PALETTE
from untaught.plot._points import (
    Groups,
    color_keys,
)


def u_matrix(model: Any, X: Any = None, classes: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a map's units, the darker the farther from their neighbours. Ridges part clusters.

    Parameters
    ----------
    model : fitted SelfOrganizingMap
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
    canvas.check_model(model, SelfOrganizingMap, "a SelfOrganizingMap")
    if X is None and classes is not None:
        raise ValueError("classes belong to rows, so X must be given too.")
    units = None if X is None else model.predict(X)
    known = (
        None if classes is None or units is None else Groups.read(classes, "classes", len(units))
    )
    if known is not None and len(known.names) > MOST_ENTRIES:
        raise ValueError(f"At most {MOST_ENTRIES} classes can be drawn, not {len(known.names)}.")

    ax = canvas.axes(ax, layout="compressed")  # keeps the colour bar as tall as the map
    places, n_sides = model.unit_coordinates_, 6 if model._lattice_.hexagonal else 4
    angles = (2 * np.arange(n_sides) + 1) * np.pi / n_sides
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.cos(angles[0]))
    cells = PolyCollection(
        places[:, None] + corners, array=model.u_matrix_.ravel(), cmap="Greys", edgecolors="face"
    )
    ax.add_collection(cells)
    canvas.color_bar(ax, cells, "mean distance to neighbours")
    if units is not None:
        _draw_hits(ax, places, units, known)
    n_rows, n_columns = model.u_matrix_.shape
    canvas.name_ticks(ax.xaxis, range(n_columns))
    canvas.name_ticks(ax.yaxis, range(n_rows), places[::n_columns, 1])
    (right, bottom), (across, down) = places.max(axis=0), corners.max(axis=0)
    ax.set(xlim=(-across, right + across), ylim=(bottom + down, -down), aspect="equal")
    canvas.label_axes(ax, "column", "row")
    return ax


def _draw_hits(ax: Axes, places: np.ndarray, units: np.ndarray, known: Groups | None) -> None:
    n_classes, codes = (1, 0) if known is None else (len(known.names), known.codes)
    cells = units.astype(np.intp) * n_classes + codes
    counts = np.bincount(cells, minlength=len(places) * n_classes).reshape(-1, n_classes)
    hits, winners = counts.sum(axis=1), counts.argmax(axis=1)
    width = 0.6 * 72 * min(ax.bbox.size / (np.ptp(places, axis=0) + 1)) / ax.figure.dpi  # in points
    for code in np.unique(winners[hits > 0]):
        won = (winners == code) & (hits > 0)
        (x, y), sizes = places[won].T, min(width, 25) ** 2 * hits[won] / hits.max()
        color, marker = canvas.colors(code), MARKERS[code // len(PALETTE)]
        ax.scatter(x, y, sizes, color=color, marker=marker, edgecolors="white", linewidths=0.5)
    if known is not None:
        canvas.legend(ax, color_keys(known.names), known.title, crowded=True)
