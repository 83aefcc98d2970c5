"""What every picture shares: its axes, its colours, and text that is shown as it was written."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from untaught._base.estimator import labels_of_columns
from untaught._base.report import cell_text

# Colours chosen for colour-blind readers: Okabe and Ito's eight, then two of Paul Tol's.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, RED, YELLOW, INK = "#56B4E9", "#D55E00", "#F0E442", "#333333"
PALETTE = to_rgba_array([BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW, INK, "#882255", "#999933"])
GREY = "#888888"
MARKERS = "o^sDvPX<>p"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_TEXT = 40  # characters: a longer name would squeeze the picture out of its figure
MOST_TICKS = 30
MOST_ENTRIES, ENTRIES_PER_COLUMN, FEW_ENTRIES = 20, 12, 5  # of a legend


def axes(
    ax: Axes | None, size: tuple[float, float] | None = None, layout: str = "constrained"
) -> Axes:
    """The caller's axes, or new ones. Call it last, so that an error leaves no empty figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout=layout)[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def check_model(model: Any, kind: Any, description: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"This picture needs {description}, not {type(model).__name__}.")
    check_is_fitted(model)


def column_labels(model: Any, names: Iterable[Any] | None) -> list[str]:
    """The given names, or else those that the model was fitted with."""
    return labels_of_columns(model) if names is None else checked_names(names, model.n_features_in_)


def checked_names(names: Iterable[Any], n_features: int) -> list[str]:
    labels = [names] if isinstance(names, str) else list(map(str, names))
    if len(labels) != n_features:
        raise ValueError(f"names has {len(labels)} entries, but there are {n_features} columns.")
    return labels


def colors(codes: Any) -> np.ndarray:
    return PALETTE[np.asarray(codes) % len(PALETTE)]


def ink(ax: Axes) -> Any:
    """The colour of the axes' text, which shows on the background of any style."""
    return ax.xaxis.label.get_color()


def shown(value: Any) -> str:
    """A name on one line. A long one loses its middle, since names often differ at their ends."""
    text, half = cell_text(value), LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]}…{text[1 - half :]}"


def label_axes(ax: Axes, x: Any, y: Any) -> None:
    ax.set_xlabel(shown(x), **LITERAL)
    ax.set_ylabel(shown(y), **LITERAL)


def count_along(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def name_ticks(axis: Any, names: Sequence[Any], positions: Any = None) -> None:
    """Name the positions 0, 1, ..., or as many of them as can be read."""
    step = -(-len(names) // MOST_TICKS)
    positions = np.arange(len(names)) if positions is None else positions
    texts = [shown(name) for name in names[::step]]
    crowded = axis.axis_name == "x" and len(texts) * (1 + max(map(len, texts))) > 60
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    size = "small" if len(texts) > MOST_TICKS / 2 else None
    axis.set_ticks(positions[::step], texts, size=size, **slant, **LITERAL)


def makes_room(ax: Axes) -> bool:
    """Whether the figure moves its axes to fit what lies around them."""
    return ax.figure.figure.get_layout_engine() is not None


def legend(
    ax: Axes, entries: Sequence[tuple[Any, Any]], title: Any = None, loc: Any = "best"
) -> None:
    """A legend of (artist, name) pairs, unless there are too many to read.

    If it is long or `loc` is "beside", it goes beside the axes where there is room.
    """
    if not 0 < len(entries) <= MOST_ENTRIES:
        return
    beside = (loc == "beside" or len(entries) > FEW_ENTRIES) and makes_room(ax)
    # Names are set afterwards, since matplotlib hides those that start with an underscore.
    box = ax.legend(
        [artist for artist, _ in entries],
        [""] * len(entries),
        loc="upper left" if beside else loc.replace("beside", "best"),
        bbox_to_anchor=(1, 1) if beside else None,
        ncols=-(-len(entries) // ENTRIES_PER_COLUMN),
        fontsize="small",
        title=None if title is None else shown(title),
        title_fontsize="small",
    )
    box.get_title().set(**LITERAL)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=shown(name), **LITERAL)


def color_bar(ax: Axes, artist: Any, label: Any, location: str = "right") -> None:
    ax.figure.colorbar(artist, ax=ax, location=location).set_label(shown(label), **LITERAL)
