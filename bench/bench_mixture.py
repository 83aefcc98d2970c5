"""Mixtures of tables with gaps or mixed columns, default fits, and the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture
from sklearn.datasets import load_iris

import untaught
from bench import data
from bench.baseline import soft as twin
from bench.bench_soft import ITERATIONS, groups

by = pytest.mark.by
TWENTY = {"n_init": 1, "max_iter": ITERATIONS, "tol": 0, "random_state": 0}


def stepmix_of(k, measurement):
    quiet = {"verbose": 0, "progress_bar": 0, "random_state": 0}
    StepMix = pytest.importorskip("stepmix").StepMix
    return StepMix(k, measurement=measurement, max_iter=ITERATIONS, abs_tol=0, **quiet)


@pytest.fixture(params=[("diag", 0.1), ("full", 0.03)], ids=str)
def gappy(request, measure):
    """Each contender draws its own start. The quality is the mean log-likelihood."""
    form, share = request.param
    complete, means = groups(100_000, 16, 8, "float64")
    X = np.where(np.random.default_rng(1).random(complete.shape) < share, np.nan, complete)
    job = f"Mixture with {share:.0%} gaps, 100,000 × 16, k 8, {form}"
    return X, form, means, lambda fit, score=lambda model: model.score(X): measure(job, fit, score)


@by("untaught")
def test_gaps(gappy):
    X, form, _, run = gappy
    run(lambda: untaught.GaussianMixture(8, covariance_type=form, **TWENTY).fit(X))


@by("NumPy")
def test_gaps_twin(gappy):
    X, form, means, run = gappy
    if form != "full":
        pytest.skip("the twin has full covariances")

    def posteriors(priors, *spreads):
        return twin.bayes(np.log(priors) + twin.marginal_log_densities(X, *spreads))

    def fit():
        state = np.full(8, 1 / 8), means, np.tile(np.eye(16), (8, 1, 1))
        for _ in range(ITERATIONS):
            state = twin.gappy_step(X, posteriors(*state)[0], *state[1:])
        return state

    run(fit, lambda state: posteriors(*state)[1].mean())


@by("StepMix")
def test_gaps_stepmix(gappy):
    X, form, _, run = gappy
    if form != "diag":
        pytest.skip("it takes gaps only with diagonal covariances")
    model = stepmix_of(8, "gaussian_diag_nan")
    run(lambda: model.fit(X))


@pytest.fixture
def mixed(measure):
    """Ten numbers and ten categories of four levels, as codes."""
    X, _ = groups(100_000, 20, 8, "float64")
    table = pd.DataFrame(X[:, :10]).add_prefix("x")
    table = table.join(pd.DataFrame(np.digitize(X[:, 10:], [-1, 0, 1])).add_prefix("c"))
    job = "Mixed mixture, 100,000 × (10 + 10), k 8, diag"
    return table, lambda fit: measure(job, fit, lambda model: model.score(table))


@by("untaught")
def test_mixed(mixed):
    table, run = mixed
    model = untaught.Mixture(8, categorical=range(10, 20), covariance_type="diag", **TWENTY)
    run(lambda: model.fit(table))


@by("StepMix")
def test_mixed_stepmix(mixed):
    table, run = mixed
    parts = {"x": "gaussian_diag", "c": "categorical"}
    model = stepmix_of(8, {name: {"model": kind, "n_columns": 10} for name, kind in parts.items()})
    run(lambda: model.fit(table))


def unequal():
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(0, 1, 9000), rng.normal(3, 1, 1000)])[:, None]


TABLES = {
    "iris": (lambda: load_iris().data, 3),
    "10,000 × 1": (unequal, 2),
    "20,000 × 16": (lambda: groups(20_000, 16, 8, "float64")[0], 8),
    "table": (lambda: data.table(100_000), 8),
}


@pytest.fixture(params=TABLES)
def default(request, measure):
    load, k = TABLES[request.param]
    X, job = load(), f"Gaussian mixture, default fit: {request.param}, k {k}"
    return X, k, lambda fit: measure(job, fit, lambda model: model.score(X))


@by("untaught")
def test_default(default):
    X, k, run = default
    run(lambda: untaught.GaussianMixture(k, random_state=0).fit(X))


@by("scikit-learn")
def test_default_scikit_learn(default):
    """One start, run until it is as converged."""
    X, k, run = default
    run(lambda: mixture.GaussianMixture(k, tol=1e-7, max_iter=10_000, random_state=0).fit(X))


@by("untaught")
def test_bootstrap(measure):
    X = np.digitize(groups(1785, 12, 3, "float64")[0], [-1, 0, 1])
    model = untaught.CategoricalMixture(3, random_state=0).fit(X)
    job = "Bootstrap, 200 fits of 1,785 × 12 items, k 3"
    measure(job, lambda: model.parameter_table(X), lambda table: table["standard_error"].mean())
