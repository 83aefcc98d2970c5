"""Directions, tokens, padding, weights, warm starts and small sets, in the sequence models."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.baseline import rnn as twin
from tests.contract import threads
from tests.neural.test_recurrent import noise, quick, ragged
from untaught import RNNClassifier, RNNRegressor

WORDS = np.array(["good", "bad", "the", "a", "film", "plot"])


def sentences(n):
    """And whether each has more of "good" than of "bad"."""
    rng = np.random.default_rng(0)
    X = [WORDS[rng.integers(6, size=size)].tolist() for size in rng.integers(2, 9, n)]
    return X, [x.count("good") > x.count("bad") for x in X]


def padded(X, filler=np.nan):
    longest = max(map(len, X))
    return np.array([[*x, *[filler] * (longest + 1 - len(x))] for x in X])


@pytest.mark.parametrize("pooling", ["last", "mean", "max"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_codes_and_predictions_are_those_of_the_exported_weights(isa, pooling, bidirectional):
    X, lengths = noise(21, 150, 2), np.random.default_rng(0).integers(1, 151, 21)
    used = np.arange(150) < lengths[:, None]
    X = (X - X[used].mean(axis=0)) / X[used].std(axis=0)
    listed, y = [x[:n] for x, n in zip(X, lengths, strict=True)], noise(21)
    model = quick(hidden_size=9, n_layers=2, pooling=pooling, bidirectional=bidirectional)
    weights = model.fit(listed, (y - y.mean()) / y.std()).weights_
    outputs = twin.rnn_forward("gru", weights, X, lengths)[0]
    codes = (outputs * twin.pooling_shares(pooling, outputs, lengths, 9)).sum(axis=1)
    assert_allclose(model.transform(listed), codes, atol=1e-5)
    expected = codes @ weights["weight_out"][0] + weights["bias_out"]
    assert_allclose(model.predict(listed), expected, atol=1e-5)


@pytest.mark.parametrize(("bidirectional", "low", "high"), [(True, 0.95, 1), (False, -1, 0.1)])
def test_only_a_bidirectional_network_sees_the_next_step(bidirectional, low, high):
    X = ragged(400)
    y = [np.append(x[1:], 0) for x in X]
    model = quick(bidirectional=bidirectional, max_epochs=20).fit(X[:300], y[:300])
    assert low < model.score(X[300:], y[300:]) < high
    assert model.transform(X).shape == (400, 64 if bidirectional else 32)


def test_tokens_are_learned_and_unseen_ones_have_a_place():
    X, y = sentences(600)
    model = quick(RNNClassifier, max_epochs=30).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.95
    assert model.categories_[0].tolist() == sorted(WORDS)
    assert model.weights_["weight_embedding"].shape == (7, 32)
    new = model.predict_proba([["good", word, "good"] for word in ("zzz", "yyy", None)])
    assert_array_equal(new, new[[0, 0, 0]])
    assert new[0, 1] > 0.9
    with pytest.warns(UserWarning, match="not seen.*such as [A-Z]+"):
        model.predict([[word.upper() for word in x] for x in X])


@pytest.mark.parametrize(
    "form",
    [
        lambda X: [np.array(x) for x in X],
        lambda X: [pd.Series(x) for x in X],
        lambda X: [pd.Categorical(x) for x in X],
        lambda X: [pd.DataFrame({"word": x}) for x in X],
        lambda X: [pl.DataFrame({"word": x}) for x in X],
        lambda X: [pa.table({"word": x}) for x in X],
        lambda X: [pd.Categorical(np.searchsorted(sorted(WORDS), x)) for x in X],
        lambda X: ["".join(word[0] for word in x) for x in X],
        lambda X: pd.Series(["".join(word[0] for word in x) for x in X]),
        lambda X: padded(X, None),
        lambda X: pd.DataFrame(padded(X, None)),
        pd.Series,
        pl.Series,
        pa.array,
    ],
)
def test_tokens_in_any_container_give_the_same_answer(form):
    X, y = sentences(20)
    expected = quick().fit(X, y).predict(X)
    assert_array_equal(quick().fit(form(X), y).predict(form(X)), expected)


@pytest.mark.parametrize("spacing", [3, 10**12])
def test_integer_ids_are_tokens_only_if_declared(spacing):
    X, y = sentences(20)
    ids = [np.searchsorted(sorted(WORDS), x) * spacing for x in X]
    declared = quick(categorical=True).fit(ids, y)
    assert_array_equal(declared.predict(ids), quick().fit(X, y).predict(X))
    unseen = declared.predict(np.array([[0, 1], [0, -1], [0, -7], [0, 2**63 - 1]]))
    assert_array_equal(unseen, unseen[0])
    assert quick().fit(ids, y).categories_ == []


@pytest.mark.parametrize("categorical", [None, ["sign"], [0]])
def test_tokens_and_numbers_go_together(categorical):
    rng = np.random.default_rng(0)
    values, signs = rng.normal(size=(300, 6)), rng.choice([-1, 1], (300, 6))
    words = signs if categorical else np.where(signs > 0, "plus", "minus")
    X = [pd.DataFrame({"sign": w, "size": v + 1000}) for w, v in zip(words, values, strict=True)]
    y = (values * signs)[:, :, None]
    model = quick(categorical=categorical, max_epochs=30).fit(X[:250], y[:250])
    assert model.score(X[250:], y[250:]) > 0.95


def test_each_token_can_have_a_label():
    X = sentences(200)[0]
    y = [["start", *x[:-1]] for x in X]
    assert quick(RNNClassifier, max_epochs=40).fit(X, y).score(X, y) > 0.99


def test_trailing_nan_is_padding():
    X = ragged(30)
    y = [x.sum() for x in X]
    for options in {}, {"points_per_step": 3}:
        expected = quick(**options).fit(X, y).predict(X)
        assert_array_equal(quick(**options).fit(padded(X), y).predict(padded(X)), expected)
    with pytest.raises(ValueError, match=r"Sequence 1 of X.*NaN.*row 1"):
        quick().fit([[1, 2, np.nan], [1, np.nan, 3]], [1, 2])
    with pytest.raises(ValueError, match="Sequence 0 of X is empty"):
        quick().fit([[np.nan, np.nan], [1, 3]], [1, 2])


def test_results_at_padded_steps_are_missing():
    X = ragged(30)
    y = [x.cumsum() for x in X]
    expected = padded(quick().fit(X, y).predict(X))
    assert_array_equal(quick().fit(padded(X), y).predict(padded(X)), expected)
    model = quick().fit(padded(X), padded(y)[:, :, None])
    assert_array_equal(model.predict(padded(X))[:, :, 0], expected)
    signs = padded([np.sign(x).astype(int) for x in X], 0)
    model = quick(RNNClassifier).fit(padded(X), signs)
    assert model.classes_.tolist() == [-1, 1]
    assert_array_equal(model.predict(padded(X)).mask, signs == 0)
    assert model.score(padded(X), signs) == model.score(X, [np.sign(x) for x in X])


@pytest.mark.parametrize("every_step", [False, True])
def test_a_weight_of_zero_is_absence_and_equal_weights_are_none(every_step):
    X = ragged(40)
    y = [x.cumsum() if every_step else x.sum() for x in X]
    expected = quick().fit(X[1:], y[1:]).predict(X)
    weighted = quick().fit([X[0] * 1e9, *X[1:]], [y[0] + 1e9, *y[1:]], [0] + [7] * 39)
    np.testing.assert_equal(weighted.predict(X), expected)


def test_weights_set_the_answer_where_the_sequences_are_alike():
    X, y = np.ones((40, 3)), np.array(["rare"] * 10 + ["usual"] * 30)
    options = {"max_epochs": 150, "batch_size": 40, "early_stopping": False}

    def share(sample_weight=None, **more):
        model = quick(RNNClassifier, **options, **more).fit(X, y, sample_weight)
        return model.predict_proba(X[:1])[0, 0]

    found = share(), share(class_weight="balanced"), share(class_weight={"rare": 9})
    assert_allclose([*found, share(np.where(y == "rare", 2, 1))], [0.25, 0.5, 0.75, 0.4], atol=0.01)
    model = quick(**options).fit(X, y == "rare", np.where(y == "rare", 2, 1))
    assert_allclose(model.predict(X[:1]), 0.4, atol=0.01)


def test_a_warm_start_goes_on_from_the_last_fit():
    X, y = sentences(200)
    model = quick(RNNClassifier, max_epochs=15, warm_start=True).fit(X, y)
    first = model.loss_curve_[0]
    assert model.fit(X[:50], y[:50]).loss_curve_[0] < first / 2
    before = model.fit([["good", "new"]], [True]).predict_proba(X)
    assert model.classes_.tolist() == [False, True]
    with pytest.raises(ValueError, match="new classes"):
        model.fit(X[:2], ["yes", "no"])
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(hidden_size=5).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def bumps(n, rng):
    """Noisy curves of 200 points with a bump or a wave somewhere."""
    X, y = 0.3 * rng.normal(size=(n, 200)), np.arange(n) % 2
    for x, label, start in zip(X, y, rng.integers(170, size=n), strict=True):
        x[start : start + 30] += 2 * np.sin(np.linspace(0, np.pi * (1 + label), 30)) ** 2
    return X, y


def test_defaults_learn_from_a_few_long_sequences_alike_on_any_threads(rng):
    (X, y), new, models = bumps(40, rng), bumps(200, rng), []
    for count in 1, 3:
        with threads(count):
            models.append(RNNClassifier(hidden_size=16, random_state=0).fit(X, y))
    assert models[0].score(*new) > 0.95
    assert models[0].points_per_step_ == 12
    assert models[0].weights_["weight_ih_l0_reverse"].shape == (8, 48, 12)
    np.testing.assert_equal(models[0].weights_, models[1].weights_)


@pytest.mark.parametrize(
    ("parameters", "X"),
    [
        ({"categorical": ["absent"]}, noise(4, 3)),
        ({"categorical": "a"}, noise(4, 3)),
        ({"points_per_step": 2}, ["ab", "ba"] * 2),
        ({"class_weight": {"absent": 2}}, noise(4, 3)),
        ({"class_weight": {0: -1}}, noise(4, 3)),
    ],
)
def test_options_that_do_not_fit_the_data_are_named(parameters, X):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        quick(RNNClassifier, **parameters).fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize("form", [str, list, lambda text: np.array(list(text), str)])
def test_an_empty_text_is_one_missing_token(form):
    texts = [empty := form(""), form("ab"), form("bba")]
    model = RNNClassifier(max_epochs=200, random_state=0).fit(texts, [0, 1, 2])
    assert model.predict(texts).tolist() == [0, 1, 2]
    assert_allclose(model.predict_proba([empty]), model.predict_proba([["unseen"]]))
    tagger = RNNClassifier(max_epochs=1).fit(texts[1:], [[0, 1], [1, 1, 0]])
    with pytest.raises(ValueError, match="empty"):
        tagger.predict(texts)


def test_codes_have_names_and_a_pipeline_can_ask_for_frames(rng):
    X = rng.random((9, 5))
    model = RNNRegressor(hidden_size=3, bidirectional=True, n_networks=2, max_epochs=1)
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas")
    assert list(pipeline.fit_transform(X, X[:, 0])) == [f"rnnregressor{j}" for j in range(12)]
