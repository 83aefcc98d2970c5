"""`untaught.sklearn` against scikit-learn itself."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, decomposition, metrics, mixture
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from tests.storage.files import loaded, saved
from untaught import sklearn as ours

THEIRS = {
    name: getattr(home, name)
    for name in ours.__all__
    for home in (cluster, decomposition, mixture, metrics)
    if hasattr(home, name)
}
CLASSES = [name for name in THEIRS if name[0].isupper()]


def signature(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ours.__all__)
def test_the_signature_is_scikit_learns(name):
    assert signature(getattr(ours, name)) == signature(THEIRS[name])


@pytest.mark.parametrize("name", CLASSES)
def test_it_has_every_attribute_and_keeps_its_parameters_through_a_fit_and_a_file(name, iris):
    model = getattr(ours, name)()
    before = model.get_params()
    with warnings.catch_warnings(action="ignore"):
        theirs, model = THEIRS[name]().fit(iris), model.fit(iris)
    public = [each for each in dir(theirs) if each.endswith("_") and not each.startswith("_")]
    assert [each for each in public if not hasattr(model, each)] == []
    copy = loaded(saved(model))
    assert type(copy) is type(model)
    assert model.get_params() == copy.get_params() == before
    method = "transform" if hasattr(model, "transform") else "predict_proba"
    assert_array_equal(getattr(copy, method)(iris), getattr(model, method)(iris))


@pytest.mark.parametrize("name", CLASSES)
def test_no_bad_parameter_is_ignored(name, iris):
    model = getattr(ours, name)()
    for parameter in model.get_params():
        with pytest.raises(ValueError, match=parameter):
            clone(model).set_params(**{parameter: "nonsense"}).fit(iris)


@pytest.mark.parametrize("name", ["KMeans", "PCA", "IncrementalPCA", "TruncatedSVD", "FastICA"])
def test_passes_scikit_learns_checks(name):
    weights = "a drawn start depends on the order of the rows"
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": weights for kind in ("dense", "sparse")
    }
    with warnings.catch_warnings(action="ignore"):
        check_estimator(getattr(ours, name)(), expected_failed_checks=excused)


@pytest.mark.parametrize(
    ("name", "options", "attributes"),
    [
        ("PCA", {"n_components": 2, "whiten": True}, "components_ noise_variance_ mean_"),
        ("IncrementalPCA", {}, "explained_variance_ var_ n_samples_seen_ batch_size_"),
        ("TruncatedSVD", {}, "explained_variance_ explained_variance_ratio_ singular_values_"),
        (
            "KMeans",
            {"n_clusters": 2, "init": np.eye(2, 4) + 3},
            "cluster_centers_ inertia_ n_iter_",
        ),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_answer_is_scikit_learns(iris, name, options, attributes, form):
    found, expected = (
        getattr(ours, name)(**options).fit(form(iris)),
        THEIRS[name](**options).fit(iris),
    )
    for attribute in attributes.split():
        assert_allclose(getattr(found, attribute), getattr(expected, attribute), 1e-7, 1e-12)


def test_em_from_a_given_start_is_scikit_learns(iris):
    start = {
        "weights_init": [0.5, 0.5],
        "means_init": iris[[0, 100]],
        "precisions_init": [np.eye(4)] * 2,
    }
    found, expected = (
        kind(2, **start).fit(iris) for kind in (ours.GaussianMixture, mixture.GaussianMixture)
    )
    assert found.n_iter_ == expected.n_iter_
    assert_allclose(found.covariances_, expected.covariances_, 1e-7)


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_sources_have_scikit_learns_scale(rng, whiten):
    X = rng.uniform(size=(500, 2)) @ [[3, 2], [1, 2]]
    found, expected = (
        kind(whiten=whiten, random_state=0).fit(X) for kind in (ours.FastICA, decomposition.FastICA)
    )
    assert_allclose(found.transform(X).var(axis=0), expected.transform(X).var(axis=0))
    assert_allclose(np.abs(found.whitening_), np.abs(expected.whitening_))
    assert_allclose(found.inverse_transform(found.transform(X)), X)


def test_no_seed_means_numpys_global_one(rng):
    X, state, fits = rng.random((200, 2)), np.random.get_state(), []  # noqa: NPY002
    for seed in 0, 0, 1:
        np.random.seed(seed)  # noqa: NPY002
        fits.append(ours.KMeans().fit(X).cluster_centers_.tolist())
    np.random.set_state(state)  # noqa: NPY002
    assert fits[0] == fits[1] != fits[2]


@pytest.mark.parametrize(
    "options", [{}, {"metric": "minkowski", "p": 3}, {"sample_size": 50, "random_state": 0}]
)
def test_silhouettes_are_scikit_learns(iris, options):
    labels = np.arange(150) // 50
    expected = metrics.silhouette_score(iris, labels, **options)
    assert ours.silhouette_score(iris, labels, **options) == pytest.approx(expected)
