import collections
import copy
import dataclasses
import enum
import pickle
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta, tzinfo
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
from tests.storage.models import (
    CASES,
    FRAME,
    NETWORK,
    SEQUENCES,
    TABLE,
    answers,
    fitted,
    plain,
    updated,
)


def again(model):
    return loaded(saved(model))


def test_the_cases_cover_every_public_model():
    public = [getattr(u, name) for name in u.__all__]
    models = {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)}
    assert {type(case.model) for case in CASES.values()} == models - {u.Forecaster}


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
    return list(map(inside, value)) if isinstance(value, list | tuple) else plain(value)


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
            model = updated(model, name)
        elif hasattr(model, "partial_fit") and name != "pca-wide":
            model.partial_fit(case.X[:20])
        elif hasattr(model, "warm_start"):
            model.set_params(warm_start=True).fit(
                case.X[::2], **{k: v[::2] for k, v in case.options.items()}
            )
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


Size, Side = enum.IntEnum("Size", "small large"), enum.Enum("Side", {"L": "l", "R": "r"}, type=str)
Pair = collections.namedtuple("Pair", "a b")
ALIKE = {
    "int enum": np.array(list(Size), object),
    "text enum": np.array(list(Side), object),
    "named tuple": np.fromiter([Pair(1, 2), Pair(1, np.datetime64("2020"))], object),
    "quarter hours": np.arange(2).astype("M8[15m]"),
    "long double": np.arange(2, dtype=np.longdouble),
}


@pytest.mark.parametrize("labels", ALIKE.values(), ids=ALIKE)
def test_some_labels_come_back_as_the_plain_values_that_they_equal(labels):
    model = u.CategoricalMixture(1).fit(X := np.tile(labels, 6)[:, None])
    assert_array_equal(again(model).score_samples(X), model.score_samples(X))
    if not isinstance(labels[0], Pair):
        model = u.RNNClassifier(hidden_size=2, max_epochs=1).fit(SEQUENCES, X[:, 0])
        assert again(model).classes_.tolist() == labels.tolist()


def test_a_label_that_would_come_back_as_another_is_refused():
    class Seasonal(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=1 + moment.fold)

    with pytest.raises(TypeError, match="of type datetime"):
        saved(u.CategoricalMixture(1).fit([[datetime(2020, 1, 1, tzinfo=Seasonal())]] * 3))


@pytest.mark.parametrize("name", ["kmeans", "fuzzy", "map"])
def test_labels_may_be_left_out(name):
    model = copy.deepcopy(fitted(name))
    del model.labels_
    assert answers(again(model), name) == answers(model, name)
    del model.cluster_centers_
    with pytest.raises(ValueError, match=r"lacks the attributes \['cluster_centers_'\]"):
        saved(model)


def test_pandas_is_needed_only_for_its_own_labels(tmp_path):
    for name in "kmeans", "ar", "categorical":
        u.save(fitted(name), tmp_path / name)
    code = (
        "import sys; sys.modules['pandas'] = None; from untaught import load\n"
        "print(load('kmeans').feature_names_in_, load('ar').n_features_in_); load('categorical')"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert result.stdout.split() == b"['a' 'b' 'c' 'd'] 0".split()
    assert b"pandas Interval among its labels" in result.stderr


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
