import copy
import dataclasses
import enum
import os
import pickle
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import untaught as u
from tests.storage.files import loaded, saved
from tests.storage.models import CASES, FRAME, NETWORK, SEQUENCES, TABLE, answers, fitted, plain


def again(model):
    return loaded(saved(model))


def test_the_cases_cover_every_public_model():
    public = [getattr(u, name) for name in u.__all__]
    models = {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert {type(case.model) for case in CASES.values()} == models


@pytest.mark.parametrize("name", CASES)
def test_every_answer_is_identical(name):
    model, data = fitted(name), saved(fitted(name))
    assert answers(loaded(data), name) == answers(model, name)
    assert answers(pickle.loads(pickle.dumps(loaded(data))), name) == answers(model, name)
    assert saved(loaded(data)) == data


def inside(value):
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if "links" in parts:  # an autoencoder's output weights are kept once, in its decoder
            del parts["weights"]
        return {name: inside(part) for name, part in parts.items()}
    return plain(value)


@pytest.mark.parametrize("name", CASES)
def test_private_state_is_rebuilt_exactly(name):
    before, after = vars(fitted(name)), vars(again(fitted(name)))
    assert {key: inside(after[key]) for key in after} == {
        key: inside(before[key]) for key in before
    }


@pytest.mark.parametrize("name", CASES)
def test_learning_goes_on_alike(name):
    case, results = CASES[name], []
    for model in copy.deepcopy(fitted(name)), again(fitted(name)):
        if hasattr(model, "update"):
            model.update([30, np.nan, 31], **{key: X[:3] for key, X in case.options.items()})
        elif hasattr(model, "partial_fit") and name != "pca-wide":
            model.partial_fit(case.X[:20])
        elif hasattr(model, "warm_start"):
            model.set_params(warm_start=True).fit(case.X[::2])
        else:
            model.fit(case.X, **case.options)
        results.append(answers(again(model), name))
    assert results[0] == results[1]


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu", "elu"])
@pytest.mark.parametrize("kind", [u.Autoencoder, u.VariationalAutoencoder])
@pytest.mark.parametrize(("size", "hidden"), [(1, 17), (16, (128, 5)), (3, ())])
def test_every_layout_of_an_autoencoder(kind, size, hidden, activation):
    model = kind(size, hidden_sizes=hidden, activation=activation, learning_rate=1e-4, **NETWORK)
    model.set_params(**({"noise": 0.1} if kind is u.Autoencoder else {})).fit(TABLE)
    assert_array_equal(again(model).transform(TABLE), model.transform(TABLE))
    assert_array_equal(again(model).reconstruction_error(TABLE), model.reconstruction_error(TABLE))


def test_parameters_that_were_set_after_the_fit_are_kept_apart_from_it():
    model = copy.deepcopy(fitted("kmeans")).set_params(n_clusters=7, metric="cosine")
    assert answers(again(model), "kmeans") == answers(model, "kmeans")


PARIS = ZoneInfo("Europe/Paris")
LEVELS = {
    "text": ["", "$array", "naïve\0\ud800"],
    "mixed": [True, 2**80, -1.5, float("inf"), "x", b"\xff", (1, ("a", None)), frozenset([1])],
    "exact": [Decimal("1.10"), uuid.UUID(int=5)],
    "dates": [date(2020, 2, 29), time(12, 30), timedelta(-1, 2, 3), datetime(2020, 1, 1, 1)],
    "zoned": [datetime(2020, 10, 25, 1, tzinfo=PARIS), datetime(2020, 1, 1, tzinfo=UTC)],
    "stamps": pd.date_range("2020-01-01 00:00:00.000000001", periods=2, tz=PARIS),
    "spans": pd.to_timedelta([-1, 5]),
    "periods": pd.period_range("2020", periods=2, freq="Q"),
    "bins": pd.interval_range(0, 2, closed="left"),
}


@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_levels_keep_their_types(levels):
    X = pd.DataFrame({"x": pd.Series(list(levels) * 3, dtype=object), "empty": None})
    model = u.CategoricalMixture(1).fit(X)
    assert repr(again(model).categories_) == repr(model.categories_)
    assert_array_equal(again(model).score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("dtype", [bool, "u1", ">i4", "f2", "U3", "S3", "M8[D]", "m8[ns]", object])
def test_classes_keep_their_type(dtype):
    y = (np.arange(12) % 2).astype(dtype)
    model = u.RNNClassifier(hidden_size=2, max_epochs=1).fit(SEQUENCES, y)
    assert again(model).classes_.dtype.name == model.classes_.dtype.name
    assert_array_equal(again(model).predict(SEQUENCES), model.predict(SEQUENCES))


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_a_random_generator_goes_on_where_it_was(kind, bits):
    model = u.GaussianMixture(2, random_state=kind(getattr(np.random, bits)(0))).fit(TABLE)
    twin = again(model)
    assert type(twin.random_state) is kind
    assert plain(twin.sample(5)) == plain(model.sample(5))


@pytest.mark.parametrize("init", [FRAME[:2], TABLE[:2].tolist(), TABLE[:2].astype(object)])
def test_array_parameters_and_numpy_numbers(init):
    model = u.KMeans(np.int64(2), init=init, tol=np.float32(0.1)).fit(TABLE)
    assert_array_equal(clone(again(model)).fit(TABLE).cluster_centers_, model.cluster_centers_)


def test_the_choice_of_output_is_kept():
    model = u.PCA(2).set_output(transform="pandas").fit(FRAME)
    pd.testing.assert_frame_equal(again(model).transform(FRAME), model.transform(FRAME))


def test_what_cannot_be_saved_whole_is_refused():
    class PCA(u.PCA):
        pass

    for other in PCA().fit(TABLE), make_pipeline(u.PCA()).fit(TABLE), "model.npz":
        with pytest.raises(TypeError, match="own models"):
            saved(other)
    with pytest.raises(NotFittedError):
        saved(u.PCA())
    with pytest.raises(TypeError, match="of type Ward"):
        saved(u.CategoricalMixture(1).fit([[ward] for ward in enum.Enum("Ward", "a b")]))
    model = u.PCA().fit(TABLE)
    model.extra_ = 1
    with pytest.raises(ValueError, match=r"no place for its attributes \['extra_'\]"):
        saved(model)


def test_the_file_is_a_plain_npz_at_the_very_path_given(tmp_path):
    u.save(fitted("categorical"), tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    with np.load(tmp_path / "model", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())
        assert b"untaught." not in arrays["model"].item()
    assert isinstance(u.load(str(tmp_path / "model")), u.CategoricalMixture)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_save_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    u.save(fitted("pca"), path := tmp_path / "model.npz")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        u.save(fitted("kmeans"), path)
    assert os.listdir(tmp_path) == ["model.npz"] and isinstance(u.load(path), u.PCA)


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_over_a_file_keeps_its_links_and_its_privacy(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    u.save(fitted("pca"), tmp_path / "link")
    assert isinstance(u.load(tmp_path / "private"), u.PCA)
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        u.save(fitted("pca"), tmp_path / "nowhere" / "model.npz")
    with pytest.raises(OSError, match="directory"):
        u.save(fitted("pca"), tmp_path)
    with pytest.raises(FileNotFoundError):
        u.load(tmp_path / "model.npz")
