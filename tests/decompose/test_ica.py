import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from bench.baseline import decompose as twin
from tests.contract import TableContract
from untaught import ICA

MIXING = np.array([[4, 1, 2, 0.5], [1, 3, -1, 1], [0.5, -1, 2, 1], [1, 0.2, 0, -1.5]])


def sources(n_samples):
    rng, t = np.random.default_rng(0), np.arange(n_samples)
    return np.column_stack(
        [
            np.sin(t / 3),
            np.sign(np.sin(t / 7.1)),
            rng.laplace(size=n_samples),
            rng.random(n_samples),
        ]
    )


def worst_match(found, true):
    correlations = np.corrcoef(found.T, true.T)[: found.shape[1], found.shape[1] :]
    return np.abs(correlations).max(axis=0).min()


class TestICA(TableContract):
    model = ICA(random_state=0)
    exact_across_threads = False

    def data(self, n):
        return (np.round(sources(n) @ MIXING * 64) / 64,)

    def long_fit(self):
        noise = np.random.default_rng(0).standard_normal((50_000, 100))
        return ICA(max_iter=10**6, tol=0, random_state=0), (noise,)


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
def test_recovers_the_sources_from_any_start(dtype, fun):
    S = sources(4000)
    for seed in range(10):
        ica = ICA(fun=fun, random_state=seed)
        assert worst_match(ica.fit_transform((S @ MIXING).astype(dtype)), S) > 0.995
        assert ica.converged_


def test_order_and_signs_do_not_depend_on_the_seed():
    X = sources(4000) @ MIXING
    first, second = (ICA(random_state=seed).fit(X) for seed in (1, 2))
    assert_allclose(first.mixing_, second.mixing_, atol=1e-2)
    assert (np.diff(np.linalg.norm(first.mixing_, axis=0)) < 0).all()


def test_attributes_describe_the_transform():
    X = sources(500) @ MIXING + 7
    ica = ICA(random_state=0).fit(X)
    found = ica.transform(X)
    assert_allclose(found, (X - ica.mean_) @ ica.components_.T, atol=1e-12)
    assert_allclose(np.cov(found.T), np.eye(4), atol=1e-12)
    assert_allclose(found @ ica.mixing_.T + ica.mean_, X)
    assert_allclose(ica.inverse_transform(found), X)


def test_reaches_the_fixed_point_of_its_twin():
    X = sources(2000) @ MIXING
    found = ICA(tol=1e-13, random_state=0).fit_transform(X)
    assert worst_match(found, X @ twin.ica(X, 4, 50, seed=0).T) > 1 - 1e-10


@pytest.mark.parametrize("wanted", [None, 4])
@pytest.mark.parametrize("extra", [lambda X: np.full(len(X), 0.1), lambda X: X[:, 0] - X[:, 2]])
def test_a_constant_or_redundant_channel(dtype, wanted, extra):
    S = sources(4000)
    X = (S @ MIXING + 300).astype(dtype)
    found = ICA(wanted, random_state=0).fit_transform(np.insert(X, 1, extra(X), axis=1))
    assert found.shape == S.shape
    assert worst_match(found, S) > 0.995


def test_channels_in_very_different_units(dtype):
    S = sources(4000)
    X = (S @ MIXING * [1e-9, 1, 1e9, 1e3]).astype(dtype)
    ica = ICA(random_state=0).fit(X)
    assert worst_match(ica.transform(X), S) > 0.995
    assert_allclose((ica.inverse_transform(ica.transform(X)) - X) / X.std(axis=0), 0, atol=1e-4)


def test_more_sources_than_the_data_has():
    X = sources(500)[:, :2] @ MIXING[:2]
    with pytest.warns(UserWarning, match="only 2 independent columns"):
        assert ICA(3, random_state=0).fit(X).n_components_ == 2
    with pytest.raises(ValueError, match="constant"):
        ICA().fit(np.ones((9, 2)))


def test_says_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 iter"):
        assert not ICA(max_iter=1, random_state=0).fit(sources(500) @ MIXING).converged_


def cube(y, factor):
    return factor * y**3, 3 * factor * np.square(y).mean(axis=-1)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize(
    ("fun", "fun_args"), [("logcosh", {"alpha": 1.7}), ("exp", None), (cube, {"factor": 2})]
)
@pytest.mark.parametrize("n_sources", [3, 6])
def test_from_one_start_it_ends_where_scikit_learn_does(rng, algorithm, fun, fun_args, n_sources):
    X = rng.laplace(size=(3000, n_sources)) @ rng.standard_normal((n_sources, n_sources))
    options = {"algorithm": algorithm, "fun": fun, "fun_args": fun_args, "tol": 1e-12}
    ica = ICA(**options, w_init=np.eye(n_sources)).fit(X)
    white = (X - ica.mean_) @ ica.whitening_.T
    theirs = FastICA(**options, whiten=False, w_init=np.eye(n_sources)).fit_transform(white)
    # Damped steps may find the sources in another order, which moves deflation's a little.
    least = 0.999 if algorithm == "deflation" else 1 - 1e-8
    assert worst_match(ica.transform(X), theirs) > least
    rotated = ICA(**options, whiten=False, w_init=np.eye(n_sources)).fit(white)
    assert_allclose(rotated.components_ @ rotated.mixing_, np.eye(n_sources), atol=1e-12)
    assert worst_match(rotated.transform(white), theirs) > least
