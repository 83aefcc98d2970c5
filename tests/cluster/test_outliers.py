import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.contract import TableContract, blobs, named
from untaught import (
    PCA,
    Autoencoder,
    FuzzyCMeans,
    GaussianMixture,
    KMeans,
    Mixture,
    OutlierDetector,
    SelfOrganizingMap,
)

MODELS = [
    None,
    KMeans(3),
    FuzzyCMeans(3),
    SelfOrganizingMap((2, 2)),
    GaussianMixture(3),
    PCA(2),
    Autoencoder(2, max_epochs=30),
]


class TestOutlierDetector(TableContract):
    model = OutlierDetector(random_state=0)

    def answer(self, model, data):
        return np.asarray(model.score_samples(data[0]))

    def long_fit(self):
        model = FuzzyCMeans(50, tol=0, max_iter=10**6, random_state=0)
        return OutlierDetector(model), (np.random.default_rng(0).random((50_000, 4)),)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_wild_training_cell_comes_first_and_its_column_is_named(iris, model):
    X = named(iris).set_axis(np.arange(150) + 1000)
    X.loc[1070, "c2"] = 16.6
    detector = OutlierDetector(model, random_state=0).fit(X)
    assert detector.score_samples(X).argmin() == 70
    assert detector.predict(X)[70] == -1
    first = detector.explain(X).to_frame().iloc[0]
    assert (first.name, first["column"], first["value"]) == (1070, "c2", 16.6)
    assert_allclose(detector.contributions(X).sum(axis=1), 1)


@pytest.mark.parametrize("model", [None, KMeans(4), GaussianMixture(4)])
def test_a_clump_of_outliers_does_not_hide_itself(rng, model):
    X = np.vstack([60 + rng.standard_normal((12, 4)), blobs(600)])
    assert (OutlierDetector(model, random_state=0).fit_predict(X)[:12] == -1).all()


def test_a_row_in_the_void_between_groups_comes_first(rng):
    X = np.vstack(
        [[[0, 0]], np.repeat([[9, 0], [-5, 8], [-5, -8]], 100, 0) + rng.normal(size=(300, 2))]
    )
    assert OutlierDetector(random_state=0).fit(X).score_samples(X).argmin() == 0


def test_a_small_group_is_not_made_of_outliers(rng):
    X = rng.standard_normal((1000, 2)) + 12 * (np.arange(1000) < 100)[:, None]
    assert (OutlierDetector(GaussianMixture(2), random_state=0).fit_predict(X) == -1).mean() < 0.01


def test_one_wild_cell_does_not_hide_another(rng):
    X = rng.standard_normal((1000, 3))
    X[:2, 0] = 1e12, 12
    assert OutlierDetector(random_state=0).fit_predict(X)[:2].tolist() == [-1, -1]


@pytest.mark.parametrize("model", [None, KMeans(1)])
def test_a_column_that_only_outliers_have_is_kept(rng, model):
    X = rng.standard_normal((5000, 3))
    X[3:, 2], X[:3, 0] = np.nan, 12
    assert (OutlierDetector(model, random_state=0).fit_predict(X)[:3] == -1).all()


def test_a_change_in_a_constant_column_is_an_outlier(rng):
    X = np.column_stack([rng.standard_normal((200, 2)), np.full(200, 0.1)])
    detector = OutlierDetector(random_state=0).fit(X.astype(np.float32))
    assert detector.predict([[0, 0, 0.1], [0, 0, 0.2]]).tolist() == [1, -1]


@pytest.mark.parametrize("n_features", [1, 2, 20])
@pytest.mark.parametrize("draw", ["uniform", "normal"])
def test_clean_data_has_few_outliers(rng, n_features, draw):
    X = getattr(rng, draw)(size=(3000, n_features))
    assert (OutlierDetector(random_state=0).fit_predict(X) == -1).mean() < 0.01


def test_contamination_sets_the_share_in_a_pipeline():
    X = blobs(1000)
    pipeline = make_pipeline(StandardScaler(), OutlierDetector(contamination=0.05, random_state=0))
    assert (pipeline.fit_predict(X) == -1).sum() == 50
    assert_array_equal(pipeline.predict(X) == -1, pipeline.decision_function(X) < 0)


def test_a_mixture_names_a_level_that_does_not_fit_its_row(rng):
    kinds = np.arange(600) % 2
    X = pd.DataFrame(
        {"size": 10 * kinds + rng.normal(size=600), "kind": np.array(["a", "b"])[kinds]}
    )
    X["age"], X["town"] = 10 * kinds + rng.normal(size=600), rng.choice(list("xyz"), 600)
    detector = OutlierDetector(Mixture(2), random_state=0).fit(X)
    odd = pd.DataFrame({"size": [0.0], "kind": ["b"], "age": [0.0], "town": ["x"]})
    assert detector.contributions(odd).argmax() == 1


def test_rare_levels_and_amounts_are_outliers_and_no_cause_for_warnings(rng):
    X = pd.DataFrame({"size": rng.normal(size=600), "town": rng.choice(list("xy"), 600), "fine": 0})
    X.loc[:2, "town"], X.loc[3:5, "fine"] = "typo", [10, 20, 500]
    detector = OutlierDetector(Mixture(1), random_state=0).fit(X)
    assert detector.score_samples(X).argsort()[:3].tolist() == [5, 4, 3]
    assert detector.contributions(X)[:3].argmax(axis=1).tolist() == [1] * 3


def test_another_librarys_model_is_refused(iris):
    with pytest.raises(ValueError, match="model must be"):
        OutlierDetector(StandardScaler()).fit(iris)


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
def test_extreme_units_give_the_same_scores(rng, scale):
    X = rng.standard_normal((200, 3))
    X[7, 1] = 30
    expected = OutlierDetector(random_state=0).fit(X).score_samples(X)
    detector = OutlierDetector(random_state=0).fit(X * scale)
    assert np.array_equal(detector.score_samples(X * scale), expected)
    assert detector.predict(X * scale)[7] == -1
