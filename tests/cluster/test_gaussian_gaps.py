"""Gaussian mixtures of rows with gaps: the exact marginal likelihood, and exact EM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from bench.baseline import soft as twin
from tests.cluster.test_gaussian import fit, kinds, unit_precisions
from tests.contract import blobs

TOLERANCE = {np.float32: 3e-4, np.float64: 1e-10}
SHAPES = [(130, 1, 2), (67, 2, 1), (150, 5, 3), (200, 9, 9), (140, 19, 17), (3000, 3, 2)]


def with_gaps(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def matrices(model):
    (k, d), spreads = model.means_.shape, np.asarray(model.covariances_, float)
    if model.covariance_type in ("diag", "spherical"):
        return spreads.reshape(k, -1, 1) * np.eye(d)
    return np.broadcast_to(spreads, (k, d, d))


def posteriors_of(model, X):
    densities = twin.marginal_log_densities(X, model.means_.astype(float), matrices(model))
    return twin.bayes(np.log(model.weights_) + densities)


@kinds
def test_the_kernel_agrees_with_its_twin(isa, dtype, rng, kind):
    for n, d, k in SHAPES:
        complete = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
        X = with_gaps(complete, rng.uniform(0, 0.5, (n, 1)) * (np.arange(n) < 100)[:, None], rng)
        X = X[~np.isnan(X).all(axis=1)].astype(dtype)
        exact, weights = X.astype(float), rng.uniform(0.1, 2, len(X))
        options = {"means_init": complete[:k] / 4, "reg_covar": 0.5, "tol": 0}
        options |= {"precisions_init": unit_precisions(kind, k, d), "weights_init": [1 / k] * k}
        before, after = (fit(X, k, kind, weights, max_iter=i, **options) for i in (1, 2))

        posteriors, densities = posteriors_of(before, exact)
        assert_allclose(before.predict_proba(X), posteriors, atol=TOLERANCE[dtype])
        assert_allclose(before.score_samples(X), densities, rtol=TOLERANCE[dtype])
        old = before.means_.astype(float), matrices(before)
        fills = [
            twin.conditional_moments(exact, weights, *each)[0] for each in zip(*old, strict=True)
        ]
        expected = np.einsum("ic,cij->ij", posteriors, fills)
        assert_allclose(before.impute(X), expected, atol=TOLERANCE[dtype])

        priors, means, full = twin.gappy_step(exact, posteriors * weights[:, None], *old)
        variances = np.einsum("cjj->cj", full)
        spreads = {"full": full, "tied": np.tensordot(priors, full, 1), "diag": variances}
        ridge = 0.5 * unit_precisions(kind, k, d)
        theirs = priors, means, spreads.get(kind, variances.mean(axis=1)) + ridge
        for name, expected in zip(("weights_", "means_", "covariances_"), theirs, strict=True):
            assert_allclose(getattr(after, name), expected, atol=TOLERANCE[dtype])


@kinds
def test_scores_are_scipys_marginal_densities(iris, rng, kind):
    model, X = fit(iris, 3, kind), with_gaps(iris[::5], 0.3, rng)
    for row, score in zip(X, model.score_samples(X), strict=True):
        known = np.flatnonzero(~np.isnan(row))
        parts = zip(model.means_[:, known], matrices(model)[:, known][:, :, known], strict=True)
        logs = [
            multivariate_normal(*part).logpdf(row[known]) if len(known) else 0 for part in parts
        ]
        assert score == pytest.approx(logsumexp(logs, b=model.weights_))


def test_gaps_that_depend_on_another_column_do_not_bias_the_means(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 8000)
    X[4000:, 1] += 10
    X = np.column_stack([X, np.repeat([0, 20], 4000) + rng.standard_normal(8000)])
    X[X[:, 0] > 0.3, 1] = np.nan
    assert np.nanmean(X[:4000, 1]) < -0.4
    assert_allclose(np.sort(fit(X, 2).means_[:, 1]), [0, 10], atol=0.06)


@kinds
def test_no_iteration_lowers_the_likelihood(rng, kind):
    model = fit(with_gaps(blobs(200, 5), 0.4, rng), 4, kind, tol=0, max_iter=40, n_init=1)
    assert (np.diff(model.lower_bounds_) > -1e-9).all()


def test_a_row_with_no_values_gets_the_mixture_itself(iris):
    model, row = fit(iris, 3), np.full((1, 4), np.nan)
    assert_allclose(model.predict_proba(row)[0], model.weights_)
    assert_allclose(model.score_samples(row), 0, atol=1e-12)
    assert_allclose(model.impute(row)[0], iris.mean(axis=0))


def test_copies_of_a_column_may_be_missing_together(rng, dtype):
    X = blobs(300, 3)[:, [0, 0, 0, 1, 2]]
    gappy = with_gaps(X, 0.3, rng).astype(dtype)
    filled = fit(gappy, 3).impute(gappy)
    told = ~np.isnan(gappy[:, :3]).all(axis=1)
    assert_allclose(filled[told, :3], X[told, :3], atol=0.02)
    assert np.isfinite(filled).all()
