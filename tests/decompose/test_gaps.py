"""Probabilistic PCA of tables with gaps, against its twin and SciPy's densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer, load_digits

from bench.baseline import decompose as twin
from untaught import PCA, Autoencoder, VariationalAutoencoder
from untaught._tables.units import Units
from untaught.decompose import _gaps, normal


def factors(rng, n_samples, n_features, rank, noise=0.3):
    X = rng.standard_normal((n_samples, rank)) @ rng.standard_normal((rank, n_features))
    return X + noise * rng.standard_normal(X.shape) + np.arange(n_features)


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def error(filled, X, holes):
    return np.sqrt(np.square(filled - X)[np.isnan(holes)].mean())


@pytest.fixture(params=["codes", "cells"])
def hidden(request, monkeypatch):
    """Forces the route, wherever both are possible."""
    for module in _gaps, normal:
        monkeypatch.setattr(module, "factor_work", lambda *_: 1e12 * (request.param == "cells"))
    monkeypatch.setattr(_gaps, "AFFORDABLE_WORK", 0)
    return request.param


@pytest.mark.usefixtures("isa", "hidden")
def test_conditioning_equals_the_twin_and_the_marginal_density(rng, dtype):
    for size in range(2, 36):
        count, units = (
            size * 5 % (size - 1) + 1,
            Units(size, rng.random(size), 1 + rng.random(size)),
        )
        vectors = np.linalg.qr(rng.standard_normal((size, count)))[0].T
        model = normal.Normal(units, vectors, np.linspace(9, 1, count), 0.5)
        covariance = model.matrix(1) * np.outer(units.scale, units.scale)
        X = with_gaps(rng, rng.standard_normal((9, size)), np.linspace(0, 1, 9)[:, None])
        filled, logs = model.condition(X := X.astype(dtype))
        expected = twin.conditional(X.astype(np.float64), units.center, covariance)[0]
        assert_allclose(filled, expected, atol=1e-7)
        marginals = (2 * np.pi * covariance[known][:, known] for known in ~np.isnan(X))
        assert_allclose(logs, [np.linalg.slogdet(each)[1] for each in marginals], atol=1e-7)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("size", "count", "share"), [(5, 2, 0.2), (9, 7, 0.1), (7, 1, 0.6)])
def test_the_fit_equals_the_twins(rng, hidden, size, count, share):
    X = with_gaps(rng, factors(rng, 3000, size, count), share)
    X = X[~np.isnan(X).all(axis=1)]
    count = count if hidden == "codes" else size
    pca, (mean, covariance) = PCA(count).fit(X), twin.pca_with_gaps(X, count, 40)
    assert_allclose(pca.mean_, mean, atol=1e-3)
    assert_allclose(pca.get_covariance(), covariance, atol=2e-3 * covariance.max())


@pytest.mark.usefixtures("hidden")
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"center": False}])
def test_new_rows_get_the_density_and_the_code_of_their_known_cells(rng, options):
    X = with_gaps(rng, factors(rng, 200, 6, 2), 0.3)
    X[0] = np.nan
    pca = PCA(2, **options).fit(X)
    mean, covariance, scores = pca.mean_, pca.get_covariance(), pca.score_samples(X)
    for row, score in zip(X[1:20], scores[1:], strict=False):
        known = ~np.isnan(row)
        density = multivariate_normal(mean[known], covariance[known][:, known])
        assert score == pytest.approx(density.logpdf(row[known]))
    assert_allclose(pca.impute(X), twin.conditional(X, mean, covariance)[0], atol=1e-7)
    assert_allclose(pca.transform(X), pca.transform(pca.impute(X)))
    assert scores[0] == 0 and pca.n_samples_ == 199 and not pca.transform(X)[0].any()


@pytest.mark.usefixtures("hidden")
@pytest.mark.parametrize(
    ("wanted", "scale"), [(2, False), (0.9, True), (None, False), ("mle", True)]
)
def test_the_true_mean_is_found_when_gaps_depend_on_other_columns(rng, wanted, scale):
    X = factors(rng, 5000, 8, 2, noise=0.1)
    holes = X.copy()
    holes[X[:, 0] > 0, 4:] = np.nan
    bias = np.abs(np.nanmean(holes, axis=0) - X.mean(axis=0)).max()
    assert bias > 0.5
    assert_allclose(PCA(wanted, scale=scale).fit(holes).mean_, X.mean(axis=0), atol=0.03)


@pytest.mark.parametrize("count", [5, 20])
def test_scarce_ratings_are_filled_better_than_by_column_means(rng, count):
    tastes = 3.5 + 0.25 * (factors(rng, 500, 300, 5, noise=3) - np.arange(300))
    ratings = (tastes + 0.4 * rng.standard_normal(300)).round().clip(1, 5)
    holes = with_gaps(rng, ratings, 1 - 0.24 * rng.uniform(0.1, 0.9, 300))
    means = np.nanmean(holes, axis=0)
    filled = PCA(count).fit(holes).impute(holes)
    assert error(filled, ratings, holes) < 0.95 * error(means, ratings, holes)


@pytest.mark.parametrize(
    ("load", "count", "share"), [(load_breast_cancer, 2, 0.3), (load_digits, 20, 0.6)]
)
def test_columns_of_very_different_noise_get_no_wild_values(rng, load, count, share):
    X = load().data[:300]
    holes = with_gaps(rng, X, share)
    filled = PCA(count).fit(holes).impute(holes)
    assert error(filled, X, holes) < 0.8 * error(np.nanmean(holes, axis=0), X, holes)


@pytest.mark.usefixtures("hidden")
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1.7e9)])
def test_an_exact_plane_with_a_constant_is_filled_in_any_units(rng, unit, offset):
    X = factors(rng, 300, 12, 2, noise=0)
    X[:, 3] = 0.1
    holes = with_gaps(rng, X, 0.15)
    pca = PCA(2).fit(holes * unit + offset)
    assert_allclose((pca.impute(holes * unit + offset) - offset) / unit, X, atol=1e-3)


def test_one_gap_changes_little(iris):
    holes = iris.copy()
    holes[7, 1] = np.nan
    for model in PCA(1), PCA(), PCA(0.95, scale=True):
        expected = model.fit(iris).explained_variance_
        assert_allclose(model.fit(holes).explained_variance_, expected, rtol=0.02)


@pytest.mark.parametrize("shape", [(3, 1), (3, 5), (6, 40), (40, 2)])
@pytest.mark.parametrize("wanted", [1, None, 0.9])
def test_tiny_tables(rng, shape, wanted):
    X = rng.random(shape)
    X[0, 0] = np.nan
    assert np.isfinite(PCA(wanted).fit(X).impute(X)).all()
    X[2:] = X[0] = np.nan
    with pytest.raises(ValueError, match="1 row with values"):
        PCA(wanted).fit(X)


@pytest.mark.parametrize("kind", [Autoencoder, VariationalAutoencoder])
def test_a_network_fills_a_curve_better_than_pca(rng, kind):
    t = rng.uniform(-1, 1, (1500, 1))
    X = np.sin(3 * t * np.linspace(0.5, 1.5, 8) + np.arange(8)) + 0.03 * rng.standard_normal(
        (1500, 8)
    )
    holes = with_gaps(rng, X, 0.2)
    network = kind(2, max_epochs=60, random_state=0).fit(holes)
    assert error(network.impute(holes), X, holes) < 0.6 * error(
        PCA(2).fit(holes).impute(holes), X, holes
    )
