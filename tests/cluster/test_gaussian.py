import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score

from bench.baseline import soft as twin
from tests.contract import TableContract, blobs
from untaught import GaussianMixture, load, save

KINDS = ["full", "tied", "diag", "spherical"]
TOLERANCE = {np.float32: 1e-4, np.float64: 1e-10}
SHAPES = [(n, n % 37 + 1, n % 7 + 1) for n in (*range(130, 270, 6), 20_000)]
WIDE = [(n, n - 35, n % 7 + 1) for n in (130, 131, 133, 140, 170)]
kinds = pytest.mark.parametrize("kind", KINDS)


def fit(X, k, kind="full", sample_weight=None, **options):
    model = GaussianMixture(k, covariance_type=kind, **{"random_state": 0} | options)
    return model.fit(X, sample_weight=sample_weight)


def unit_precisions(kind, k, d):
    shapes = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    return shapes.get(kind, np.ones(k))


class TestFull(TableContract):
    model = GaussianMixture(3, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "the random start depends on row order"
    }

    def long_fit(self):
        return GaussianMixture(40, n_init=20, tol=0), (blobs(20_000, n_groups=1),)


class TestDiagonal(TestFull):
    model = GaussianMixture(3, covariance_type="diag", random_state=0)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_kernel_agrees_with_its_twin(isa, dtype, rng, kind):
    # With a hundred columns and few rows, float32 rounds a full model's posteriors by 1e-4.
    for n, d, k in SHAPES + ([] if (kind, dtype) == ("full", np.float32) else WIDE):
        X = (rng.standard_normal((n, d)) + 20 * (np.arange(n) % min(k, 2))[:, None]).astype(dtype)
        exact, weights, priors = X.astype(float), rng.uniform(0.1, 2, n), rng.dirichlet([9] * k)
        means = exact[:k] / 8 + 17.5 * (np.arange(k) % 2)[:, None]
        precisions = unit_precisions(kind, k, d)
        start = {"weights_init": priors, "means_init": means, "precisions_init": precisions}
        model = fit(X, k, kind, weights, reg_covar=0.5, tol=0, max_iter=1, **start)

        priors, means, covariances = twin.gaussian_step(exact, weights, priors, means, precisions)
        parameters = priors, means, covariances + 0.5 * precisions
        found = model.weights_, model.means_, model.covariances_
        for ours, theirs in zip(found, parameters, strict=True):
            assert ours.dtype == dtype
            assert_allclose(ours, theirs, atol=TOLERANCE[dtype])
        posteriors, densities = twin.gaussian_posteriors(exact, *parameters)
        assert_allclose(model.predict_proba(X), posteriors, atol=TOLERANCE[dtype])
        assert_allclose(model.score_samples(X), densities, rtol=TOLERANCE[dtype])
        assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@kinds
@pytest.mark.parametrize("reg_covar", [0, 1e-6, 0.1])
def test_follows_scikit_learn_from_the_same_start(iris, kind, reg_covar):
    precisions = mixture.GaussianMixture(3, covariance_type=kind, random_state=1)
    options = {
        "covariance_type": kind,
        "reg_covar": reg_covar,
        "tol": 1e-5,
        "max_iter": 300,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": iris[[0, 60, 120]],
        "precisions_init": precisions.fit(iris).precisions_ / 9,
    }
    ours = GaussianMixture(3, **options).fit(iris)
    theirs = mixture.GaussianMixture(3, **options).fit(iris)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-10, err_msg=name)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(ours, name)(iris), getattr(theirs, name)(iris), 1e-8, 1e-10)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_restarts_find_the_species(iris, iris_r, init_params):
    labels = fit(
        iris, 3, "tied", init_params=init_params, n_init=20, tol=1e-6, max_iter=999
    ).predict(iris)
    assert adjusted_rand_score(iris_r["iris"]["species"], labels) > 0.9


@pytest.mark.filterwarnings("ignore:.*explain no row")
@given(
    st.integers(0, 2**32),
    st.integers(1, 6),
    st.integers(1, 5),
    st.sampled_from(KINDS),
    st.booleans(),
)
def test_no_iteration_lowers_the_likelihood(seed, k, d, kind, coarse):
    X, weights = blobs(30, d, seed=seed), np.random.default_rng(seed).uniform(0, 2, 30)
    X = np.round(X / 4) if coarse else X  # repeated values make components collapse
    model = fit(X, k, kind, weights, tol=0, max_iter=25, init_params="random_from_data")
    assert (np.diff([*model.lower_bounds_, model.score(X, None, weights)]) > -1e-8).all()


@kinds
@pytest.mark.parametrize("unit", [1, 1e-60])
def test_weights_are_copies_and_zero_deletes(rng, kind, dtype, unit):
    X, counts = blobs(150).astype(dtype), rng.integers(0, 4, 150)
    start = X[:3].copy()
    X[counts == 0] = np.finfo(dtype).max * np.array([1, -1, 1, -1])
    copies = np.repeat(X, counts, axis=0)
    weighted = fit(X, 3, kind, counts * unit, means_init=start)
    repeated = fit(copies, 3, kind, means_init=start)
    for name in ("weights_", "means_", "covariances_", "lower_bound_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=TOLERANCE[dtype])
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(copies))


@kinds
def test_float32_groups_at_an_offset(kind):
    X = np.array([19999.75, 20000.25, 20001.75, 20002.25] * 16, np.float32)[:, None]
    model = fit(X, 2, kind)
    assert_allclose(model.covariances_, 1 / 16, rtol=1e-5)
    assert_array_equal(model.predict(X) == model.predict(X[:1]), X[:, 0] < 20001)


def test_float32_sums_do_not_drift():
    X = np.repeat(np.array([[0.7], [200.7]], np.float32), 10**6, axis=0)
    assert_array_equal(fit(X, 2, means_init=[[50], [100]]).means_, X[[0, -1]])


@kinds
@pytest.mark.parametrize("scale", [1, 2.0**-30, 2.0**-90, 2.0**90])
@pytest.mark.parametrize("start", [None, [[3e4], [2e5]], [[-1e4], [1.05e5]]])
def test_neither_units_nor_distant_groups_distort_variances(kind, dtype, scale, start):
    X = (scale * np.array([[-1], [1], [1e5 - 1], [1e5 + 1]] * 9)).astype(dtype)
    model = fit(X, 2, kind, means_init=start and scale * np.array(start), tol=0, max_iter=300)
    assert_allclose(model.covariances_, scale**2, rtol=1e-6)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_wide_groups_do_not_swamp_a_tight_one(kind):
    X = np.array([[-1e-5], [1e-5], [99], [101], [199], [201]] * 5)
    assert_allclose(np.sort(fit(X, 3, kind).covariances_.ravel()), [1e-10, 1, 1])


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_thin_direction_keeps_its_variance(rng, kind):
    starts = rng.uniform(1.6e9, 1.7e9, 500)
    X = np.column_stack([starts, starts + 300 * rng.standard_normal(500)])
    factor = fit(X, 1, kind).precisions_cholesky_.reshape(2, 2)
    assert 1 / factor[1, 1] == pytest.approx(np.diff(X).std(), rel=0.01)


@kinds
def test_rounding_parameters_to_float32_does_not_blur_the_answers(rng, kind):
    X = (3e6 + rng.integers(4, size=(50, 2)) / 4).astype(np.float32)
    model = fit(X, 1, kind)
    assert model.means_.dtype == model.score_samples(X).dtype == np.float32
    assert model.score(X) == pytest.approx(fit(X.astype(float), 1, kind).score(X), abs=1e-6)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_column_in_huge_units_does_not_hide_the_groups(rng, kind):
    groups = np.arange(400) % 2
    X = rng.standard_normal((400, 3)) + groups[:, None] * [0, 9, 9]
    X *= [1e9, 1, 1e-9]
    assert adjusted_rand_score(groups, fit(X, 2, kind).predict(X)) == 1


@kinds
@pytest.mark.parametrize("reg_covar", ["auto", 0, 1e-6, 1e-300])
def test_a_collapsing_component_does_not_end_the_fit(rng, kind, dtype, reg_covar):
    X = np.concatenate([rng.standard_normal((99, 2)), np.full((30, 2), 9.1), [[-50, 50]]])
    model = fit(X.astype(dtype), 3, kind, reg_covar=reg_covar)
    assert_allclose(np.sort(model.weights_), np.array([1, 30, 99]) / 130, rtol=1e-6)
    assert np.isfinite(model.score_samples(X.astype(dtype))).all()
    assert_allclose(model.predict_proba(X + 1).sum(axis=1), 1, rtol=1e-6)


def test_a_collapsed_component_has_a_tenth_of_the_step_between_values():
    model = fit([[-2], [2], [1e6], [1e6]], 2, "diag")
    assert_allclose(np.sort(model.covariances_.ravel()), [0.4**2, 4])
    assert model.flaw() == "a component has collapsed"
    assert "1 of the components have no spread" in model.summary()


@kinds
def test_constant_and_redundant_columns_change_no_label(kind, dtype):
    X = blobs(300)
    padded = np.column_stack([X, np.full(300, 0.1), X[:, 0] + X[:, 1], X[:, 2]]).astype(dtype)
    model = fit(padded, 3, kind, tol=1e-6)
    assert adjusted_rand_score(model.predict(padded), np.arange(300) % 3) == 1


@kinds
def test_more_columns_than_rows_or_no_spread_at_all(rng, kind, dtype):
    for X in (rng.standard_normal((6, 40)), np.full((6, 2), 0.1), np.zeros((1, 3))):
        assert np.isfinite(fit(X.astype(dtype), 1, kind).score_samples(X + 1)).all()


@pytest.mark.parametrize("thin", [0, 1e-3])
def test_only_the_directions_below_the_floor_are_raised(isa, rng, thin):
    X = rng.standard_normal((30, 70))
    X[1] = X[0] + thin * (np.arange(70) == 9)
    X[:, 5] = 3
    spread = np.cov(X.T, bias=True)
    steps = np.array([np.diff(np.unique(column)).min(initial=9) for column in X.T])
    floor = np.maximum(1e-6 * spread.diagonal(), (steps / 10) ** 2)
    floor[5] = np.delete(floor, 5).min()
    model = fit(X, 1)
    assert_allclose(model._floor_, np.minimum(floor, model._floor_) if thin else floor)
    units = np.sqrt(np.outer(model._floor_, model._floor_))
    heights = np.linalg.eigvalsh(model.covariances_[0] / units)
    expected = np.maximum(np.linalg.eigvalsh(spread / units), np.median(heights[:30]))
    assert_allclose(heights, expected, rtol=1e-7, atol=64 * np.spacing(heights[-1]))
    assert heights[0] == pytest.approx(1, abs=1 if thin else 1e-7)
    root = model.precisions_cholesky_[0]
    assert_allclose(root.T @ model.covariances_[0] @ root, np.eye(70), atol=1e-4)


def test_wide_rows_need_no_wide_scratch(rng):
    X = rng.standard_normal((4, 100_000))
    tracemalloc.start()
    fit(X, 1, "diag", means_init=X[:1]).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes


def test_spare_components_are_reported():
    with pytest.warns(ConvergenceWarning, match="2 of the components.*explain no row"):
        model = fit([[0.1], [2], [7]] * 4, 5)
    assert np.isfinite(model.means_).all()


@kinds
def test_no_iteration_gives_the_start(iris, kind, tmp_path):
    start = {"means_init": iris[:3], "precisions_init": unit_precisions(kind, 3, 4) / 4}
    save(fit(iris, 3, kind, max_iter=0, **start), tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model.n_iter_, model.converged_, model.lower_bound_) == (0, False, -np.inf)
    assert_array_equal(model.means_, iris[:3])
    assert_allclose(model.covariances_, 4 * unit_precisions(kind, 3, 4))
    assert fit(iris, 3, kind, max_iter=0).score(iris) < fit(iris, 3, kind).score(iris)


def test_a_fit_that_is_cut_short_is_reported(iris):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert not fit(iris, 3, max_iter=2).converged_


@kinds
def test_a_warm_start_continues(iris, kind):
    model = fit(iris, 3, kind, tol=0, max_iter=3, warm_start=True).fit(iris)
    assert_allclose(model.covariances_, fit(iris, 3, kind, tol=0, max_iter=6).covariances_)
    with pytest.raises(ValueError, match="warm_start needs"):
        model.set_params(n_components=2).fit(iris)


@kinds
def test_samples_follow_the_model(iris, kind):
    model = fit(iris, 2, kind)
    X, components = model.sample(40_000)
    refitted = fit(X, 2, kind, means_init=model.means_)
    assert_allclose(np.bincount(components) / len(X), model.weights_, atol=0.01)
    assert_allclose(refitted.covariances_, model.covariances_, atol=0.02)
    assert np.mean(model.predict(X) == components) > 0.99
    assert not np.array_equal(model.sample(3, random_state=1)[0], model.sample(3)[0])


def test_a_row_beyond_all_range_gets_finite_answers(iris, dtype):
    model, X = fit(iris.astype(dtype), 3), np.full((1, 4), np.finfo(dtype).max)
    assert model.predict_proba(X).sum() == pytest.approx(1)
    assert -np.inf < model.score_samples(X)[0] < -1e30


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_variances_beyond_float64_are_refused(iris, scale):
    with pytest.raises(ValueError, match="rescale"):
        fit(iris * scale, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 151}, "n_samples=150"),
        ({"n_components": 2, "weights_init": [0.5, 0.6]}, "weights_init.*sum to 1"),
        ({"means_init": np.zeros((1, 3))}, r"means_init must have shape \(1, 4\)"),
        ({"precisions_init": [2 - np.eye(4)]}, "precisions_init.*positive definite"),
        ({"precisions_init": [np.tri(4)]}, "precisions_init must be symmetric"),
        ({"reg_covar": -1}, "reg_covar"),
    ],
)
def test_bad_parameters_are_named(iris, options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**options).fit(iris)


def test_covariances_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        fit(np.zeros((2, 10**6)), 2)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_components_that_the_user_has_reordered_are_followed(iris, kind, tmp_path):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(iris)
    expected = model.predict_proba(iris)[:, ::-1]
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        setattr(model, name, getattr(model, name)[::-1])
    assert_allclose(model.predict_proba(iris), expected, atol=1e-12)
    save(model, tmp_path / "model.npz")
    assert_allclose(load(tmp_path / "model.npz").predict_proba(iris), expected, atol=1e-12)


@kinds
@pytest.mark.parametrize("spreads", ["covariances_", "precisions_", "precisions_cholesky_"])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_mixture_can_be_built_by_hand(iris, kind, spreads, fitted, tmp_path):
    theirs = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(iris)
    model = fit(iris[:, :2], 3, kind) if fitted else GaussianMixture(3, covariance_type=kind)
    for name in (spreads, "weights_", "means_"):
        setattr(model, name, getattr(theirs, name).tolist())
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    for name in ("predict_proba", "score_samples", "bic"):
        for ours in (model, loaded):
            assert_allclose(getattr(ours, name)(iris), getattr(theirs, name)(iris), atol=1e-9)
    assert_allclose(loaded.covariances_, theirs.covariances_)
    assert_allclose(model.sample(9000, 0)[0].mean(axis=0), iris.mean(axis=0), atol=0.1)
    assert "3 Gaussians" in model.summary()
    assert model.set_params(warm_start=True).fit(iris).score(iris) > theirs.score(iris) - 1e-6


def test_assigned_covariances_are_of_the_current_covariance_type(iris):
    X, model = iris[:, :2], fit(iris[:, :2], 2, "tied").set_params(covariance_type="diag")
    fresh = GaussianMixture(2, covariance_type="diag")
    fresh.weights_, fresh.means_ = model.weights_, model.means_
    model.covariances_ = fresh.covariances_ = [[2, 1], [1, 2]]  # a tied matrix has this shape too
    assert_array_equal(model.score_samples(X), fresh.score_samples(X))


def test_means_of_fewer_columns_drop_the_names(iris):
    model = fit(pd.DataFrame(iris, columns=list("abcd")), 2)
    model.means_, model.covariances_ = model.means_[:, :2], model.covariances_[:, :2, :2]
    assert "x1" in model.summary() and model.predict(iris[:, :2]).shape == (150,)


def test_a_lower_cholesky_factor_is_understood(iris):
    model = fit(iris, 3)
    expected = model.score_samples(iris)
    model.precisions_cholesky_ = np.linalg.cholesky(model.precisions_)
    assert_allclose(model.score_samples(iris), expected)


def test_changes_in_place_are_followed(iris, dtype):
    model = fit((iris + 20_000).astype(dtype), 2)
    expected = model.predict(iris + 20_000)
    model.means_[:] -= 20_000
    assert_array_equal(model.predict(iris), expected)


@kinds
@pytest.mark.parametrize("name", ["covariances_", "precisions_", "precisions_cholesky_"])
def test_spreads_that_are_edited_in_place_are_followed(iris, kind, name):
    edited, assigned = fit(iris, 2, kind), fit(iris, 2, kind)
    before = edited.score(iris)
    getattr(edited, name)[...] *= 4
    setattr(assigned, name, 4 * getattr(assigned, name))
    assert edited.score(iris) == assigned.score(iris) < before


def test_a_mixture_that_is_badly_built_is_explained():
    model = GaussianMixture(2)
    model.weights_, model.means_ = [0.5, 0.5], [[0, 0], [1, 1]]
    with pytest.raises(NotFittedError, match="covariances_"):
        model.predict([[0, 0]])
    for value, message in [(np.eye(2), "shape"), (np.ones((2, 2, 2)), "positive definite")]:
        model.covariances_ = value
        with pytest.raises(ValueError, match=f"covariances_ must .*{message}"):
            model.predict([[0, 0]])
    model.covariances_, model.n_features_in_ = [np.eye(2)] * 2, 1
    with pytest.raises(ValueError, match="means_"):
        model.predict([[0]])
