import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.stats import ks_2samp
from sklearn.exceptions import ConvergenceWarning

from tests.contract import TableContract
from untaught import PCA, VariationalAutoencoder


class TestVariationalAutoencoder(TableContract):
    model = VariationalAutoencoder(2, hidden_sizes=(8,), max_epochs=5, random_state=0)
    n_large = 5000

    def long_fit(self):
        return VariationalAutoencoder(max_epochs=10**6), self.data(5000)


def test_generated_rows_follow_iris_in_any_units(iris):
    X = iris * [1e6, 1, 1e-6, 1] + [0, 1.7e9, 0, 0]
    new = VariationalAutoencoder(random_state=0).fit(X).sample(5000)
    assert_allclose((new.mean(axis=0) - X.mean(axis=0)) / X.std(axis=0), 0, atol=0.1)
    assert_allclose(new.std(axis=0), X.std(axis=0), rtol=0.1)
    assert_allclose(np.corrcoef(new.T), np.corrcoef(X.T), atol=0.06)
    assert ks_2samp(new, X).statistic.max() < 0.12


def test_generated_rows_keep_the_sizes_of_groups_and_the_gaps_between_them(rng):
    centers, shares = 10 * np.eye(3, 5), [0.6, 0.3, 0.1]
    X = np.repeat(centers, [1200, 600, 200], axis=0) + rng.standard_normal((2000, 5))
    distances, groups = KDTree(centers).query(
        VariationalAutoencoder(random_state=0).fit(X).sample(4000)
    )
    assert_allclose(np.bincount(groups) / 4000, shares, atol=0.03)
    assert np.square(distances).mean() == pytest.approx(5, rel=0.15)


def test_generated_rows_lie_on_a_ring_and_are_new(rng):
    angles = rng.uniform(0, 2 * np.pi, 1000)
    X = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.05 * rng.standard_normal((1000, 2))
    new = VariationalAutoencoder(2, random_state=0).fit(X).sample(2000)
    assert (np.abs(np.hypot(*new.T) - 1) < 0.2).mean() > 0.9
    assert ks_2samp(np.arctan2(*new.T), np.arctan2(*X.T)).statistic < 0.06
    assert KDTree(X).query(new)[0].mean() > 0.9 * KDTree(X).query(X, 2)[0][:, 1].mean()


def test_learns_each_columns_noise(rng):
    t, deviations = rng.uniform(-1, 1, (3000, 1)), np.array([0.05, 0.1, 0.2, 0.05, 0.1, 0.3])
    X = np.hstack([t, t**2, np.sin(2 * t), -t, t, t**3]) + deviations * rng.standard_normal(
        (3000, 6)
    )
    model = VariationalAutoencoder(1, random_state=0).fit(X)
    assert_allclose(np.sqrt(model.noise_variance_), deviations, rtol=0.2)
    assert model.score(X) > -PCA(1).fit(X).reconstruction_error(X).mean()


def test_only_sampling_is_random(iris, dtype):
    X = iris.astype(dtype)
    model = VariationalAutoencoder(max_epochs=10).fit(X)
    assert_array_equal(model.transform(X), model.transform(X))
    assert_array_equal(model.reconstruction_error(X)[::-1], model.reconstruction_error(X[::-1]))
    assert_array_equal(model.sample(5, random_state=1), model.sample(5, random_state=1))
    assert (model.sample(5) != model.sample(5)).all()
    assert model.sample(noise=False).dtype == dtype


@pytest.mark.parametrize("X", [np.full((9, 3), 0.5), np.eye(2, 3), [[0.5, 1], [0.5, 2], [0.5, 4]]])
def test_degenerate_tables_give_finite_rows_that_keep_their_constants(X):
    new = VariationalAutoencoder(max_epochs=50, random_state=0).fit(X).sample(20)
    constant = np.ptp(X, axis=0) == 0
    assert np.isfinite(new).all()
    assert (new[:, constant] == np.asarray(X)[0, constant]).all()


def test_divergence_is_reported(iris):
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        VariationalAutoencoder(learning_rate=10, max_epochs=20, random_state=0).fit(iris)


def test_bad_sample_sizes_are_refused(iris):
    model = VariationalAutoencoder(max_epochs=1, learning_rate=1e-6).fit(np.tile(iris, 50))
    for n_samples, cause in [(0, "n_samples"), (2.5, "n_samples"), (2 * 10**9, "memory")]:
        with pytest.raises((TypeError, ValueError), match=cause):
            model.sample(n_samples)
