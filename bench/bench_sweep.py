"""Every public call on tables of random shape, type and layout: `python -m bench -k bench_sweep`.

SWEEP_SEED draws other cases, and SWEEP_CASES sets their number for each call. Set OMP_NUM_THREADS
or UNTAUGHT_ISA to sweep one thread or another build. The networks and ARIMA, whose inputs are not
tables, have sweeps of their own: `-k rnn_sweep` and `-k series_sweep`.
"""

import os
import zlib
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from bench.baseline import decompose, kmeans, silhouette, soft, som

SEED, N_CASES = int(os.environ.get("SWEEP_SEED", 0)), int(os.environ.get("SWEEP_CASES", 10))
MOST_CELLS = 3e7
LAYOUTS = {"C": np.asarray, "Fortran": np.asfortranarray, "DataFrame": pd.DataFrame}
N_ITER = 10


def named(library, module, name):
    return getattr(
        import_module("untaught" if library == "untaught" else f"sklearn.{module}"), name
    )


def backend(name):
    return getattr(import_module("untaught.backend"), name)


# Each of these takes a contender, the table, and k of its rows, and returns the call to time.


def assign(library, X, start):
    if library == "scikit-learn":
        return partial(named(library, "metrics", "pairwise_distances_argmin_min"), X, start)
    return partial(kmeans.assign if library == "NumPy" else backend("assign"), X, start)


def update_centers(library, X, start):
    labels = np.random.default_rng(0).integers(len(start), size=len(X))
    function = kmeans.update_centers if library == "NumPy" else backend("update_centers")
    return partial(function, X, labels, len(start))


def fuzzy_memberships(library, X, start):
    function = soft.fuzzy_memberships if library == "NumPy" else backend("fuzzy_memberships")
    return partial(function, X, start + 0.01, 2)


def lloyd(library, X, start):
    if library == "NumPy":
        return partial(kmeans.lloyd, X, start, N_ITER)
    model = named(library, "cluster", "KMeans")(len(start), init=start, max_iter=N_ITER, tol=0)
    return partial(model.fit, X)


def kmeans_fit(library, X, start):
    return partial(named(library, "cluster", "KMeans")(len(start), random_state=0).fit, X)


def kmeans_use(method, library, X, start):
    model = named(library, "cluster", "KMeans")(len(start), init=start).fit(start)
    return partial(getattr(model, method), X)


def fuzzy_fit(library, X, start):
    if library == "NumPy":
        weights = np.ones(len(X), start.dtype)
        return lambda: [soft.fuzzy_step(X, weights, start + 0.01, 2) for _ in range(N_ITER)]
    model = named(library, "", "FuzzyCMeans")(len(start), init=start + 0.01, max_iter=N_ITER, tol=0)
    return partial(model.fit, X)


def gaussian(kind, method, library, X, start):
    options = {"max_iter": N_ITER, "tol": 0, "reg_covar": 1e-2, "random_state": 0}
    model = named(library, "mixture", "GaussianMixture")(
        len(start), covariance_type=kind, **options
    )
    return partial(getattr(model if method == "fit" else model.fit(X), method), X)


def map_fit(library, X, start):
    rows = int(len(start) ** 0.5)
    shape = rows, len(start) // rows
    if library == "NumPy":
        places = np.argwhere(np.ones(shape))
        return partial(som.train, X, start[: len(places)], places, np.geomspace(3, 1, N_ITER))
    return partial(named(library, "", "SelfOrganizingMap")(shape, max_iter=N_ITER).fit, X)


def silhouettes(library, X, start):
    labels = np.arange(len(X)) % min(len(start) + 1, len(X) - 1)
    if library == "NumPy":
        return partial(silhouette.silhouette_samples, X, labels)
    return partial(named(library, "metrics", "silhouette_samples"), X, labels)


def pca(method, library, X, start):
    count = min(len(start), X.shape[1])
    if library == "NumPy":
        return partial(decompose.pca, X, count)
    model = named(library, "decomposition", "PCA")(count)
    return partial(getattr(model if method == "fit" else model.fit(X), method), X)


def ica(library, X, start):
    kind = named(library, "decomposition", "ICA" if library == "untaught" else "FastICA")
    return partial(kind(min(len(start), X.shape[1]), max_iter=N_ITER, tol=0, random_state=0).fit, X)


def pairs(n, d, k):
    return n * k * (d + 20)


def covariances(n, d, k):
    return k * (n + d) * (d + 20) ** 2


def factorisation(n, d, k):
    return n * (d + 20) * min(n, d)


BOTH, TWIN, PEER = ("NumPy", "scikit-learn"), ("NumPy",), ("scikit-learn",)
CALLS = {  # the call, its rivals, its cost, and the most of that which the rivals get through soon
    "assign": (assign, BOTH, pairs, 1e10),
    "update_centers": (update_centers, TWIN, lambda n, d, k: n * d, 2e7),
    "fuzzy_memberships": (fuzzy_memberships, TWIN, pairs, 3e8),
    "KMeans from a start": (lloyd, BOTH, pairs, 2e9),
    "KMeans.fit": (kmeans_fit, PEER, pairs, 4e8),
    "KMeans.predict": (partial(kmeans_use, "predict"), PEER, pairs, 1e10),
    "KMeans.transform": (partial(kmeans_use, "transform"), PEER, pairs, 1e9),
    "FuzzyCMeans.fit": (fuzzy_fit, TWIN, pairs, 5e7),
    "GaussianMixture.fit, full": (partial(gaussian, "full", "fit"), PEER, covariances, 3e8),
    "GaussianMixture.fit, diag": (partial(gaussian, "diag", "fit"), PEER, pairs, 5e7),
    "GaussianMixture.predict": (partial(gaussian, "full", "predict"), PEER, covariances, 3e8),
    "SelfOrganizingMap.fit": (map_fit, TWIN, lambda n, d, k: pairs(n + k, d, k), 1e9),
    "silhouette_samples": (silhouettes, BOTH, lambda n, d, k: pairs(n, d + 200, n), 4e9),
    "PCA.fit": (partial(pca, "fit"), BOTH, factorisation, 2e9),
    "PCA.transform": (partial(pca, "transform"), PEER, factorisation, 2e9),
    "ICA.fit": (ica, PEER, factorisation, 2e8),
}


def cases():
    for name, (_, rivals, cost, most) in CALLS.items():
        rng, count = np.random.default_rng([SEED, zlib.crc32(name.encode())]), 0
        while count < N_CASES:
            n, d, k = (10 ** rng.uniform([1, 0, 0], [7, 3.6, 4])).astype(int).tolist()
            if 2 * k <= n and n * d <= MOST_CELLS and cost(n, d, k) <= most:
                count += 1
                case = name, n, d, k, rng.choice(["float32", "float64"]), rng.choice(list(LAYOUTS))
                for library in ("untaught", *rivals):
                    yield pytest.param(library, *case, marks=pytest.mark.by(library))


@pytest.mark.parametrize(("library", "name", "n", "d", "k", "dtype", "layout"), list(cases()))
def test_sweep(measure, library, name, n, d, k, dtype, layout):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), dtype)
    X += rng.standard_normal((12, d), dtype)[rng.integers(12, size=n)]
    table = LAYOUTS[layout](X)
    call = CALLS[name][0](library, np.asarray(table) if library == "NumPy" else table, X[:k].copy())
    measure(f"{name}: {n:,} × {d:,}, k {k:,}, {dtype}, {layout}", call, budget=0.03)
