"""Choosing the number of clusters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import as_generator
from untaught._base.report import Report, table
from untaught._checks.parameters import check_integer
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import as_weights
from untaught._tables.rows import Rows
from untaught._tables.suppliers import is_streamed, open_stream, read_rows
from untaught.cluster.fuzzy import FuzzyCMeans
from untaught.cluster.kmeans.model import KMeans
from untaught.cluster.kmeans.passes import farthest_rows
from untaught.cluster.mixture.base import BaseMixture
from untaught.cluster.mixture.categorical import CategoricalMixture
from untaught.cluster.quantizer import VectorQuantizer
from untaught.cluster.silhouette import silhouette_samples
from untaught.cluster.som import SelfOrganizingMap

SILHOUETTE_ROWS = 10_000  # on more rows, silhouettes are those of one sample of this size
DISTINCT = 2 / 3  # halving one even group gives a silhouette of at most 0.63
FEWEST_STEPS = 5  # a column with fewer is a set of codes rather than rounded measurements
STRUCTURELESS = 0.25  # Kaufman and Rousseeuw's limit for "no substantial structure"


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """Scores by number of clusters. ``scan["silhouette"]`` is one column of the table.

    Attributes
    ----------
    ks : ndarray
        The numbers of clusters, in rising order.
    scores : dict of ndarray
    models : dict
        The fitted model for each k.
    suggested_k : int
    reason : str
        Which part of the rule chose it.
    """

    ks: np.ndarray
    scores: dict[str, np.ndarray]
    models: dict[int, Any]
    suggested_k: int
    reason: str

    def __getitem__(self, name: str) -> np.ndarray:
        return {"k": self.ks, **self.scores}[name]

    def to_frame(self) -> Any:
        """Return the table as a pandas DataFrame, indexed by k."""
        import pandas as pd

        return pd.DataFrame(self.scores, pd.Index(self.ks, name="k"))

    def __repr__(self) -> str:
        rows = zip(self.ks, *self.scores.values(), strict=True)
        verdict = f"Suggested k: {self.suggested_k}, {self.reason}."
        return Report.of(table(["k", *self.scores], rows), verdict)


def scan_clusters(
    model: Any,
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    sample_weight: Any = None,
    verbose: Verbose = None,
) -> Scan:
    """Fit a clusterer for each number of clusters, tabulate its scores, and suggest one.

    For a mixture the suggestion is the k of lowest BIC. Otherwise it is the k of highest mean
    silhouette, unless at a larger k every cluster's own silhouette is above 2/3: then the largest
    such k. If 1 is among `ks` and no mean silhouette is above 0.25, it is 1. A k is passed over if
    it leaves a cluster empty, or splits rounded data into its single values.

    Parameters
    ----------
    model : KMeans, FuzzyCMeans, a mixture, SelfOrganizingMap or VectorQuantizer
        It is copied, with its other parameters. A map gets the squarest grid of k units.
    X : array-like of shape (n_samples, n_features)
    ks : iterable of int, optional
        By default 1 to 10, or to the number of rows.
    sample_weight : array-like of shape (n_samples,), optional
    verbose : bool, optional
        Whether to show progress. By default, long work shows it in a terminal or notebook.

    Returns
    -------
    Scan
        k-means' ``inertia`` never rises with k. The silhouette of a single cluster is given as 0;
        on more than 10,000 rows, silhouettes are those of a random 10,000.

    Examples
    --------
    >>> from untaught import KMeans, scan_clusters
    >>> X = [[0], [1], [2], [20], [21], [22], [50], [51], [52]]
    >>> scan_clusters(KMeans(random_state=0), X, range(1, 6)).suggested_k
    3
    """
    if not isinstance(
        model, KMeans | FuzzyCMeans | BaseMixture | SelfOrganizingMap | VectorQuantizer
    ):
        raise TypeError(f"model must be one of untaught's clusterers, not {model!r}.")
    if not isinstance(getattr(model, "init", ""), str):
        raise ValueError("The model's init is an array, which suits only one number of clusters.")
    if isinstance(model, VectorQuantizer) and model.n_subspaces != 1:
        raise ValueError("With n_subspaces above 1, a quantizer's codes are not clusters.")
    check_row_order(sample_weight, "sample_weight", X, "X")
    rows = None if isinstance(model, CategoricalMixture) else read_rows(X, any_order=True)
    n_samples = rows.n_samples if rows else open_stream(X).n_samples if is_streamed(X) else len(X)
    sizes = _checked_ks(ks, n_samples)
    sample_weight = _as_counts(sample_weight, n_samples, model)
    judge = rows and _Silhouettes(model, rows, sample_weight)

    models: dict[int, Any] = {}
    lines, sound = [], []
    with Progress(verbose, "scan_clusters", len(sizes), "fits") as progress:
        for k in sizes:
            fitted = _resized(model, k).fit(X, sample_weight=sample_weight)
            if models and isinstance(model, KMeans):
                fitted = _no_worse(fitted, models[max(models)], X, sample_weight)
            models[k] = fitted
            lines.append(_own_scores(fitted, X, sample_weight))
            if judge:
                labels = _labels(fitted, X)
                lines[-1] |= judge.scores(labels)
            sound.append(not judge or judge.is_sound(labels, k))
            progress.advance()
    scores = {name: np.array([line[name] for line in lines]) for name in lines[0]}
    return Scan(
        np.array(sizes), scores, models, *_suggestion(np.array(sizes), scores, np.array(sound))
    )


def _checked_ks(ks: Iterable[int] | None, n_samples: int) -> list[int]:
    if ks is None:
        return list(range(1, min(max(n_samples, 1), 10) + 1))
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must list the numbers of clusters, such as range(1, 11), not {ks!r}.")
    sizes = sorted(
        {check_integer(f"With {n_samples} rows, each of ks", k, 1, n_samples) for k in ks}
    )
    if not sizes:
        raise ValueError("ks is empty.")
    return sizes


def _as_counts(sample_weight: Any, n_samples: int, model: Any) -> np.ndarray | None:
    """BIC's penalty grows with the total weight, so for a mixture a row counts at least once."""
    weights = as_weights(sample_weight, n_samples)
    if weights is None or not isinstance(model, BaseMixture):
        return weights
    return weights * max(np.count_nonzero(weights) / weights.sum(), 1)


def _resized(model: Any, k: int) -> Any:
    side = next(side for side in range(math.isqrt(k), 0, -1) if k % side == 0)
    sizes = {"n_clusters": k, "n_components": k, "n_codes": k, "shape": (side, k // side)}
    copy = clone(model)
    return copy.set_params(**{name: sizes[name] for name in sizes.keys() & copy.get_params()})


def _no_worse(fitted: KMeans, smaller: KMeans, X: Any, sample_weight: Any) -> KMeans:
    """If a fit lost to one with fewer clusters, go on from that one, with its worst rows added."""
    if fitted.inertia_ <= smaller.inertia_:
        return fitted
    rows = fitted._directed(read_rows(X, sample_weight))
    count = fitted.n_clusters - smaller.n_clusters
    worst = farthest_rows(rows, smaller.cluster_centers_, count).values
    init = fitted.init
    fitted.set_params(
        init=np.resize(np.vstack([smaller.cluster_centers_, worst]), fitted.cluster_centers_.shape)
    )
    return fitted.fit(X, sample_weight=sample_weight).set_params(init=init)


def _labels(model: Any, X: Any) -> np.ndarray:
    if isinstance(model, VectorQuantizer):
        return np.asarray(model.transform(X))[:, 0]
    return np.asarray(model.predict(X) if isinstance(model, BaseMixture) else model.labels_)


def _own_scores(model: Any, X: Any, weights: Any) -> dict[str, float]:
    if isinstance(model, KMeans):
        return {"inertia": model.inertia_}
    if isinstance(model, FuzzyCMeans):
        return {
            "objective": model.objective_,
            "partition_coefficient": model.partition_coefficient_,
        }
    if isinstance(model, BaseMixture):
        return {"bic": model.bic(X, weights), "aic": model.aic(X, weights)}
    if isinstance(model, VectorQuantizer):
        return {"distortion": model.distortion(X, weights)}
    return {
        "quantization_error": model.quantization_error(X, weights),
        "topographic_error": model.topographic_error(X, weights),
    }


class _Silhouettes:
    """Judges the labels of every k on the same rows."""

    def __init__(self, model: Any, rows: Rows, weights: np.ndarray | None) -> None:
        self.picks = np.arange(rows.n_samples) if weights is None else np.flatnonzero(weights)
        if len(self.picks) > SILHOUETTE_ROWS:
            rng = as_generator(clone(model).random_state)
            self.picks = rng.choice(self.picks, SILHOUETTE_ROWS, replace=False)
        self.values = rows.take(self.picks).values
        self.weights = np.ones(len(self.picks)) if weights is None else weights[self.picks]
        self.metric = getattr(model, "metric", "euclidean")
        self.is_mixture = isinstance(model, BaseMixture)
        rises = np.diff(np.sort(self.values, axis=0), axis=0)
        self.steps = np.min(rises, axis=0, where=rises > 0, initial=np.inf)
        self.steps[np.count_nonzero(rises, axis=0) < FEWEST_STEPS] = 0

    def is_sound(self, labels: np.ndarray, k: int) -> bool:
        """False if a cluster is empty, or is a mere slice of a group in rounded data.

        A slice has at most three values in every column, and is within a step of another cluster.
        For a mixture one column with at most two is enough, since it makes the likelihood soar.
        """
        if np.count_nonzero(np.bincount(labels)) < k:
            return False
        order = np.argsort(labels[self.picks], kind="stable")
        firsts = np.unique(labels[self.picks][order], return_index=True)[1]
        lows = np.minimum.reduceat(self.values[order], firsts)
        highs = np.maximum.reduceat(self.values[order], firsts)
        for low, high in zip(lows, highs, strict=True):
            n_touching = (
                (np.maximum(lows - high, low - highs) <= 1.5 * self.steps).all(axis=1).sum()
            )
            thin = (high - low <= (1.5 if self.is_mixture else 2.5) * self.steps)[self.steps > 0]
            if n_touching > 1 and thin.any() and (self.is_mixture or thin.all()):
                return False
        return True

    def scores(self, labels: np.ndarray) -> dict[str, float]:
        used, codes = np.unique(labels[self.picks], return_inverse=True)
        if len(used) == 1:
            return {"silhouette": 0.0, "weakest_silhouette": 0.0}
        widths = silhouette_samples(
            self.values, codes, metric=self.metric, sample_weight=self.weights, verbose=False
        )
        sums, totals = np.bincount(codes, widths * self.weights), np.bincount(codes, self.weights)
        return {"silhouette": sums.sum() / totals.sum(), "weakest_silhouette": min(sums / totals)}


def _suggestion(
    ks: np.ndarray, scores: dict[str, np.ndarray], sound: np.ndarray
) -> tuple[int, str]:
    if sound[ks > 1].any():
        ks, scores = ks[sound], {name: column[sound] for name, column in scores.items()}
    if "bic" in scores:
        return int(ks[scores["bic"].argmin()]), "which has the lowest BIC"
    best = scores["silhouette"].argmax()
    if ks[0] == 1 and scores["silhouette"][best] <= STRUCTURELESS:
        return 1, f"since no silhouette is above {STRUCTURELESS}"
    finer = ks[scores["weakest_silhouette"] > DISTINCT]
    if len(finer) and finer[-1] > ks[best]:
        return int(finer[-1]), "the largest at which every cluster stands apart"
    return int(ks[best]), "which has the highest silhouette"
