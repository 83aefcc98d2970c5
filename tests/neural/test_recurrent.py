import _thread
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from bench.baseline import rnn as twin
from tests.contract import Contract, read_only, unaligned
from untaught import RNNClassifier, RNNRegressor
from untaught.neural._training import Recipe, Trainer
from untaught.neural.recurrent.layout import Layout
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Loss, Stack

cells = pytest.mark.parametrize("cell", ["elman", "gru", "lstm"])


def noise(*shape):
    """On a grid of 1/64, so that adding an offset rounds nothing."""
    return np.round(np.random.default_rng(0).standard_normal(shape) * 64) / 64


def ragged(n, longest=12):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(length) for length in rng.integers(2, longest + 1, n)]


def quick(kind=RNNRegressor, **parameters):
    return kind(**{"max_epochs": 3, "random_state": 0} | parameters)


def frames(X):
    return [pd.DataFrame(x, columns=["a", "b"]) for x in X]


FORMS = {
    "nested lists": np.ndarray.tolist,
    "list of arrays": list,
    "tuple of arrays": tuple,
    "values of a dictionary": lambda X: dict(enumerate(X)).values(),
    "int64": lambda X: X.astype(np.int64),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "pandas tables": frames,
    "polars tables": lambda X: [pl.DataFrame(x, orient="row") for x in X],
    "arrow tables": lambda X: [pa.table(x) for x in frames(X)],
    "arrow lists": lambda X: pa.array(X.tolist()),
    "polars lists": lambda X: pl.Series(X.tolist()),
    "xarray": xr.DataArray,
    "pandas series of arrays": lambda X: pd.Series(list(X)),
}


class SequenceContract(Contract):
    n_large = 1000

    def long_fit(self):
        model = clone(self.model).set_params(max_epochs=10**6, early_stopping=False)
        return model, self.data(self.n_large)

    @pytest.mark.parametrize("form", FORMS)
    def test_ordinary_input_gives_the_same_answer(self, form, small):
        X, y = small[0] * 64, small[1]
        assert_array_equal(self.fitted_answer((FORMS[form](X), y)), self.fitted_answer((X, y)))

    @pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, list, lambda X: pl.Series(list(X))])
    def test_one_feature_needs_no_axis(self, form, small):
        X, y = small[0][:, :, :1], small[1]
        assert_array_equal(self.fitted_answer((form(X[:, :, 0]), y)), self.fitted_answer((X, y)))

    @pytest.mark.parametrize(("scale", "offset"), [(1e12, 0), (1e-12, 0), (1, 1.7e9)])
    def test_units_and_offsets_do_not_matter(self, small, scale, offset):
        answer = self.fitted_answer((small[0] * scale + offset, small[1]))
        assert_allclose(answer, self.fitted_answer(small), atol=1e-4)

    def test_float32_stays_float32(self, small):
        assert self.fitted_answer([part.astype(np.float32) for part in small]).dtype == np.float32

    def test_a_sequence_is_answered_alike_in_any_company(self, small):
        X = [x[: 1 + i % 8] for i, x in enumerate(small[0])]
        model = clone(self.model).fit(X, small[1])
        alone = np.concatenate([self.answer(model, ([x],)) for x in X])
        assert_allclose(self.answer(model, (X,)), alone, atol=1e-6)

    @pytest.mark.parametrize(("cell", "word"), [(np.nan, "NaN"), (np.inf, "inf"), ("?", r"\?")])
    def test_a_bad_cell_is_located(self, small, cell, word):
        X = frames(small[0].astype(object))
        X[5].loc[3, "b"] = cell
        with pytest.raises(ValueError, match=f"Sequence 5.*{word}.*row 3, column 'b'"):
            clone(self.model).fit(X, small[1])

    def test_column_names_are_kept_and_checked(self, small):
        X = frames(small[0])
        model = clone(self.model).fit(X, small[1])
        assert model.feature_names_in_.tolist() == ["a", "b"]
        with pytest.raises(ValueError, match="feature names"):
            model.predict([X[0].iloc[:, ::-1]])
        with pytest.raises(ValueError, match="Sequence 1 of X has the columns"):
            model.predict([X[0], X[1].iloc[:, ::-1]])

    @pytest.mark.parametrize(
        "form",
        [
            lambda X, names: xr.DataArray(X, {"feature": names}, ["case", "step", "feature"]),
            lambda X, names: [pa.table(list(x.T), names) for x in X],
        ],
    )
    def test_features_in_another_order_are_refused(self, small, form):
        model = clone(self.model).fit(form(small[0], ["a", "b"]), small[1])
        with pytest.raises(ValueError, match="same order"):
            model.predict(form(small[0], ["b", "a"]))

    def test_targets_in_another_order_are_refused(self, small):
        with pytest.raises(ValueError, match="different order"):
            clone(self.model).fit(pd.DataFrame(small[0][:, :, 0]), pd.Series(small[1])[::-1])

    def test_steps_that_are_named_columns_must_keep_their_order(self, small):
        X = pd.DataFrame(small[0][:, :, 0]).add_prefix("day")
        with pytest.raises(ValueError, match="another order"):
            clone(self.model).fit(X, small[1]).predict(X.iloc[:, ::-1])

    def test_sequences_of_one_step_get_a_warning(self, small):
        with pytest.warns(UserWarning, match="nothing recurs") as caught:
            clone(self.model).fit(small[0][:, :1], small[1])
        assert caught[0].filename == __file__

    def test_works_under_grid_search(self, small):
        X = [x[: 2 + i % 7] for i, x in enumerate(small[0])]
        search = GridSearchCV(self.model, {"cell": ["elman", "lstm"]}, cv=2, error_score="raise")
        assert search.fit(X, small[1]).predict(X).shape == small[1].shape


class TestRegressor(SequenceContract):
    model = quick()

    def data(self, n):
        X = noise(n, 8, 2)
        return X, X[:, -3:, 0].sum(axis=1)

    def answer(self, model, data):
        return model.predict(data[0])


class TestClassifier(SequenceContract):
    model = quick(RNNClassifier, cell="lstm")

    def data(self, n):
        X = noise(n, 8, 2)
        return X, X[:, -3:, 0].argmax(axis=1)

    def answer(self, model, data):
        return model.predict_proba(data[0])


@cells
def test_predictions_are_those_of_the_exported_weights(isa, cell):
    X = noise(21, 150, 2)
    X, y = (X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1)), np.resize([1, -1], (21, 150, 1))
    model = quick(cell=cell, hidden_size=70, n_layers=2, max_epochs=1).fit(X, y)
    weights = model.weights_
    expected = twin.rnn_forward(cell, weights, X)[0] @ weights["weight_out"].T + weights["bias_out"]
    assert_allclose(model.predict(X), expected, atol=1e-4)
    assert_allclose(model.predict(X[:1]), expected[:1], atol=1e-4)


@cells
def test_a_running_sum_is_learned_from_sequences_of_any_length(cell):
    X = ragged(400)
    y = [1000 + 50 * x.cumsum() for x in X]
    model = quick(cell=cell, max_epochs=40).fit(X[:300], y[:300])
    assert [part.shape for part in model.predict(X[300:])] == [x.shape for x in X[300:]]
    assert model.score(X[300:], y[300:]) > 0.98
    assert model.loss_curve_[-1] < model.loss_curve_[0] / 10


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_the_first_of_forty_steps_is_remembered(cell):
    X = noise(2800, 40)
    y = np.where(X[:, 0] > 0, "up", "down")
    model = quick(RNNClassifier, cell=cell, max_epochs=15).fit(X[:2500], y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.95


def test_defaults_do_not_overfit_a_small_noisy_set():
    X = noise(600, 10, 3)
    y = X[:, -1, 0] + X[:, -2, 1] + np.random.default_rng(1).standard_normal(600)
    assert RNNRegressor(random_state=0).fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.35


def test_targets_keep_their_shape_and_a_column_is_the_same_fit():
    X, y = noise(40, 5, 2), noise(40, 5, 3)
    for targets in (y, y[:, 0], y[:, :, 0], y[:, 0, 0], y[:, 0, :1]):
        assert quick().fit(X, targets).predict(X).shape == targets.shape
    flat, column = quick().fit(X, y[:, 0, 0]), quick().fit(X, y[:, 0, :1])
    assert_array_equal(flat.predict(X), column.predict(X)[:, 0])
    assert_array_equal(quick().fit(list(X), list(y)).predict(X), quick().fit(X, y).predict(X))


def test_targets_of_any_size_and_constant_ones_come_back_in_their_units():
    X, y = noise(40, 5), noise(40)
    expected = quick().fit(X, y).predict(X)
    predicted = quick().fit(X, np.column_stack([y + 1.7e9])).predict(X.astype(np.float32))
    assert_allclose(predicted[:, 0] - 1.7e9, expected, atol=1e-4)
    assert_array_equal(quick().fit(X, np.full(40, 42.5)).predict(X), 42.5)


@pytest.mark.parametrize(
    "classes", [["b", "a", "c"], [True, False], [-7, 10**12], [0.5, 1.5], ["1", "01", "nan"]]
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_any_labels_come_back_as_they_were(classes, form):
    codes = np.arange(18) % len(classes)
    X, y = np.column_stack([codes, codes]), [classes[code] for code in codes]
    model = quick(RNNClassifier, max_epochs=100).fit(X, form(y))
    assert model.classes_.tolist() == sorted(classes)
    assert model.predict(X).tolist() == y
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_every_step_can_have_a_class():
    X = ragged(200)
    y = [np.where(np.diff(x, prepend=0) > 0, "rise", "fall") for x in X]
    model = quick(RNNClassifier, max_epochs=40).fit(X[:150], y[:150])
    assert model.predict_proba(X[:1])[0].shape == (len(X[0]), 2)
    assert model.score(X[150:], y[150:]) > 0.93


@pytest.mark.parametrize("every_step", [False, True])
def test_very_long_sequences_train_in_bounded_memory(every_step):
    X = noise(2, 100_000, 1)
    y = np.roll(X, 2, axis=1) if every_step else [0, 1]
    tracemalloc.start()
    try:
        model = quick(max_epochs=10 if every_step else 1, learning_rate=0.02).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6  # the whole tape would take three times that
    assert not every_step or model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("job", "n", "length"),
    [("loss", 10**6, 100), *((job, n, 10**7) for job in ("loss", "prediction") for n in (1, 32))],
)
def test_ctrl_c_is_seen_inside_one_piece_of_work(job, n, length):
    """Each job is one call of a kernel, which would run for many minutes."""
    stack = Stack.random(
        Layout("lstm", 1, 256, 1, 1, "last"), 10, np.random.default_rng(0), silent=False
    )
    data = Sequences.at(np.zeros((length, 1), np.float32), np.zeros(n), length)
    network = stack.learner(data, Loss("squared error", np.zeros((n, 1), "f4")), n, truncation=20)
    trainer = Trainer(network, Recipe(1, n, 0.01), np.random.default_rng(0))
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        stack.predict(data) if job == "prediction" else trainer.loss(np.arange(n))


def test_tables_of_targets_or_among_arrays_must_agree_in_their_columns():
    X = frames(noise(4, 3, 2))
    swapped = [*X[:3], X[3][["b", "a"]]]
    with pytest.raises(ValueError, match="Sequence 3 of y has the columns"):
        quick().fit(X, swapped)
    with pytest.raises(ValueError, match="Sequence 3 of X has the columns"):
        quick().fit([X[0].to_numpy(), *swapped[1:]], range(4))


def test_a_model_of_steps_is_scored_on_what_it_predicts():
    X = ragged(9)
    model = quick().fit(iter(X), (x.cumsum() for x in X))
    block = noise(3, 5)
    assert model.score(block, model.predict(block), sample_weight=[1, 0, 2]) == 1
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(block, block, sample_weight=[1, 2])


def test_huge_whole_labels_stay_apart_and_one_hot_ones_are_explained():
    X, labels = noise(6, 4), [-1, 2**63, 2**63 + 1]
    model = quick(RNNClassifier).fit(X, 2 * labels)
    assert model.classes_.tolist() == labels
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    with pytest.raises(ValueError, match="argmax"):
        model.fit(X, np.eye(3)[[0, 1, 2, 0, 1, 2]])


def test_a_wild_rate_leaves_finite_weights_and_a_warning():
    X, y = noise(64, 30, 2), noise(64)
    with pytest.warns(UserWarning, match="learning_rate"):
        model = quick(cell="elman", learning_rate=10, early_stopping=False).fit(X, y)
    assert all(np.isfinite(w).all() for w in model.weights_.values())
    assert np.isfinite(model.predict(X * 1e300)).all()


def test_two_networks_built_first_and_fitted_later_are_equal():
    X, y, models = noise(40, 5), noise(40), [quick(), quick()]
    assert len({pickle.dumps(model.fit(X, y).weights_) for model in models}) == 1


@pytest.mark.parametrize(
    ("X", "y", "words"),
    [
        (np.ones(5), np.ones(5), "RNNForecaster"),
        ([], [], "not empty"),
        ([[1, 2], []], [1, 2], "Sequence 1 of X.*empty"),
        ([np.ones((3, 2)), np.ones((2, 3))], [1, 2], "3 features, but sequence 0 has 2"),
        (np.ones((2, 3)), [1, 2, 3], "2 sequences, but y has targets for 3"),
        (np.ones((2, 3)), None, "y is None"),
        (np.ones((2, 3)), [1, np.nan], "y contains NaN.*row 1"),
        (np.ones((2, 3)), np.ones((2, 4, 1)), "4 steps.*has 3"),
        ([[1, 2], [1, 2, 3]], [[1, 2], [1]], "Sequence 1 has 3 steps in X, but 1 in y"),
        ([[1, 2], [1, 2, 3]], [[1, 2], [1, np.inf, 3]], "Sequence 1 of y.*row 1"),
    ],
)
def test_bad_data_is_named(X, y, words):
    with pytest.raises(ValueError, match=words):
        quick().fit(X, y)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (["a"] * 30, "two classes"),
        (["a", np.nan, "b"] * 10, "missing.*row 1"),
        (pd.array(["a", "b", None] * 10, "string"), "missing.*row 2"),
        (np.ma.masked_equal([0, 1, 2] * 10, 2), "missing.*row 2"),
        (np.linspace(0, 1, 30), "RNNRegressor"),
    ],
)
def test_bad_labels_are_named(y, words):
    with pytest.raises(ValueError, match=words):
        quick(RNNClassifier).fit(noise(30, 4), y)


def test_a_lone_table_and_a_huge_network_are_refused():
    X, y = noise(9, 4, 2), noise(9)
    with pytest.raises(ValueError, match=r"pass \[X\]"):
        quick().fit(X, y).predict(X[0])
    with pytest.raises(ValueError, match=r"hidden_size.*GB"):
        quick(hidden_size=10**7).fit(X, y)
