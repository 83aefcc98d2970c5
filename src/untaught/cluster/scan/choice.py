"""The fits that a scan makes, and the rules that choose among them."""

from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from untaught._checks.errors import holding_warnings
from untaught._tables.frames import Table
from untaught.cluster.protocol import Clusterer, fitted, own_scores, training_labels
from untaught.cluster.scan.valleys import EVIDENCE

# A cluster holds outliers, and is no group, if it has at most this share of the rows, and also at
# most five rows, or one in 2,000 if that is more.
STRAY_SHARE, STRAY_ROWS, STRAY_RATE = 1 / 30, 5, 1 / 2000
MOST_STRAYS = 0.05  # of the rows: more are not outliers


@dataclass
class Candidate:
    """One fit, with its scores and the reason, if there is one, why it cannot be suggested."""

    k: int
    model: Clusterer
    labels: np.ndarray
    scores: dict[str, float]
    warnings: list[Warning]
    flaw: str
    strays: np.ndarray  # a mask of the rows that are in tiny clusters
    n_groups: int  # the other clusters
    fair_bic: float  # of a mixture: with no credit for tied values, and infinite if it is unsound
    variants: dict[str, "Candidate"] = field(default_factory=dict)  # by covariance type

    @property
    def has_few_strays(self) -> bool:
        return 0 < self.strays.mean() <= MOST_STRAYS


def try_fit(model: Clusterer, k: int, X: Table, weights: np.ndarray | None) -> Candidate:
    with holding_warnings() as warnings:
        return assess(fitted(model, X, weights), k, X, weights, warnings)


def assess(
    model: Clusterer, k: int, X: Table, weights: np.ndarray | None, warnings: list[Warning]
) -> Candidate:
    labels = np.unique(training_labels(model, X), return_inverse=True)[1].astype(np.int32)
    present = np.ones(len(labels), bool) if weights is None else weights > 0
    sizes, n_samples = np.bincount(labels, present), present.sum()
    # A row of weight w is w rows, unless the weights are only shares.
    if weights is not None and weights.sum() > n_samples:
        sizes, n_samples = np.bincount(labels, weights), weights.sum()
    is_group = sizes > min(STRAY_SHARE * n_samples, max(STRAY_ROWS, STRAY_RATE * n_samples))
    flaw = model.flaw() if hasattr(model, "flaw") else ""
    is_full = np.count_nonzero(sizes) == k
    flaw = flaw or ("" if is_full else "a cluster is empty")
    fair_bic = model.fair_bic(X, weights) if is_full and hasattr(model, "fair_bic") else np.inf
    strays, scores = ~is_group[labels] & present, own_scores(model, X, weights)
    return Candidate(
        k, model, labels, scores, warnings, flaw, strays, int(is_group.sum()), fair_bic
    )


def by_valleys(candidates: list[Candidate]) -> tuple[Candidate, str, Candidate]:
    """The fit with the most separate groups, the reason, and the fit that may show outliers."""
    for each in candidates:
        if each.strays.mean() > MOST_STRAYS:
            each.flaw = each.flaw or "many rows are in tiny clusters"
        if each.n_groups > 1 and each.scores["valley"] < EVIDENCE:
            each.flaw = each.flaw or "two of the clusters have no valley between them"
    sound = [each for each in candidates if not each.flaw]
    best = max(sound, key=lambda each: each.n_groups, default=None)  # the first, in a tie
    # Outliers use up the clusters that groups need. The largest sound k shows the most of them.
    witness = sound[-1] if best and (best.strays.any() or sound[-1] is candidates[-1]) else best
    clearest = max(candidates, key=lambda each: (each.k > 1, each.scores["silhouette"]))
    if best and best.n_groups > 1:
        reason = "the most clusters that all have valleys between them"
        if best.n_groups < best.k:
            reason += f", though only {best.n_groups} of them hold more than a few rows"
    elif best and best.k == 1:
        reason = "since no larger k gave clusters with valleys between them"
        if clearest.k > 1:
            reason += f". If you need segments anyway, {clearest.k} has the highest silhouette"
    else:
        best = clearest
        reason = "which has the highest silhouette, though no k gave separate groups"
    return best, reason, witness or best


def by_bic(candidates: list[Candidate]) -> tuple[Candidate, str, Candidate]:
    """The sound fit of lowest BIC, the reason, and the fit that may show outliers."""
    fits = [fit for each in candidates for fit in (each, *each.variants.values())]
    fits.sort(key=lambda fit: fit.scores["bic"])
    best = min(fits, key=lambda fit: fit.fair_bic)
    if best.fair_bic == np.inf:
        best = next((fit for fit in fits if not fit.flaw), fits[0])
    for fit in takewhile(lambda fit: fit is not best, fits):
        fit.flaw = fit.flaw or "it owes its BIC to tied values"
    reason = "which has the lowest BIC"
    if best is not fits[0]:
        reason += " of the fits that were not passed over"
    if any(each.variants for each in candidates):
        reason += f", with covariance_type={best.model.covariance_type!r}"
    if best.flaw and best.fair_bic < np.inf:
        reason, best.flaw = f"{reason}; a column is constant within some of its components", ""
    elif best.flaw:
        reason += ", though every fit was passed over"
    return best, reason, fits[0] if fits[0].has_few_strays else best
