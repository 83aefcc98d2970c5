"""k-means of TF-IDF rows. The quality shown is the mean squared distance to the nearest centre."""

from functools import partial

import pytest

from bench import texts
from bench.baseline import sparse_kmeans as twin
from bench.conftest import by

N_CLUSTERS, N_ITER = 50, 20
dtypes = pytest.mark.parametrize("dtype", ["float64", "float32"])


def k_means(library, **options):
    module = "sklearn.cluster" if library == "scikit-learn" else library
    return pytest.importorskip(module).KMeans(N_CLUSTERS, **options)


def job(step, X):
    return (
        f"Sparse k-means, {step}: TF-IDF {X.shape[0]:,} × {X.shape[1]:,}, k {N_CLUSTERS}, {X.dtype}"
    )


@by("untaught", "NumPy", "scikit-learn")
@dtypes
def test_lloyd(measure, library, dtype):
    X = texts.documents().astype(dtype)
    start = X[:N_CLUSTERS].toarray()

    def inertia():
        if library == "NumPy":
            return twin.lloyd(X, start, N_ITER)[1]
        return k_means(library, init=start, max_iter=N_ITER, tol=0).fit(X).inertia_

    measure(job(f"{N_ITER} iterations", X), inertia, lambda total: total / X.shape[0])


@by("untaught", "scikit-learn")
def test_default_fit(measure, library):
    X = texts.documents()
    fit = partial(k_means(library, random_state=0).fit, X)
    measure(job("default fit", X), fit, lambda model: model.inertia_ / X.shape[0])


@by("untaught", "scikit-learn")
@pytest.mark.parametrize("method", ["predict", "transform"])
def test_new_rows(measure, library, method):
    X = texts.documents()
    model = k_means(library, init=X[:N_CLUSTERS].toarray(), max_iter=3, tol=0).fit(X)
    measure(job(method, X), partial(getattr(model, method), X))
