"""k-means. The quality shown is the mean squared distance to the nearest centre."""

from functools import partial

import numpy as np
import pytest

from bench import data
from bench.baseline import kmeans as twin
from bench.conftest import by

N_ITER = 20
JOBS = {
    "pixels": (data.pixels, 64),
    "table": (data.table, 20),
    "patches": (data.patches, 256),
    "embeddings": (data.embeddings, 1024),
}


def estimator(library):
    module = {"scikit-learn": "sklearn.cluster", "intelex": "sklearnex.cluster"}.get(
        library, library
    )
    return pytest.importorskip(module).KMeans


@pytest.fixture(params=JOBS)
def job(request):
    """The data, the number of clusters, words for both, and the quality of a set of centres."""
    load, k = JOBS[request.param]
    X = load()
    words = f"{request.param} {len(X):,} × {X.shape[1]}, k {k}, {X.dtype}"
    return X, k, words, lambda centers: twin.assign(X, centers)[1].mean(dtype=np.float64)


def start(X, k):
    """Distinct rows, drawn at random."""
    rng = np.random.default_rng(0)
    return rng.permutation(np.unique(X[rng.choice(len(X), 2 * k, replace=False)], axis=0))[:k]


def faiss_lloyd(X, centers):
    faiss = pytest.importorskip("faiss")
    k, d = centers.shape
    model = faiss.Kmeans(d, k, niter=N_ITER, max_points_per_centroid=len(X))
    model.train(X, init_centroids=centers.astype(np.float32))
    return model.centroids


def super_lloyd(quantizer, X, centers):
    """SuperKMeans takes no start: it draws random rows, as `start` does."""
    model = pytest.importorskip("superkmeans").SuperKMeans(
        *centers.shape,
        hierarchical=False,
        quantizer=quantizer,
        iters=N_ITER,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        early_termination=False,
    )
    return model.train(X.astype(np.float32, copy=False))


def estimator_lloyd(library, X, centers):
    model = estimator(library)(len(centers), init=centers, n_init=1, max_iter=N_ITER, tol=0)
    return model.fit(X).cluster_centers_


LLOYD = {
    "NumPy": lambda X, centers: twin.lloyd(X, centers, N_ITER)[0],
    **{name: partial(estimator_lloyd, name) for name in ("untaught", "scikit-learn", "intelex")},
    "faiss": faiss_lloyd,
    **{f"SuperKMeans {q}": partial(super_lloyd, q) for q in ("f32", "sq8", "lvq4", "rabitq")},
}


@by(*LLOYD)
def test_lloyd(measure, job, library):
    X, k, words, quality = job
    if X.dtype == np.float64 and library.startswith(("faiss", "Super")):
        pytest.skip("float32 only")
    if X.shape[1] < 128 and library.endswith(("sq8", "lvq4", "rabitq")):
        pytest.skip("quantized modes are meant for embeddings")
    call = partial(LLOYD[library], X, start(X, k))
    measure(f"k-means, {N_ITER} iterations: {words}", call, quality)


@by("untaught", "scikit-learn", "intelex")
def test_default_fit(measure, job, library):
    X, k, words, quality = job
    model = estimator(library)(k, random_state=0)
    measure(f"k-means, default fit: {words}", lambda: model.fit(X).cluster_centers_, quality)


@by("untaught", "scikit-learn", "intelex", "NumPy")
def test_restarts(measure, library):
    X, rng = data.iris(), np.random.default_rng(0)

    def restart_twin():
        return min(twin.lloyd(X, twin.greedy_seeds(X, 3, rng), 300)[2] for _ in range(10))

    def restart():
        options = {"refine": False} if library == "untaught" else {}
        return model(3, n_init=10, random_state=0, **options).fit(X).inertia_

    model = None if library == "NumPy" else estimator(library)
    measure(
        "k-means, 10 restarts: iris, k 3", restart if model else restart_twin, lambda v: v / 150
    )


@by("untaught", "scikit-learn")
def test_iris_optima(measure, library):
    """Our default against ten restarts. The quality is the mean inertia."""
    options = {} if library == "untaught" else {"n_init": 10}
    models = [estimator(library)(k, random_state=0, **options) for k in range(3, 21)]
    job = "k-means, default against 10 restarts: iris, k 3 to 20"
    measure(job, lambda: [model.fit(data.iris()).inertia_ for model in models], np.mean)


@by("untaught", "scikit-learn", "intelex", "NumPy")
@pytest.mark.parametrize("use", ["predict", "predict 1 row", "transform"])
def test_use(measure, job, library, use):
    X, k, words, _ = job
    centers, method = start(X, k), use.split()[0]
    if library == "NumPy":
        call = partial(twin.assign if method == "predict" else twin.distances, centers=centers)
    else:
        call = getattr(estimator(library)(k, init=centers, max_iter=1).fit(X[: 4 * k]), method)
    measure(f"k-means, {use}: {words}", partial(call, X[:1] if "1 row" in use else X))
