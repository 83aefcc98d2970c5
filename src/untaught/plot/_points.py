"""Rows as points on a plane, told apart by colour and by shape."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from untaught._checks.parameters import check_integer
from untaught._tables.levels import read_labels
from untaught.decompose.pca import PCA
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import MARKERS, MOST_ENTRIES, PALETTE
from untaught.plot._thinning import visible_points


@dataclass(frozen=True)
class Groups:
    """Row i belongs to ``names[codes[i]]``."""

    codes: np.ndarray
    names: list[Any]
    title: Any = None

    @classmethod
    def read(cls, labels: Any, name: str, n_samples: int) -> Self:
        codes, names = read_labels(labels, name)
        if len(codes) != n_samples:
            raise ValueError(f"X has {n_samples} rows, but {name} has {len(codes)}.")
        return cls(codes, names, getattr(labels, "name", None) or None)

    @property
    def are_measurements(self) -> bool:
        return len(self.names) > MOST_ENTRIES and {*map(type, self.names)} <= {int, float}


def key(color: Any, shape: int = 0) -> Line2D:
    """A point for a legend."""
    return Line2D([], [], color=color, marker=MARKERS[shape % len(MARKERS)], linestyle="")


def color_keys(names: list[Any]) -> list[tuple[Line2D, Any]]:
    """Once the colours run out, they repeat with the next shape."""
    return [
        (key(canvas.colors(code), code // len(PALETTE)), name)
        for code, name in enumerate(names[: MOST_ENTRIES + 1])
    ]


def point_style(n_points: int) -> dict[str, Any]:
    return {"s": np.clip(8000 / n_points, 3, 24), "linewidths": 0, "rasterized": n_points > 5000}


def draw_points(ax: Axes, points: np.ndarray, colors: np.ndarray, shapes: np.ndarray) -> None:
    shapes = shapes % len(MARKERS)
    for shape in np.unique(shapes):
        x, y = points[shapes == shape].T
        ax.scatter(
            x, y, c=colors[shapes == shape], marker=MARKERS[shape], **point_style(len(points))
        )


def draw_classes(ax: Axes, points: np.ndarray, classes: Groups | None) -> None:
    """Colour points by their class, or along a scale if the classes are measurements."""
    if classes is not None and classes.are_measurements:
        rows = visible_points(points)
        values = np.array(classes.names, float)[classes.codes[rows]]
        x, y = points[rows].T
        dots = ax.scatter(x, y, c=values, cmap="viridis", **point_style(len(rows)))
        canvas.color_bar(ax, dots, classes.title or "")
        return
    codes = np.zeros(len(points), np.intp) if classes is None else classes.codes
    rows = visible_points(points, codes)
    draw_points(ax, points[rows], canvas.colors(codes[rows]), codes[rows] // len(PALETTE))
    if classes is not None:
        canvas.legend(ax, color_keys(classes.names), classes.title)


def on_plane(values: np.ndarray) -> np.ndarray:
    """Two columns as they are. A single one is set against the row's number."""
    return values if values.shape[1] == 2 else np.column_stack([values, np.arange(len(values))])


def chosen_components(model: Any, components: Any) -> list[int]:
    """One or two positions among a reducer's codes."""
    n_components = len(model.get_feature_names_out())
    if components is None:
        return list(range(min(n_components, 2)))
    if np.shape(components) != (2,):
        raise ValueError(f"components must be a pair, such as (0, 2), not {components!r}.")
    return [check_integer("Each of components", j, 0, n_components - 1) for j in components]


def component_labels(model: Any, chosen: list[int]) -> list[str]:
    """Names for the two axes of `on_plane`."""
    if isinstance(model, PCA):
        shares = model.explained_variance_ratio_
        names = [f"PC{j + 1} ({shares[j]:.1%} of the variance)" for j in chosen]
    elif hasattr(model, "selected_"):
        names = model.get_feature_names_out()[chosen].tolist()
    else:
        names = [f"{'source' if hasattr(model, 'mixing_') else 'code'} {j + 1}" for j in chosen]
    return [*names, "row"][:2]
