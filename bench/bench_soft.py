"""Twenty iterations from one start, on groups that overlap so much that none stops early."""

import numpy as np
import pytest
from sklearn import mixture

import untaught
from bench.baseline import soft as twin

ITERATIONS = 20
by = pytest.mark.by


def groups(n, d, k, dtype):
    """Rows and starting centres. Centres lie about five standard deviations apart."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((k, d)) * 3.5 / np.sqrt(d)
    X = (centers[rng.integers(k, size=n)] + rng.standard_normal((n, d))).astype(dtype)
    return X, X[: 4 * k].reshape(4, k, d).mean(axis=0)


@pytest.fixture(
    params=[
        (100_000, 16, 10, "float64", 2),
        (100_000, 16, 10, "float64", 1.5),
        (200_000, 3, 5, "float32", 2),
        (5_000, 200, 20, "float32", 1.2),
        (150, 4, 3, "float64", 2),
    ],
    ids=str,
)
def fuzzy(request, measure):
    """Times `fit(X, start, m)`, which returns centres. The quality is the mean objective."""
    n, d, k, dtype, m = request.param
    X, start = groups(n, d, k, dtype)

    def objective(centers):
        return (
            np.sum(twin.fuzzy_memberships(X, centers, m) ** m * twin.squared_distances(X, centers))
            / n
        )

    job = f"Fuzzy c-means, {n:,} × {d}, k {k}, m {m}, {dtype}"
    return X, start, m, lambda fit: measure(job, fit, objective)


@by("untaught")
def test_fuzzy(fuzzy):
    X, start, m, run = fuzzy
    model = untaught.FuzzyCMeans(len(start), m=m, init=start, max_iter=ITERATIONS, tol=0)
    run(lambda: model.fit(X).cluster_centers_)


@by("NumPy")
def test_fuzzy_twin(fuzzy):
    X, start, m, run = fuzzy

    def fit():
        centers, weights = start, np.ones(len(X), X.dtype)
        for _ in range(ITERATIONS):
            centers = twin.fuzzy_step(X, weights, centers, m)
        return centers

    run(fit)


@by("scikit-fuzzy")
def test_fuzzy_scikit_fuzzy(fuzzy):
    cmeans = pytest.importorskip("skfuzzy").cmeans
    X, start, m, run = fuzzy
    memberships = twin.fuzzy_memberships(X, start, m).T.copy()
    run(lambda: cmeans(X.T, len(start), m, 0, ITERATIONS + 1, init=memberships)[0])


@pytest.fixture(
    params=[
        (100_000, 16, 8, "float64", "full"),
        (100_000, 16, 8, "float64", "diag"),
        (100_000, 16, 8, "float32", "full"),
        (100_000, 16, 8, "float32", "diag"),
        (100_000, 2, 5, "float64", "full"),
        (5_000, 128, 6, "float64", "full"),
        (20_000, 40, 12, "float64", "tied"),
        (150, 4, 3, "float64", "full"),
    ],
    ids=str,
)
def gaussian(request, measure):
    """The quality is the mean log-likelihood."""
    n, d, k, dtype, kind = request.param
    X, means = groups(n, d, k, dtype)
    precisions = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    options = {
        "covariance_type": kind,
        "tol": 0,
        "max_iter": ITERATIONS,
        "weights_init": np.full(k, 1 / k, dtype),
        "means_init": means,
        "precisions_init": precisions[kind].astype(dtype),
    }
    job = f"Gaussian mixture, {n:,} × {d}, k {k}, {kind}, {dtype}"
    return X, k, options, lambda fit, score=lambda model: model.score(X): measure(job, fit, score)


@by("untaught")
def test_gaussian(gaussian):
    X, k, options, run = gaussian
    run(lambda: untaught.GaussianMixture(k, **options).fit(X))


@by("NumPy")
def test_gaussian_twin(gaussian):
    X, _, options, run = gaussian
    if options["covariance_type"] == "tied":
        pytest.skip("the kernel is that of full covariances")

    def fit():
        state = options["weights_init"], options["means_init"], options["precisions_init"]
        for _ in range(ITERATIONS):
            state = twin.gaussian_step(X, np.ones(len(X), X.dtype), *state)
        return state

    run(fit, lambda state: twin.gaussian_posteriors(X, *state)[1].mean())


@by("scikit-learn")
def test_gaussian_scikit_learn(gaussian):
    X, k, options, run = gaussian
    run(lambda: mixture.GaussianMixture(k, init_params="random_from_data", **options).fit(X))


@by("gmmx")
def test_gaussian_gmmx(gaussian):
    gmmx, jax = pytest.importorskip("gmmx"), pytest.importorskip("jax")
    X, _, options, run = gaussian
    kind = options["covariance_type"]
    if kind == "tied":
        pytest.skip("gmmx has no tied covariance")
    names = "means_init", "precisions_init", "weights_init"
    singles = (options[name].astype(np.float32) for name in names)  # it has no float64
    start = gmmx.GaussianMixtureModelJax.from_squeezed(*singles, kind)
    fitter, rows = gmmx.EMFitter(tol=0, max_iter=ITERATIONS), jax.numpy.asarray(X)
    fit = jax.jit(lambda rows, start: fitter.fit(rows, start).gmm)  # so as to compile only once
    run(lambda: jax.block_until_ready(fit(rows, start)), lambda model: model.score(rows))


@pytest.fixture(
    params=[(100_000, 30, 2, 8), (50_000, 30, 5, 8), (2_000, 500, 2, 4), (300, 8, 3, 3)], ids=str
)
def categorical(request, measure):
    """Each contender draws its own start. The quality is the mean log-likelihood."""
    n, d, n_levels, k = request.param
    rng = np.random.default_rng(0)
    bounds = rng.dirichlet([d / 15] * n_levels, (k, d)).cumsum(axis=2)
    X = (rng.random((n, d, 1)) > bounds[rng.integers(k, size=n)]).sum(axis=2)
    job = f"Categorical mixture, {n:,} × {d} items of {n_levels} levels, k {k}"
    return X, k, lambda fit, score=lambda model: model.score(X): measure(job, fit, score)


@by("untaught")
def test_categorical(categorical):
    X, k, run = categorical
    model = untaught.CategoricalMixture(k, n_init=1, max_iter=ITERATIONS, tol=0, random_state=0)
    run(lambda: model.fit(X))


@by("NumPy")
def test_categorical_twin(categorical):
    X, k, run = categorical
    n_levels = X.max(axis=0) + 1

    def fit():
        indicators = twin.one_hot(X, n_levels)
        state = np.full(k, 1 / k), np.random.default_rng(0).uniform(0.5, 1, (n_levels.sum(), k))
        for _ in range(ITERATIONS):
            state = twin.latent_step(indicators, n_levels, np.ones(len(X)), *state)
        return indicators, *state

    run(fit, lambda fitted: twin.latent_posteriors(*fitted)[1].mean())


@by("StepMix")
def test_categorical_stepmix(categorical):
    stepmix = pytest.importorskip("stepmix")
    X, k, run = categorical
    model = stepmix.StepMix(
        k,
        measurement="binary" if X.max() == 1 else "categorical",
        max_iter=ITERATIONS,
        abs_tol=0,
        random_state=0,
        verbose=0,
        progress_bar=0,
    )
    run(lambda: model.fit(X))
