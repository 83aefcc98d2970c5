"""PCA and ICA. A PCA's quality is the worst relative error of its variances; an ICA's is the
lowest correlation of a true source with one that it found."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import untaught
from bench import data, texts
from bench.baseline import decompose as twin

by = pytest.mark.by

# name: shape, type, components, and the decay of the spectrum (1 is pure noise)
FITS = {
    "iris": ((150, 4), np.float64, 2, None),
    "tall": ((1_000_000, 32), np.float64, 8, 0.9),
    "tall DataFrame": ((1_000_000, 32), np.float64, 8, 0.9),
    "narrow": ((2_000_000, 5), np.float32, None, 0.7),
    "medium": ((5000, 100), np.float64, None, 0.9),
    "hundreds": ((50_000, 512), np.float32, 32, 0.95),
    "400 columns": ((60_000, 400), np.float32, 32, 0.95),
    "hundreds, all kept": ((50_000, 512), np.float32, None, 0.95),
    "wide": ((1000, 20_000), np.float64, 10, 0.9),
    "wide noise": ((1000, 20_000), np.float64, 10, 1),
    "wide, all kept": ((300, 10_000), np.float64, None, 0.9),
    "square": ((6000, 3000), np.float32, 20, 0.95),
}
TRANSFORMS = [
    ("iris", 1),
    ("tall", None),
    ("tall DataFrame", None),
    ("hundreds", None),
    ("wide", None),
]
MIXTURES = [(2000, 3, np.float64), (200_000, 8, np.float64), (50_000, 64, np.float32)]


@cache
def table(name):
    (n_samples, n_features), dtype, _, decay = FITS[name]
    if decay is None:
        return load_iris().data
    rng, rank = np.random.default_rng(0), min(n_features, 100)
    X = rng.random((n_samples, n_features), dtype) + 3
    if decay < 1:
        loadings = rng.standard_normal((rank, n_features)) * decay ** np.arange(rank)[:, None]
        X += rng.random((n_samples, rank), dtype) @ loadings.astype(dtype)
    return pd.DataFrame(X) if "DataFrame" in name else X


def job(verb, name, n_samples=None):
    shape, dtype, count, _ = FITS[name]
    size = f"{n_samples or shape[0]} × {shape[1]}"
    return f"PCA {verb}, {name}: {size}, k {count or 'all'}, {np.dtype(dtype)}"


def variance_error(name, variances):
    X, count = np.asarray(table(name), np.float64), min(len(variances), len(table(name)) - 1)
    if name == "square":  # the twin would take seconds
        exact = untaught.PCA(count).fit(X).explained_variance_
    else:
        exact = twin.pca(X, count)[0]
    return np.abs(variances[:count] / exact - 1).max()


def pca_of(library):
    if library == "untaught":
        return untaught.PCA
    package = {"scikit-learn": "sklearn", "intelex": "sklearnex"}[library]
    return pytest.importorskip(f"{package}.decomposition").PCA


LIBRARIES = [pytest.param(name, marks=by(name)) for name in ("untaught", "scikit-learn", "intelex")]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", FITS)
def test_pca_fit(measure, library, name):
    if library == "intelex" and name == "wide, all kept":
        pytest.skip("it takes most of a minute")
    X, model = table(name), pca_of(library)(FITS[name][2])
    measure(
        job("fit", name),
        lambda: model.fit(X),
        lambda m: variance_error(name, m.explained_variance_),
    )


@by("NumPy")
@pytest.mark.parametrize("name", [name for name in FITS if name != "square"])
def test_pca_fit_twin(measure, name):
    X = np.asarray(table(name))
    measure(job("fit", name), lambda: twin.pca(X, FITS[name][2]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("name", "n_samples"), TRANSFORMS)
def test_pca_transform(measure, library, name, n_samples):
    model, X = pca_of(library)(FITS[name][2]).fit(table(name)), table(name)[:n_samples]
    measure(job("transform", name, n_samples), lambda: model.transform(X))


@by("NumPy")
@pytest.mark.parametrize(("name", "n_samples"), TRANSFORMS[1:])
def test_pca_transform_twin(measure, name, n_samples):
    model, X = untaught.PCA(FITS[name][2]).fit(table(name)), np.asarray(table(name))
    measure(job("transform", name, n_samples), lambda: (X - model.mean_) @ model.components_.T)


@pytest.mark.parametrize("library", [*LIBRARIES[:2], pytest.param("NumPy", marks=by("NumPy"))])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sparse_pca(measure, library, dtype):
    """The quality is the variance that is explained. scikit-learn uses ARPACK on sparse tables."""
    X = texts.documents().astype(dtype)

    def variances():
        if library == "NumPy":
            return twin.sparse_pca(X, 50)[0]
        return pca_of(library)(50).fit(X).explained_variance_

    measure(f"Sparse PCA, fit: TF-IDF 50,000 × 30,000, k 50, {dtype}", variances, np.sum)


@pytest.mark.parametrize("library", LIBRARIES[:2])
def test_sparse_pca_transform(measure, library):
    X = texts.documents()
    model = pca_of(library)(50).fit(X[:3000])
    measure("Sparse PCA, transform: TF-IDF 50,000 × 30,000, k 50", lambda: model.transform(X))


@pytest.mark.parametrize("library", [LIBRARIES[0], pytest.param("NumPy", marks=by("NumPy"))])
def test_pca_with_gaps(measure, library):
    """The quality is the largest error of a mean. The twin takes as many steps as we need."""
    X = data.table(100_000)
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.03, np.nan, X)

    def mean():
        if library == "NumPy":
            return twin.pca_with_gaps(holes, 16, 6)[0]
        return untaught.PCA(4).fit(holes).mean_

    measure("PCA with 3% gaps: 100,000 × 16, k 4", mean, lambda m: np.abs(m - X.mean(0)).max())


@by("untaught")
def test_feature_selector(measure):
    X, model = data.embeddings(4000), untaught.FeatureSelector()
    measure("FeatureSelector: 4,000 × 768", lambda: model.fit(X), lambda m: m.n_features_)


def time_ica(measure, n_samples, size, dtype, unmix):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(n_samples, size))
    sources[:, ::2] = rng.random(sources[:, ::2].shape)
    X = (sources @ (rng.standard_normal((size, size)) + 2 * size**0.5 * np.eye(size))).astype(dtype)

    def worst_match(unmixing):
        correlations = np.corrcoef(unmixing @ X.T, sources.T)[:size, size:]
        return np.abs(correlations).max(axis=0).min()

    measure(f"ICA fit: {n_samples} × {size}, {np.dtype(dtype)}", lambda: unmix(X), worst_match)


@by("untaught")
@pytest.mark.parametrize("mixture", MIXTURES)
def test_ica(measure, mixture):
    time_ica(measure, *mixture, lambda X: untaught.ICA(random_state=0).fit(X).components_)


@by("NumPy")
@pytest.mark.parametrize("mixture", MIXTURES)
def test_ica_twin(measure, mixture):
    time_ica(measure, *mixture, lambda X: twin.ica(X, X.shape[1], 8, seed=0))


@by("scikit-learn")
@pytest.mark.parametrize("mixture", MIXTURES)
def test_ica_scikit_learn(measure, mixture):
    from sklearn.decomposition import FastICA

    model = FastICA(whiten_solver="eigh", random_state=0)  # its faster way to whiten
    time_ica(measure, *mixture, lambda X: model.fit(X).components_)
