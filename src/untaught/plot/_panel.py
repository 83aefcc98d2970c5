"""Pictures of some series of a panel."""

from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from matplotlib.axes import Axes

from untaught._tables.frames import Table
from untaught.plot import _canvas as canvas
from untaught.plot._forecasts import forecast
from untaught.plot._time import WIDE, split_place
from untaught.series.forecast import Level
from untaught.series.panel.model import PanelForecaster

USUAL_SERIES, MOST_SERIES = 4, 12
ROW_HEIGHT = 1.8  # inches


def panel(
    model: PanelForecaster,
    names: Sequence[Any] | None = None,
    steps: int = 12,
    X: Table = None,
    *,
    level: Level = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw some series of a panel with their forecasts, one above another.

    Parameters
    ----------
    model : PanelForecaster
        Fitted.
    names : list, optional
        Up to 12 of its `names_`: by default, the first four that have a model.
    steps, X, level
        As for its `forecast`.
    ax : Axes, optional
        Its place is divided among the series, and it becomes the first one's.

    Examples
    --------
    >>> from untaught import PanelForecaster, plot
    >>> model = PanelForecaster().fit({"north": range(30), "south": range(0, 60, 2)})
    >>> plot.panel(model, ["south"], steps=6).get_title()
    'south'
    """
    canvas.check_model(model, PanelForecaster, "a PanelForecaster")
    if names is None:
        names = list(islice(model.models_, USUAL_SERIES))
    names = list(names) if isinstance(names, list) or not isinstance(names, Hashable) else [names]
    if not 1 <= len(names) <= MOST_SERIES:
        raise ValueError(f"names must list 1 to {MOST_SERIES} series, not {len(names)}.")
    forecasts = {k: one for k, one in model.forecast_each(names, steps, X, level).items() if one}
    if empty := [name for name in names if name not in forecasts]:
        raise ValueError(f"Series {empty[0]!r} has no values to draw.")
    ax = canvas.axes(ax, (WIDE[0], ROW_HEIGHT * (len(names) + 1)))
    below = split_place(ax, [1] * len(names), 1) if len(names) > 1 else []
    for name, place in zip(names, [ax, *below], strict=True):
        forecast(forecasts[name], model.history(name), ax=place)
        place.set_title(
            canvas.shown(", ".join(map(str, name)) if isinstance(name, tuple) else name),
            **canvas.LITERAL,
        )
        if place is not ax and (legend := place.get_legend()):
            legend.remove()
    return ax
