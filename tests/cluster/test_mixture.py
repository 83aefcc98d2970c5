"""The mixture of numbers and categories."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from bench.baseline import soft as twin
from tests.cluster.test_categorical import draw, with_none
from tests.cluster.test_gaussian_gaps import matrices
from tests.contract import Contract, blobs, check_as_scikit_learn_does
from tests.contract_routes import RouteContract
from untaught import CategoricalMixture, GaussianMixture, Mixture, load, save


def animals(n, missing=0.1, seed=0):
    """A table as `read_csv` leaves it, and its groups."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n) % 3

    def level(levels):
        usual = rng.random(n) < 0.85
        return np.array(levels, object)[np.where(usual, groups, rng.integers(3, size=n))]

    columns = {
        "home": level(["sea", "land", "air"]),
        "mass": 4000 + 300 * (rng.standard_normal(n) + 5 * (groups == 1)),
        "tame": level([True, False, False]),
        "span": 0.01 * (rng.standard_normal(n) + 5 * (groups == 2)),
        "code": level([0, 0, 1]).astype(float),
    }
    return pd.DataFrame(columns).mask(rng.random((n, 5)) < missing), groups


def fit(X, k=3, sample_weight=None, **options):
    return Mixture(k, **{"random_state": 0} | options).fit(X, None, sample_weight)


class TestMixture(Contract):
    model = Mixture(3, random_state=0)

    def data(self, n):
        return (animals(n)[0],)

    def answer(self, model, data):
        return model.predict_proba(*data)

    def long_fit(self):
        return Mixture(40, n_init=100), self.data(20_000)

    def test_passes_scikit_learns_checks(self):
        reason = "the random start depends on row order"
        check_as_scikit_learn_does(
            self.model, {"check_sample_weight_equivalence_on_dense_data": reason}
        )


class TestRoutes(RouteContract):
    model = Mixture(3, random_state=0)

    def data(self, n):
        X = np.column_stack([blobs(n), np.random.default_rng(0).integers(2, size=(n, 3))])
        X[::7, 1::4] = np.nan
        return (X,)

    def answer(self, model, data):
        return model.predict_proba(*data)


def test_types_decide_the_kinds_and_the_groups_are_found():
    X, groups = animals(600)
    model = fit(X)
    assert model.numeric_columns_.tolist() == [1, 3]
    assert [item.tolist() for item in model.categories_[1:]] == [[False, True], [0, 1]]
    assert adjusted_rand_score(groups, model.predict(X)) > 0.9
    assert model.n_parameters_ == 2 + 3 * (5 + 4)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())
    assert f"{X.isna().to_numpy().sum()} cells" in model.summary()
    assert "home = sea" in model.summary() and "mass" in model.summary()


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_the_kernel_agrees_with_its_twin(isa, rng, form):
    (X, _), weights = animals(333), rng.uniform(0.1, 2, 333)
    X = X.assign(mass=X["mass"] / 3e4)
    before, after = (
        fit(X, 3, weights, covariance_type=form, n_init=1, tol=0, max_iter=i) for i in (1, 2)
    )
    numbers, n_levels = X[["mass", "span"]].to_numpy(), [3, 2, 2]
    codes = np.column_stack(
        [pd.factorize(X[name], sort=True)[0] for name in ("home", "tame", "code")]
    )
    indicators, old = twin.one_hot(codes, n_levels), (before.means_, matrices(before))
    joint = twin.marginal_log_densities(numbers, *old) + np.log(before.weights_)
    posteriors, densities = twin.bayes(
        joint + indicators @ np.log(np.hstack(before.probabilities_).T)
    )
    assert_allclose(before.predict_proba(X), posteriors, atol=1e-10)
    assert_allclose(before.score_samples(X), densities, atol=1e-10)

    shares = posteriors * weights[:, None]
    priors, means, _ = twin.gappy_step(numbers, shares, *old)
    counts = shares.T @ indicators[:, :3]
    assert_allclose(after.weights_, priors)
    assert_allclose(after.means_, means, atol=1e-12)
    assert_allclose(after.probabilities_[0], counts / counts.sum(axis=1, keepdims=True))


def test_the_other_mixtures_are_its_pure_cases(iris):
    for X, pure in (iris, GaussianMixture), (with_none(draw(400, 0.1)), CategoricalMixture):
        ours, theirs = fit(X), pure(3, random_state=0).fit(X)
        assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
        assert_array_equal(ours.impute(X), theirs.impute(X))
        assert_array_equal(ours.sample(5)[0], theirs.sample(5)[0])
        assert ours.bic(X) == theirs.bic(X)


def test_groups_that_only_the_categories_show_are_found(rng):
    groups = np.arange(600) % 2
    X = pd.DataFrame((rng.random((600, 8)) < 0.1) ^ groups[:, None].astype(bool)).add_prefix("q")
    X = X.assign(a=rng.standard_normal(600), b=rng.standard_normal(600))
    assert adjusted_rand_score(groups, fit(X, 2).predict(X)) > 0.95


FORMS = {
    "polars": lambda X: pl.from_pandas(X),
    "Arrow": pa.table,
    "objects": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "nullable": lambda X: X.convert_dtypes(),
    "categoricals": lambda X: X.astype({"home": "category", "code": "category"}),
    "Dask": lambda X: dd.from_pandas(X.convert_dtypes(), 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_kind_of_table_gives_the_same_model(form):
    X, _ = animals(200)
    table, expected = FORMS[form](X), fit(X)
    model = fit(table)
    assert_allclose(np.asarray(model.predict_proba(table)), expected.predict_proba(X), atol=1e-9)
    filled = model.impute(table)
    assert type(filled) is type(table) or form == "lists"
    assert_allclose(
        np.asarray(model.score_samples(filled)), expected.score_samples(expected.impute(X))
    )


def test_impute_uses_every_kind_of_column():
    model = fit(animals(900)[0])
    rows = pd.DataFrame(
        {
            "home": ["land", None],
            "mass": np.nan,
            "tame": [False, None],
            "span": [0.0, 0.05],
            "code": [0, None],
        }
    )
    filled = model.impute(rows)
    assert_allclose(filled["mass"], [5500, 4000], rtol=0.03)
    assert filled.loc[1, ["home", "tame", "code"]].tolist() == ["air", False, 1]


def test_samples_follow_the_model():
    model = fit(animals(600)[0])
    X, components = model.sample(9000)
    assert X.columns.tolist() == model.feature_names_in_.tolist()
    assert_allclose(X.groupby(components)["mass"].mean(), model.means_[:, 0], rtol=0.01)
    assert_allclose(X.groupby(components)["tame"].mean(), model.probabilities_[1][:, 1], atol=0.03)


def test_weights_are_copies(rng):
    (X, _), counts = animals(150), rng.integers(3, size=150)
    copies = X.loc[X.index.repeat(counts)]
    assert fit(X, 3, counts).log_likelihood_ == pytest.approx(fit(copies).log_likelihood_)


def test_columns_may_be_listed_as_categorical(rng):
    X = animals(300)[0].assign(grade=rng.integers(5, size=300))
    assert 5 in fit(X).numeric_columns_
    for listed in ["grade"], [5], [-1]:
        assert fit(X, categorical=listed).categorical_columns_.tolist() == [0, 2, 5]
    with pytest.raises(ValueError, match="categorical lists 'grad'"):
        fit(X, categorical=["grad"])


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) % 20, "D")


@pytest.mark.parametrize(
    ("cells", "word"),
    [
        (np.random.default_rng(0).permutation(900)[:300] + 10**6, "an id"),
        ([f"a{i}" for i in range(300)], "an id"),
        (DAYS, "dates"),
        (DAYS.strftime("%Y-%m-%d"), "dates"),
        (DAYS.strftime("%m/%d/%Y"), "dates"),
        (np.nan, "only missing"),
        (None, "only missing"),
        (np.where(np.arange(300) == 7, np.inf, blobs(300)[:, 0]), "row 7"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(cells, word):
    with pytest.raises(ValueError, match=f"'odd'.*{word}|{word}.*'odd'"):
        fit(animals(300)[0].assign(odd=cells))


def test_distinct_whole_measurements_are_no_id(rng):
    assert 5 in fit(animals(100)[0].assign(pay=rng.choice(10**5, 100, False))).numeric_columns_


def test_edits_are_followed_and_saved(tmp_path):
    X, _ = animals(200)
    model = fit(X)
    expected = model.predict_proba(X)
    model.means_[:, 0] += 1000
    save(model, tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        assert_allclose(each.predict_proba(X.assign(mass=X["mass"] + 1000)), expected, atol=1e-9)
