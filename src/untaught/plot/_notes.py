"""Names beside points, clear of each other and within the axes. Lengths here are in points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patheffects import withStroke

from untaught.plot._canvas import GREY, LITERAL, shown

LETTER, LINE = 0.6, 1.3  # a letter's usual width and a line's height, in units of the font's size
WIDEST_NAME = 0.25  # of the axes, that is cleared for a name on either side
# Where a name may go, best first: to the right (1) or the left, and so many lines up.
SPOTS = np.array(
    sorted(
        ((side, lines) for side in (1, -1) for lines in range(8, -9, -1)),
        key=lambda spot: abs(spot[1]) + 1.5 * (spot[0] < 0),
    )
)


def name_tips(ax: Axes, tips: np.ndarray, names: list[str]) -> None:
    """Name arrows from the origin on their outer sides, and widen the view to make room."""
    sides, size = np.copysign(1, tips[:, 0]), FontProperties(size="small").get_size_in_points()
    widths = LETTER * size * np.array([len(shown(name)) + 1 for name in names]) * ax.figure.dpi / 72
    reaches = np.outer(sides * np.minimum(widths, WIDEST_NAME * ax.bbox.width), [1, 0])
    for _ in range(3):  # a wider view makes each name span more of the data
        ax.autoscale_view()
        ax.apply_aspect()
        ax.update_datalim(ax.transData.inverted().transform(ax.transData.transform(tips) + reaches))
    name_points(ax, tips, names, 5, sides, size="small")


def name_points(
    ax: Axes, places: np.ndarray, names: Sequence[Any], gap: float, sides: Any = None, **font: Any
) -> None:
    """Write each name `gap` beside its place: on its side (1 is the right, -1 the left), or either.

    A name that has to move up or down gets a thin line to its place.
    """
    ax.autoscale_view()
    ax.apply_aspect()
    size, per_pixel = FontProperties(**font).get_size_in_points(), 72 / ax.figure.dpi
    anchors, frame = ax.transData.transform(places) * per_pixel, ax.bbox.get_points() * per_pixel
    taken = [(anchor, np.full(2, gap / 2)) for anchor in anchors]  # middles and half sizes
    halo = [withStroke(linewidth=2.5, foreground=ax.get_facecolor())]
    for j, text in enumerate(map(shown, names)):
        spots = SPOTS if sides is None else SPOTS[SPOTS[:, 0] == sides[j]]
        half = np.array([LETTER * len(text), 1]) * size / 2
        middles = anchors[j] + spots * [gap + half[0], LINE * size]
        faults = ((middles - half < frame[0]) | (middles + half > frame[1])).sum(axis=1)
        for middle, other in taken:
            faults += (np.abs(middles - middle) < half + other).all(axis=1)
        side, lines = spots[best := faults.argmin()]
        taken.append((middles[best], half * [1, LINE]))
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "relpos": (side < 0, 0.5)}
        ax.annotate(
            text,
            places[j],
            (side * gap, lines * LINE * size),
            textcoords="offset points",
            arrowprops=leader | {"shrinkA": 0, "patchA": None} if lines else None,
            ha="left" if side > 0 else "right",
            va="center",
            path_effects=halo,
            in_layout=sides is not None,
            zorder=4,
            **font,
            **LITERAL,
        )
