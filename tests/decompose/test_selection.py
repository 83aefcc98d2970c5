from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.contract import TableContract
from untaught import FeatureSelector


class TestFeatureSelector(TableContract):
    model = FeatureSelector(2)

    def answer(self, model, data):
        if not isinstance(model, FeatureSelector):
            return model.transform(data[0])
        return model.reconstruction_error(data[0]) ** 0.5

    def in_unit_scale(self, answer, scale):
        return answer / scale

    def long_fit(self):
        return FeatureSelector(1000), (np.random.default_rng(0).random((2500, 2000)),)


def explained(X, columns):
    """The variance that a regression on the columns explains."""
    Z = X - X.mean(axis=0)
    return np.square(Z[:, columns] @ np.linalg.lstsq(Z[:, columns], Z)[0]).sum() / (len(X) - 1)


@given(st.sampled_from([6, 40]), st.integers(1, 4), st.integers(0, 999))
def test_reports_what_each_column_adds_and_no_exchange_is_better(n_samples, count, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_samples, 8)) @ rng.standard_normal((8, 8))
    selector = FeatureSelector(count).fit(X)
    chosen = selector.selected_.tolist()
    expected = [explained(X, chosen[: i + 1]) for i in range(count)]
    assert_allclose(np.cumsum(selector.explained_variance_), expected)
    left = X.var(axis=0, ddof=1).sum() - expected[-1]
    assert_allclose(selector.reconstruction_error(X).sum() * 8 / (n_samples - 1), left)
    for kept in combinations(chosen, count - 1):
        assert max(explained(X, [*kept, j]) for j in range(8)) <= expected[-1] * (1 + 1e-6)


def test_an_exchange_undoes_a_greedy_first_choice(rng):
    a, b, noise = rng.standard_normal((3, 2000))
    X = np.column_stack([a + b + 0.3 * noise, 3 * a, 3 * b])
    assert FeatureSelector(1).fit(X).selected_.tolist() == [0]
    assert sorted(FeatureSelector(2).fit(X).selected_) == [1, 2]


def test_copies_and_constants_come_last(rng, dtype):
    a, b = rng.standard_normal((2, 100))
    X = np.column_stack([np.full(100, 0.1), a, a, b / 100]).astype(dtype)
    selector = FeatureSelector(4).fit(X)
    assert selector.selected_.tolist() == [1, 3, 2, 0]
    assert_array_equal(selector.explained_variance_[2:], 0)
    assert FeatureSelector(0.9999999).fit(X).selected_.tolist() == [1, 3]
    assert FeatureSelector().fit(X[:, :1]).explained_variance_ratio_.tolist() == [0]


@pytest.mark.parametrize(("share", "count"), [(0.9, 1), (0.95, 2), (0.99, 3)])
def test_a_share_of_the_variance(iris, share, count):
    assert FeatureSelector(share).fit(iris).n_features_ == count


def test_scaling_makes_units_irrelevant(iris):
    plain, skewed = (FeatureSelector(2, scale=True).fit(iris * u) for u in (1, [1e9, 1e-9, 1, 5]))
    assert_array_equal(skewed.selected_, plain.selected_)
    assert_allclose(skewed.explained_variance_ratio_, plain.explained_variance_ratio_)


def test_keeps_columns_as_they_are_with_their_names(iris):
    table = pd.DataFrame(iris, columns=list("abcd"))
    selector = FeatureSelector(2).set_output(transform="pandas").fit(table)
    assert selector.get_support().tolist() == [True, False, True, False]
    pd.testing.assert_frame_equal(selector.transform(table), table[["a", "c"]])
    assert_allclose(selector.inverse_transform(iris[:, [0, 2]])[:, [0, 2]], iris[:, [0, 2]])
    assert [line[0] for line in selector.summary().splitlines()[3:]] == ["c", "a"]


@pytest.mark.parametrize("seed", [144, *range(5)])
def test_exchanges_end_where_rounding_promises_gains(seed):
    rng = np.random.default_rng(seed)
    assert FeatureSelector().fit(rng.normal(size=(4, 30))).n_features_ <= 3
    curves = np.exp(-np.square(np.linspace(0, 1, 50) - rng.random((200, 1))) * 2)
    assert FeatureSelector(8).fit(curves).explained_variance_ratio_.sum() > 1 - 1e-9
