"""The scan over the number of clusters."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from untaught._base.pipelines import split_pipeline
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import as_generator, kernel_seed
from untaught._checks.errors import ParameterError, holding_warnings, warn
from untaught._checks.parameters import check_integer
from untaught._runtime import tuning
from untaught._runtime.tasks import side_by_side
from untaught._tables.alignment import check_row_order
from untaught._tables.arrays import as_weights
from untaught._tables.frames import Table
from untaught._tables.levels import column_kinds
from untaught._tables.suppliers import count_rows, is_streamed
from untaught.cluster.protocol import Clusterer, is_clusterer, with_clusters
from untaught.cluster.scan.choice import Candidate, assess, by_bic, by_valleys, try_fit
from untaught.cluster.scan.measures import Geometry, Sample
from untaught.cluster.scan.result import Scan

COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
MOST_ROUNDS = 6  # of setting outliers aside and fitting again

Result = TypeVar("Result")


def scan_clusters(
    model: Clusterer,
    X: Table,
    ks: Iterable[int] | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    n_resamples: int = 4,
    n_bootstraps: int = 0,
    verbose: Verbose = None,
) -> Scan:
    """Fit a clusterer for each number of clusters, tabulate its scores, and suggest one.

    The suggestion is the largest k at which the rows grow sparser between all neighbouring
    clusters, by more than they do in data without groups. For a mixture it is the k of lowest BIC,
    over all covariance types. A few rows that take clusters for themselves are set aside.

    Parameters
    ----------
    model : clusterer, or Pipeline that ends in one
        One of ours, or any with scikit-learn's conventions. It is copied, with its other
        parameters. A map gets the squarest grid of k units.
    X : table of shape (n_samples, n_features)
        Whatever the model takes.
    ks : iterable of int, optional
        By default 1 to 10, or to the number of rows.
    sample_weight : array-like of shape (n_samples,), optional
    n_resamples : int, default=4
        The fits on random halves of the rows that measure ``stability``. 0 leaves it out.
    n_bootstraps : int, default=0
        For a mixture, the tables that are drawn for ``p_value``, the bootstrap likelihood-ratio
        test of each k against the one before it. 99 is usual; 0 leaves it out.
    verbose : bool, optional
        Whether to show progress. By default, long work shows it in a terminal or notebook.

    Returns
    -------
    Scan

    Examples
    --------
    >>> from untaught import KMeans, scan_clusters
    >>> X = [[0], [1], [2], [20], [21], [22], [50], [51], [52]]
    >>> scan_clusters(KMeans(random_state=0), X, range(1, 6)).suggested_k
    3
    """
    front, model = split_pipeline(whole := model)
    if not is_clusterer(model):
        raise TypeError(
            f"model must be a clusterer, or a Pipeline that ends in one, not {model!r}."
        )
    check_integer("n_resamples", n_resamples, 0)
    if check_integer("n_bootstraps", n_bootstraps, 0) and not hasattr(model, "bic"):
        raise ParameterError("n_bootstraps is for mixtures, which have a likelihood.")
    check_row_order(sample_weight, "sample_weight", X, "X")
    if front is not None:
        front = clone(front)
        X = front.fit_transform(X)

    def complete(fitted: Clusterer) -> Clusterer:
        return fitted if front is None else Pipeline([*front.steps, (whole.steps[-1][0], fitted)])

    with Progress(verbose, "scan_clusters", unit="fits") as progress:
        search = _Search(model, X, ks, sample_weight, progress)
        candidates, best, reason = search.run()
        search.add_stability(candidates, n_resamples)
        search.add_tests(candidates, n_bootstraps)
    for warning in best.warnings:
        warn(str(warning), type(warning))
    lines = [_line(each) for each in candidates]
    return Scan(
        ks=np.array(search.ks),
        scores={name: np.array([line[name] for line in lines]) for name in lines[0]},
        models={each.k: complete(each.model) for each in candidates},
        suggested_k=best.k,
        reason=reason,
        best_model=complete(best.model),
        passed_over={each.k: flaws for each in candidates if (flaws := _flaws(each))},
        outliers=np.flatnonzero(search.outliers),
    )


def _line(candidate: Candidate) -> dict[str, float]:
    others = {f"bic_{kind}": fit.scores["bic"] for kind, fit in candidate.variants.items()}
    own = {name: value for name, value in candidate.scores.items() if name in ("bic", "aic")}
    return own | others | candidate.scores


def _flaws(candidate: Candidate) -> str:
    if not candidate.variants:
        return candidate.flaw
    kinds: dict[str, list[str]] = {}
    for fit in candidate, *candidate.variants.values():
        kinds.setdefault(fit.flaw, []).append(fit.model.covariance_type)
    return "; ".join(f"{flaw} ({', '.join(names)})" for flaw, names in kinds.items() if flaw)


class _Search:
    def __init__(
        self,
        model: Clusterer,
        X: Table,
        ks: Iterable[int] | None,
        sample_weight: ArrayLike | None,
        progress: Progress,
    ) -> None:
        self.model, self.X, self.progress = model, X, progress
        self.n_samples = count_rows(X)
        self.ks = _checked_ks(ks, self.n_samples)
        self.weights = as_weights(sample_weight, self.n_samples)
        if self.weights is not None and hasattr(model, "bic"):
            # BIC's penalty grows with the total weight, so a row counts at least once on average.
            self.weights = self.weights * max((self.weights > 0).sum() / self.weights.sum(), 1)
        self.outliers = np.zeros(self.n_samples, bool)
        self.seed = kernel_seed(as_generator(getattr(clone(model), "random_state", None)))

    def run(self) -> tuple[list[Candidate], Candidate, str]:
        for rounds_left in reversed(range(MOST_ROUNDS)):
            self.sample = Sample(self.X, self.weights, self.n_samples, self.seed)
            candidates = self._fit_all()
            self._measure(candidates)
            best, reason, witness = (by_bic if "bic" in candidates[0].scores else by_valleys)(
                candidates
            )
            weights = ~witness.strays * (1.0 if self.weights is None else self.weights)
            can_refit = (
                has_fit_parameter(self.model, "sample_weight") and (weights > 0).sum() > self.ks[-1]
            )
            if not (rounds_left and witness.has_few_strays and can_refit):
                break
            self.weights, self.outliers = weights, self.outliers | witness.strays
        return candidates, best, reason

    def _each(self, calls: Sequence[Callable[[], Result]], are_small: bool = True) -> list[Result]:
        results = []
        for result in side_by_side(calls, len(calls) if are_small else 1):
            results.append(result)
            self.progress.advance()
        return results

    def _fit_all(self) -> list[Candidate]:
        are_small = self.n_samples <= tuning.SIDE_BY_SIDE_ROWS and not is_streamed(self.X)
        candidates = self._each([partial(self._fit, k) for k in self.ks], are_small)
        for i, k in enumerate(self.ks[1:] if hasattr(self.model, "grown") else (), 1):
            smaller = candidates[i - 1].model
            if candidates[i].model.inertia_ > smaller.inertia_:
                with holding_warnings() as warnings:
                    model = smaller.grown(k, self.X, self.weights)
                candidates[i] = assess(model, k, self.X, self.weights, warnings)
        return candidates

    def _fit(self, k: int) -> Candidate:
        candidate = try_fit(with_clusters(self.model, k), k, self.X, self.weights)
        if np.size(getattr(candidate.model, "covariances_", ())):
            for kind in COVARIANCE_TYPES:
                if kind != self.model.covariance_type:
                    other = with_clusters(self.model, k).set_params(covariance_type=kind)
                    candidate.variants[kind] = try_fit(other, k, self.X, self.weights)
        return candidate

    def _measure(self, candidates: list[Candidate]) -> None:
        """Silhouettes, where distances mean something, and valleys, where they decide."""
        is_mixture, metric = (
            "bic" in candidates[0].scores,
            getattr(self.model, "metric", "euclidean"),
        )
        has_categories = len(getattr(candidates[0].model, "categories_", ())) > 0
        if is_mixture and (has_categories or set(column_kinds(self.sample.table)) != {"number"}):
            return
        geometry = None if is_mixture else Geometry(self.sample, metric, candidates[-1].labels)

        def measure(each: Candidate) -> None:
            each.scores |= self.sample.silhouettes(each.labels, metric)
            if geometry:
                each.scores["valley"] = geometry.valley(each.labels, each.strays)

        self._each([partial(measure, each) for each in candidates])

    def add_stability(self, candidates: list[Candidate], n_resamples: int) -> None:
        def measure(each: Candidate) -> None:
            each.scores["stability"] = self.sample.stability(
                self.model, each.k, each.labels, n_resamples
            )

        with holding_warnings():
            self._each([partial(measure, each) for each in candidates if n_resamples])

    def add_tests(self, candidates: list[Candidate], n_bootstraps: int) -> None:
        """How often tables drawn from the smaller mixture gain as much from the larger one."""
        if not n_bootstraps:
            return
        size = self.n_samples if self.weights is None else round(self.weights.sum())

        def gain(smaller: Candidate, larger: Candidate, draw: int) -> float:
            table = smaller.model.sample(size, random_state=self.seed + draw)[0]
            few, many = (clone(each.model).fit(table).log_likelihood_ for each in (smaller, larger))
            return many - few

        candidates[0].scores["p_value"] = np.nan
        for smaller, larger in pairwise(candidates):
            with holding_warnings():
                gains = self._each([partial(gain, smaller, larger, i) for i in range(n_bootstraps)])
            found = larger.model.log_likelihood_ - smaller.model.log_likelihood_
            larger.scores["p_value"] = (1 + np.sum(np.array(gains) >= found)) / (1 + n_bootstraps)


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
