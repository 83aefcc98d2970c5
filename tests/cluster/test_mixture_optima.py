"""Default fits reach good optima, and report what a paper needs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from tests.cluster.test_categorical import draw
from tests.cluster.test_gaussian import fit, kinds
from tests.cluster.test_mixture import animals
from tests.contract import blobs
from untaught import CategoricalMixture, GaussianMixture, Mixture, load, save


def test_a_small_overlapping_component_is_found(rng, dtype):
    X = np.concatenate([rng.normal(0, 1, 9000), rng.normal(3, 1, 1000)])[:, None].astype(dtype)
    model = fit(X, 2)
    assert model.converged_
    assert model.weights_.min() == pytest.approx(0.1, abs=0.01)
    assert model.means_.max() == pytest.approx(3, abs=0.1)
    assert fit(X, 2, tol=1e-3, n_init=1).weights_.min() > 0.2  # where scikit-learn stops


def test_groups_of_shape_are_found_behind_a_shared_size(rng):
    groups = np.arange(200) % 4
    shapes = 1 + 0.03 * np.array([[0, 0, 0, 0], [1, -1, 0, 0], [0, 0, 1, -1], [1, -1, 1, -1]])
    X = rng.normal(30, 7, (200, 1)) * shapes[groups] + rng.normal(0, 0.25, (200, 4))
    assert adjusted_rand_score(groups, fit(X, 4).predict(X)) > 0.9
    assert adjusted_rand_score(groups, fit(X, 4, n_init=1, tol=1e-3).predict(X)) < 0.5


@pytest.mark.parametrize("gaps", [0, 0.02])
@pytest.mark.parametrize("sizes", [[50_000, 50, 50], [10_000, 100, 50, 30]])
def test_rare_groups_are_found_where_kmeans_splits_the_common_one(rng, sizes, gaps):
    centers = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 9, 9]])[: len(sizes)]
    X = centers.repeat(sizes, axis=0) + rng.normal(size=(sum(sizes), 3))
    X[rng.random(X.shape) < gaps] = np.nan
    model = GaussianMixture(len(sizes), random_state=0).fit(X)
    assert_allclose(np.sort(model.weights_)[::-1] * len(X), sizes, rtol=0.1)


def test_a_small_far_group_is_not_lost_in_the_sample(rng):
    X = rng.standard_normal((20_000, 2)) + np.array([[0, 0], [2.5, 0]])[np.arange(20_000) % 2]
    X[:12] += [0, 200]
    assert fit(X, 3).means_[:, 1].max() == pytest.approx(200, abs=1)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
@pytest.mark.parametrize("n_init", ["auto", 10])
def test_a_collapsed_component_does_not_win(iris, rng, reg_covar, n_init):
    assert fit(iris, 7, reg_covar=reg_covar, n_init=n_init).flaw() == ""
    X = np.column_stack([rng.normal(3 * (np.arange(400) % 2)), rng.integers(2, size=400)])
    assert np.ptp(fit(X, 2, reg_covar=reg_covar, n_init=n_init).means_[:, 0]) > 2.5


def test_a_real_group_may_have_a_constant_column():
    X, groups = blobs(300), np.arange(300) % 3
    model = fit(X := np.column_stack([X, groups == 1]), 3)
    assert adjusted_rand_score(groups, model.predict(X)) == 1
    assert model.flaw() == "a component has collapsed"
    assert "no spread in some direction" in model.summary()
    assert model.fair_bic(X) < fit(X, 2).fair_bic(X)


def test_columns_that_are_constant_or_sums_change_no_comparison():
    X = blobs(300) + np.random.default_rng(0).uniform(0, 1 / 64, (300, 4))
    padded = np.column_stack([X, np.ones(300), X[:, 0] + X[:, 1]])
    gains = [fit(table, 3).log_likelihood_ - fit(table, 1).log_likelihood_ for table in (X, padded)]
    assert gains[1] == pytest.approx(gains[0], rel=1e-3)
    assert fit(padded, 3).flaw() == ""


def test_held_out_digits_have_a_sensible_score():
    X = load_digits().data
    held_out = np.arange(len(X)) % 5 == 0
    assert -200 < fit(X[~held_out], 10, n_init=1).score(X[held_out]) < 0


def test_without_ties_the_fair_bic_is_the_bic(rng):
    X = rng.standard_normal((60, 3))
    assert fit(X, 2).fair_bic(X) == fit(X, 2).bic(X)
    assert fit(X[:5], 2).fair_bic(X[:5]) == np.inf


def test_more_starts_are_never_worse(rng):
    X = rng.standard_normal((300, 2))
    bounds = [fit(X, 3, n_init=count, tol=1e-4).lower_bound_ for count in (1, 3, 6)]
    assert bounds == sorted(bounds)


@pytest.mark.parametrize(
    ("kind", "X"),
    [
        (GaussianMixture, blobs(200) / [9, 9, 9, 1] + blobs(200, seed=1, n_groups=1)),
        (CategoricalMixture, draw(300)),
        (Mixture, animals(200)[0]),
    ],
)
def test_the_figures_of_a_fit(kind, X, rng, tmp_path):
    weights = rng.uniform(100, 900, len(X))
    model = kind(3, random_state=0).fit(X, sample_weight=weights)
    assert model.log_likelihood_ == pytest.approx(weights @ model.score_samples(X))
    entropy = np.average(entr(model.predict_proba(X)).sum(axis=1), weights=weights)
    assert model.entropy_ == pytest.approx(1 - entropy / np.log(3))
    assert model.aic(X, weights) == pytest.approx(2 * (model.n_parameters_ - model.log_likelihood_))
    assert f"{model.n_agreeing_starts_} of {model.n_starts_} start" in model.summary()
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").summary() == model.summary()


def test_starts_agree_on_easy_data_and_not_on_noise(rng):
    easy, noise = (fit(X, 3, n_init=6, tol=1e-6) for X in (blobs(300), rng.normal(size=(300, 4))))
    assert (easy.n_agreeing_starts_, easy.n_starts_) == (6, 6)
    assert noise.n_agreeing_starts_ < 3


def test_no_trial_runs_for_longer_than_max_iter(iris):
    brief, single = (fit(iris, 3, n_init=n_init, max_iter=10, tol=0) for n_init in ("auto", 1))
    assert (brief.n_starts_, brief.lower_bounds_) == (1, single.lower_bounds_)


@kinds
def test_standard_errors_of_separate_groups_are_the_textbooks(kind):
    model = fit(X := blobs(900, 2, seed=3), 3, kind)
    table = model.parameter_table(X).groupby("parameter")
    assert_allclose(table.get_group("mean")["estimate"], model.means_.ravel())
    assert_allclose(table.get_group("mean")["standard_error"], 300**-0.5, rtol=0.25)
    assert_allclose(table.get_group("weight")["standard_error"], (2 / 9 / 900) ** 0.5, rtol=0.2)
    assert ("covariance" in table.groups) == (kind in ("full", "tied"))


def test_counts_are_resampled_as_rows():
    X = pd.DataFrame({"ill": ["no", "yes"]})
    table = (
        CategoricalMixture(1)
        .fit(X, None, [900, 100])
        .parameter_table(X, [900, 100], random_state=0)
    )
    assert table.iloc[2, :5].tolist() == [0, "probability", "ill", "yes", pytest.approx(0.1)]
    assert table["standard_error"][2] == pytest.approx((0.09 / 1000) ** 0.5, rel=0.15)


def test_the_table_of_a_mixed_model_is_in_the_users_library():
    X = pl.from_pandas(animals(200)[0])
    table = Mixture(3, random_state=0).fit(X).parameter_table(X, n_bootstrap=10)
    assert table.filter(component=0)["column"].to_list()[:7] == [
        None,
        "mass",
        "span",
        "mass",
        "span",
        "mass, span",
        "home",
    ]
    assert table["standard_error"].is_finite().all()
