"""k-means. The quality shown is the mean squared distance to the nearest centre."""

from functools import partial

import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans

from bench import data, texts
from bench.baseline import kmeans as twin
from bench.conftest import by
from untaught import KMeans, backend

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


def mean_square(X):
    return lambda centers: backend.assign(X, centers)[1].mean(dtype=np.float64)


def faiss_default(X, k):
    model = pytest.importorskip("faiss").Kmeans(X.shape[1], k, niter=10)
    model.train(X)
    return model.centroids


MANY = {
    "embeddings": (partial(data.embeddings, 200_000, 256), 4096),
    "sentences": (texts.sentence_embeddings, 512),
}


@by("untaught", "faiss")
@pytest.mark.parametrize("name", MANY)
def test_many_centers(measure, name, library):
    """Our default against faiss's ten iterations."""
    X, k = MANY[name][0](), MANY[name][1]
    ours = KMeans(k, random_state=0)
    call = (
        partial(faiss_default, X, k) if library == "faiss" else lambda: ours.fit(X).cluster_centers_
    )
    measure(f"k-means, many centres: {name} {len(X):,} × {X.shape[1]}, k {k}", call, mean_square(X))


@by("untaught", "SuperKMeans")
@pytest.mark.parametrize("k", [4096, 16_384])
@pytest.mark.filterwarnings("ignore:KMeans did not converge")
def test_rough_centers(measure, k, library):
    """The quickest centres and labels: two levels, against SuperKMeans' defaults."""
    X = data.embeddings(200_000, 256)

    def ours():
        return KMeans(k, init="hierarchical", max_iter=1, random_state=0).fit(X).cluster_centers_

    def theirs():
        model = pytest.importorskip("superkmeans").SuperKMeans(k, X.shape[1])
        model.assign(X, centers := model.train(X))
        return centers

    job = f"k-means, hierarchical: embeddings 200,000 × 256, k {k}"
    measure(job, ours if library == "untaught" else theirs, mean_square(X))


@by("untaught", "scikit-learn", "intelex")
@pytest.mark.parametrize("name", ["embeddings", "sentences"])
def test_cosine(measure, name, library):
    """The rows have unit length, so the peers' Euclidean fit serves. The quality is 1 - cos."""
    X = data.embeddings(50_000, 384) if name == "embeddings" else texts.sentence_embeddings()
    options = {"metric": "cosine"} if library == "untaught" else {}
    model = estimator(library)(40, random_state=0, **options)

    def quality(centers):
        return 1 - (X @ centers.T / np.linalg.norm(centers, axis=1)).max(axis=1).mean(dtype=float)

    job = f"k-means, default cosine: {name} {len(X):,} × 384, k 40"
    measure(job, lambda: model.fit(X).cluster_centers_, quality)


@by("untaught", "NumPy", "faiss")
@pytest.mark.parametrize("n_samples", [1, 32])
def test_serving(measure, n_samples, library):
    """Each contender prepares the centres once."""
    centers, X = np.split(data.embeddings(4096 + n_samples), [4096])
    if library == "untaught":
        call = partial(KMeans(4096, init=centers, max_iter=0).fit(centers).predict, X)
    elif library == "faiss":
        index = pytest.importorskip("faiss").IndexFlatL2(768)
        index.add(centers)
        call = partial(index.search, X, 1)
    else:
        half_norms = (centers**2).sum(axis=1) / 2

        def call():
            return (half_norms - X @ centers.T).argmin(axis=1)

    measure(f"k-means, serving {n_samples} of 768 columns, k 4096", call)


@by("untaught", "scikit-learn")
def test_small_batches(measure, library):
    X = data.embeddings(8640)
    model = (KMeans if library == "untaught" else MiniBatchKMeans)(1024, init=X[:1024], n_init=1)
    model.partial_fit(X[:8000])
    job = "k-means, partial_fit: 20 of 32 × 768, k 1024"
    measure(job, lambda: [model.partial_fit(batch) for batch in np.split(X[8000:], 20)])


@by("untaught", "untaught without gaps")
def test_gaps(measure, library):
    X, share = data.table(100_000), 0.03 * (library == "untaught")
    gappy = np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)
    model = KMeans(8, init=X[:8], max_iter=N_ITER, tol=0)
    measure("k-means, 3% gaps: table 100,000 × 16, k 8", partial(model.fit, gappy))


@by("untaught", "untaught on float32")
@pytest.mark.parametrize("kind", ["float16", "uint8"])
def test_narrow(measure, kind, library):
    X = np.clip(800 * data.embeddings(50_000, 384) + 128, 0, 255).round()
    X = X.astype(kind) if library == "untaught" else X
    model = KMeans(100, init=X[:100], max_iter=N_ITER, tol=0)
    measure(f"k-means on {kind}: embeddings 50,000 × 384, k 100", partial(model.fit, X))


@by("untaught", "scikit-learn")
def test_one_column(measure, library):
    """Our exact answer, against ten restarts."""
    X = np.random.default_rng(0).lognormal(size=(10**6, 1))
    model = estimator(library)(8, n_init=10, random_state=0)
    measure(
        "k-means, one column: 1,000,000, k 8", lambda: model.fit(X).cluster_centers_, mean_square(X)
    )
