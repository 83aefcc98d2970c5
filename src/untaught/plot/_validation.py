"""Pictures that judge a clustering: scores by k, silhouettes, and clusters against classes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from untaught._checks.parameters import check_choice
from untaught._tables.frames import Table
from untaught._tables.suppliers import count_rows, rows_at
from untaught.cluster.comparison import Comparison
from untaught.cluster.scan.result import Scan
from untaught.cluster.silhouette import silhouette_samples
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREEN, GREY, MARKERS, ORANGE, PURPLE, SKY
from untaught.plot._points import Groups
from untaught.plot._thinning import SAMPLE_POINTS, by_group

LEAST_ROWS = 100  # of a small cluster in a sample, while all of them together stay affordable
MOST_BLADES = 1000
GAP = 0.1  # of the height, shared among the gaps between clusters
NUMBERED_SIDE = 15  # a larger table has no room for its counts


def scan(result: Scan, score: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw scores against the number of clusters, and mark the suggested one.

    Parameters
    ----------
    result : what `scan_clusters` returned
    score : str, optional
        One column of its table. By default a mixture shows its BIC and AIC, and the BIC of other
        covariance types; other models show their own score, with the silhouette on a second axis.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import KMeans, plot, scan_clusters
    >>> plot.scan(scan_clusters(KMeans(random_state=0), load_iris().data)).get_ylabel()
    'inertia'
    """
    if not isinstance(result, Scan):
        raise TypeError(f"This picture needs what scan_clusters returns, not {result!r:.60}.")
    first = next(iter(result.scores)) if score is None else score
    first = check_choice("score", first, result.scores)
    ax = top = canvas.axes(ax)

    def curve(on: Axes, name: str, color: str, marker: str) -> tuple[Any, str]:
        defined = result.ks > (name in ("silhouette", "weakest_silhouette", "valley"))
        (line,) = on.plot(
            result.ks[defined], result[name][defined], color=color, marker=marker, markersize=5
        )
        return line, _score_label(name)

    entries = [curve(ax, first, BLUE, "o")]
    canvas.label_axes(ax, "number of clusters, k", _score_label(first))
    if score is None and first == "bic":
        others = [name for name in result.scores if name == "aic" or name.startswith("bic_")]
        styles = zip(others, (ORANGE, GREEN, PURPLE, SKY), MARKERS[2:], strict=False)
        entries += [curve(ax, *style) for style in styles]
        ax.set_ylabel("information criterion")
    elif score is None and first != "silhouette":
        top = ax.twinx()
        entries.append(curve(top, "silhouette", ORANGE, "s"))
        top.set_ylabel("silhouette")
    mark = top.axvline(result.suggested_k, color=GREY, linestyle="--", zorder=1)
    canvas.count_along(ax.xaxis)
    canvas.legend(top, [*entries, (mark, f"suggested k = {result.suggested_k}")])
    return ax


def _score_label(name: str) -> str:
    words = name.split("_")
    return " ".join(word.upper() if word in ("aic", "bic") else word for word in words)


def silhouettes(
    X: Table, labels: ArrayLike, *, metric: str = "euclidean", ax: Axes | None = None
) -> Axes:
    """Draw each row's silhouette, sorted within its cluster, and mark their mean.

    On more than 20,000 rows they are estimated from a sample of every cluster.

    Parameters
    ----------
    X, labels, metric
        As for `silhouette_samples`, with at most 1,000 clusters.
    ax : Axes, optional

    Examples
    --------
    >>> from untaught import plot
    >>> ax = plot.silhouettes([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    >>> ax.get_legend().get_texts()[0].get_text()
    'mean 0.80'
    """
    groups = Groups.read(labels, "labels", count_rows(X))
    if (n_clusters := len(groups.names)) > MOST_BLADES:
        raise ValueError(f"At most {MOST_BLADES:,} clusters can be drawn, not {n_clusters:,}.")
    codes, weights = groups.codes, None
    if len(codes) > 2 * SAMPLE_POINTS:
        rows, weights = by_group(codes, min(LEAST_ROWS, 2 * SAMPLE_POINTS // n_clusters))
        X, codes = rows_at(X, rows), codes[rows]
    widths = np.nan_to_num(silhouette_samples(X, codes, metric=metric, sample_weight=weights))

    ax = canvas.axes(ax)
    heights = np.bincount(groups.codes) / len(groups.codes)
    ends = np.cumsum(heights + GAP / n_clusters)
    for code, (end, height) in enumerate(zip(ends, heights, strict=True)):
        blade = np.sort(widths[codes == code])[::-1]
        edges = np.linspace(end - height, end, len(blade) + 1)
        color = canvas.colors(code)
        ax.fill_betweenx(edges, np.append(blade, blade[-1]), step="post", color=color, lw=0.3)
    mean = np.average(widths, weights=weights)
    line = ax.axvline(mean, color=canvas.ink(ax), linestyle="--")
    canvas.name_ticks(ax.yaxis, groups.names, ends - heights / 2)
    ax.set(xlim=(min(float(widths.min()), 0) - 0.02, 1), ylim=(ends[-1] + GAP / n_clusters, 0))
    canvas.label_axes(ax, "silhouette", groups.title or "cluster")
    name = f"mean {mean:.2f}{'' if weights is None else ', from a sample'}"
    canvas.legend(ax, [(line, name)], loc="lower right")  # where the last blade has tapered
    return ax


def contingency(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw the rows in each class and cluster. Matched pairs lie along the diagonal.

    Parameters
    ----------
    comparison : what `compare_with_classes` returned
    ax : Axes, optional

    Examples
    --------
    >>> from untaught import compare_with_classes, plot
    >>> ax = plot.contingency(compare_with_classes([1, 1, 0], ["cat", "cat", "dog"]))
    >>> [text.get_text() for text in ax.texts]
    ['2', '0', '0', '1']
    """
    if not isinstance(comparison, Comparison):
        raise TypeError(
            f"This picture needs what compare_with_classes returns, not {comparison!r:.60}."
        )
    ax, table = canvas.axes(ax), comparison.table
    image = ax.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    if max(table.shape) > NUMBERED_SIDE:
        canvas.color_bar(ax, image, "rows")
    else:
        size = np.clip(500 / (table.shape[1] * len(f"{table.max():,}")), 5, 10)
        for (row, column), count in np.ndenumerate(table):
            color = "white" if count > 0.6 * table.max() else "black" if count else GREY
            ax.text(column, row, f"{count:,}", ha="center", va="center", color=color, size=size)
    canvas.name_ticks(ax.xaxis, comparison.clusters.tolist())
    canvas.name_ticks(ax.yaxis, comparison.classes.tolist())
    canvas.label_axes(ax, "cluster", "class")
    ax.set_title(
        f"accuracy {comparison.accuracy:.3f}, adjusted Rand {comparison.adjusted_rand_index:.3f}",
        size="medium",
    )
    return ax
