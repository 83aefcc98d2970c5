"""What sets each class or cluster apart."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from untaught._base.pipelines import split_pipeline
from untaught.cluster.protocol import Clusterer
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import MARKERS, MOST_TICKS

MOST_PROFILES = 64
LEAST_SHARE = 0.1  # of a common axis, that the centres must span in a typical column


def profiles(
    model: Clusterer, *, names: Iterable[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw what sets each class or cluster apart.

    A `CategoricalMixture` shows each level's probability in each class, leaving out the first level
    of a column that has only two. Other models show their centres: on one axis, or if the columns'
    units are too unlike for that, from each column's lowest to its highest. Of more than 30 levels
    or columns, those that differ most are shown. A `Mixture` shows both its means and its levels.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, with at most 64 clusters
    names : list of str, optional
        The columns' names, if the model was fitted without them.
    ax : Axes, optional

    Examples
    --------
    >>> from untaught import CategoricalMixture, plot
    >>> patients = [["yes", "dry", False], ["no", "wet", True]] * 9
    >>> model = CategoricalMixture(2, random_state=0).fit(patients)
    >>> ax = plot.profiles(model, names=["fever", "cough", "rash"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['fever = yes', 'cough = wet', 'rash = True']
    """
    front, model = split_pipeline(model)
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if names is None and front is not None and hasattr(front, "get_feature_names_out"):
        names = front.get_feature_names_out()
    categorical = not hasattr(model, "cluster_centers_")
    if categorical and not hasattr(model, "probabilities_"):
        raise TypeError(f"This picture needs a clusterer with centres, not {type(model).__name__}.")
    items = canvas.column_labels(model, names)
    table, items, n_means = (
        _mixture_table(model, items) if categorical else (model.cluster_centers_, items, 0)
    )
    if len(table) > MOST_PROFILES:
        raise ValueError(f"At most {MOST_PROFILES} profiles can be drawn, not {len(table)}.")
    ranges = np.ptp(table, axis=0)
    ranges[:n_means] = 0.5  # they have no common unit, so they come after the clearest levels
    chosen = np.sort(np.argsort(-ranges, kind="stable")[:MOST_TICKS])
    table, heights = table[:, chosen], np.arange(len(chosen))

    ax = canvas.axes(ax)
    ax.set_xlabel("probability in the class" if categorical else "centre")
    if n_means := int(np.count_nonzero(chosen < n_means)):
        table[:, :n_means] = _on_own_scales(ax, table[:, :n_means])
        ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        ax.set_xlabel("a level's probability, or a mean on its column's own scale")
    elif categorical:
        ax.set_xlim(-0.03, 1.03)
    elif _are_unlike(table):
        table = _on_own_scales(ax, table)
    ax.hlines(heights, table.min(axis=0), table.max(axis=0), color="#CCCCCC", zorder=1)
    shares, entries = getattr(model, "weights_", None), []
    for c, profile in enumerate(table):
        offset = 0.3 * ((c + 0.5) / len(table) - 0.5)  # so that equal values all show
        marker = MARKERS[c % len(MARKERS)]
        (line,) = ax.plot(profile, heights + offset, marker, color=canvas.colors(c))
        entries.append((line, c if shares is None else f"{c} ({shares[c]:.0%})"))
    canvas.name_ticks(ax.yaxis, [items[j] for j in chosen])
    ax.set_ylim(len(chosen) - 0.5, -0.5)
    canvas.legend(ax, entries, "class" if categorical else "cluster", loc="beside")
    return ax


def _are_unlike(centers: np.ndarray) -> bool:
    """Whether the columns lie so far apart that on one axis most would shrink to a dot."""
    ranges, middles = np.ptp(centers, axis=0), np.median(centers, axis=0)
    return bool(0 < np.median(ranges) < LEAST_SHARE * np.ptp(middles))


def _on_own_scales(ax: Axes, centers: np.ndarray) -> np.ndarray:
    """Stretch each column's centres from 0 to 1, and write their values at both ends."""
    low, high, ranges = centers.min(axis=0), centers.max(axis=0), np.ptp(centers, axis=0)
    texts = list(map(_told_apart, low, high))
    for height, (left, right) in enumerate(texts):
        ax.text(-0.05, height, left, ha="right", va="center", size="small")
        ax.text(1.05, height, right, ha="left", va="center", size="small")
    margin = 0.06 * (1 + max(len(text) for pair in texts for text in pair))
    ax.set(xlim=(-margin, 1 + margin), xticks=[0, 1], xticklabels=["lowest", "highest"])
    ax.set_xlabel("centre, on each column's own scale")
    return np.divide(centers - low, ranges, out=np.full(centers.shape, 0.5), where=ranges > 0)


def _told_apart(*numbers: float) -> list[str]:
    """In three digits, or as many as it takes for them to differ."""
    digits = next((n for n in range(3, 16) if len({f"{x:.{n}g}" for x in numbers}) > 1), 3)
    return [f"{float(f'{x:.{digits}g}'):,.15g}" for x in numbers]


def _mixture_table(model: Clusterer, columns: list[str]) -> tuple[np.ndarray, list[str], int]:
    """Any means and then the levels' probabilities, their names, and the number of means."""
    items = [columns[j] for j in getattr(model, "numeric_columns_", ())]
    chances, n_means = [model.means_] if items else [], len(items)
    columns = [columns[j] for j in getattr(model, "categorical_columns_", range(len(columns)))]
    for column, levels, table in zip(columns, model.categories_, model.probabilities_, strict=True):
        first = int(len(levels) == 2)
        chances.append(table[:, first:])
        items += [f"{column} = {level}" for level in levels[first:]]
    return np.hstack(chances), items, n_means
