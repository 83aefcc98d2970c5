import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from bench.baseline import soft as twin
from tests.contract import FORMS, Contract, check_as_scikit_learn_does
from untaught import CategoricalMixture

WEIGHTS = np.array([0.5, 0.3, 0.2])
N_LEVELS = [2, 2, 3, 5, 2, 4, 3, 2, 3, 2]
TRUTH = [np.random.default_rng(j).dirichlet([0.6] * n, 3) for j, n in enumerate(N_LEVELS)]
WORDS = np.array(["a", "b", "cc", "dd", "é"])


def draw(n, missing=0.0, seed=0):
    """Codes from the known model, with -1 for a missing cell."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(3, n, p=WEIGHTS)
    codes = np.column_stack([(rng.random((n, 1)) > p.cumsum(1)[classes]).sum(1) for p in TRUTH])
    return np.where(rng.random(codes.shape) < missing, -1, codes)


def with_nan(codes):
    return np.where(codes < 0, np.nan, codes)


def with_none(codes):
    return np.where(codes < 0, None, WORDS[codes])


def fit(X, k=3, sample_weight=None, **options):
    return CategoricalMixture(k, **{"random_state": 0} | options).fit(X, None, sample_weight)


def parameters(model):
    return model.weights_, np.concatenate(model.probabilities_, axis=1).T


class TestCategoricalMixture(Contract):
    model = CategoricalMixture(3, tol=1e-5, random_state=0)
    failing_checks = {
        "check_sample_weight_equivalence_on_dense_data": "its fits tie, and rounding picks one"
    }

    def data(self, n):
        return (draw(n),)

    def answer(self, model, data):
        return model.predict_proba(*data)

    def long_fit(self):
        return CategoricalMixture(40, n_init=500), self.data(20_000)

    @pytest.mark.parametrize("form", FORMS)
    def test_ordinary_input_gives_the_same_answer(self, form, small):
        X = small[0].astype(float)
        assert_array_equal(self.fitted_answer((FORMS[form](X),)), self.fitted_answer(small))

    def test_passes_scikit_learns_checks(self):
        check_as_scikit_learn_does(self.model, self.failing_checks)

    def test_grid_search_finds_the_number_of_classes(self):
        search = GridSearchCV(self.model, {"n_components": [1, 3], "alpha": [1]}, cv=2)
        assert search.fit(draw(600)).best_params_["n_components"] == 3


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_the_kernel_agrees_with_its_twin(isa, rng, alpha):
    for n, k in [*((n, n % 19 + 1) for n in range(150, 290, 9)), (20_000, 5)]:
        codes, weights = draw(n, 0.1), rng.uniform(0.1, 2, n)
        codes[:5] = np.arange(5)[:, None] % N_LEVELS
        X, indicators = with_nan(codes), twin.one_hot(codes, N_LEVELS)
        options = {"alpha": alpha, "n_init": 1, "tol": 0}
        before, after = (fit(X, k, weights, max_iter=count, **options) for count in (4, 5))

        posteriors, densities = twin.latent_posteriors(indicators, *parameters(before))
        assert_allclose(before.predict_proba(X), posteriors, atol=1e-12)
        assert_allclose(before.score_samples(X), densities, atol=1e-12)
        assert_array_equal(before.predict(X), posteriors.argmax(axis=1))
        priors, chances = twin.latent_step(
            indicators, N_LEVELS, weights, *parameters(before), alpha
        )
        assert_allclose(after.weights_, np.sort(priors)[::-1], atol=1e-12)
        assert_allclose(parameters(after)[1], chances[:, np.argsort(-priors)], atol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_recovers_a_known_model(missing):
    model = fit(with_nan(draw(60_000, missing)))
    assert_allclose(model.weights_, WEIGHTS, atol=0.01)
    assert_allclose(parameters(model)[1], np.concatenate(TRUTH, axis=1).T, atol=0.02)


def test_bic_finds_the_number_of_classes():
    X = draw(3000)
    assert min(range(1, 5), key=lambda k: fit(X, k, tol=1e-5).bic(X)) == 3


@pytest.mark.parametrize("seed", range(4))
def test_spare_classes_converge_by_default(seed):
    model = fit(draw(5000, seed=seed), 7)
    assert model.converged_
    assert (np.diff(model.lower_bounds_) > -1e-12).all()


@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([0, 0.01, 3]), st.floats(0, 0.7))
def test_no_iteration_lowers_the_objective(seed, k, alpha, missing):
    X, weights = with_nan(draw(40, missing, seed)), np.random.default_rng(seed).uniform(0, 2, 40)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*explain no row")
        model = fit(X, k, weights, alpha=alpha, n_init=1, tol=0, max_iter=30, random_state=seed)
    assert (np.diff(model.lower_bounds_) > -1e-12).all()


GAPPY_FORMS = {
    "objects": with_none,
    "lists with NaN": lambda c: [[cell or np.nan for cell in row] for row in with_none(c)],
    "masked text": lambda c: np.ma.masked_array(WORDS[c], c < 0),
    "masked integers": lambda c: np.ma.masked_less(c, 0),
    "variable-width text": lambda c: with_none(c).astype(np.dtypes.StringDType(na_object=None)),
    "float32": lambda c: with_nan(c).astype(np.float32),
    "dates": lambda c: with_nan(c).astype("M8[D]").astype("M8[ns]"),
    "pandas text": lambda c: pd.DataFrame(with_none(c), dtype="string"),
    "pandas objects": lambda c: pd.DataFrame(np.where(c < 0, pd.NA, WORDS[c]), dtype=object),
    "pandas categories": lambda c: pd.DataFrame(with_none(c)).astype(pd.CategoricalDtype(WORDS)),
    "pandas nullable": lambda c: pd.DataFrame(with_nan(c)).astype("Int8"),
    "polars text": lambda c: pl.DataFrame(with_none(c).tolist(), orient="row"),
    "polars categories": lambda c: GAPPY_FORMS["polars text"](c).cast(pl.Categorical),
    "polars enums": lambda c: GAPPY_FORMS["polars text"](c).cast(pl.Enum(WORDS.tolist())),
    "polars dates": lambda c: GAPPY_FORMS["polars integers"](c).cast(pl.Int32).cast(pl.Date),
    "polars integers": lambda c: pl.DataFrame(with_nan(c), nan_to_null=True).cast(pl.Int16),
}


@pytest.mark.parametrize("form", GAPPY_FORMS)
def test_any_kind_of_cell_and_gap_gives_the_same_model(form):
    codes = draw(300, 0.1)
    X, plain = GAPPY_FORMS[form](codes), with_nan(codes)
    model, expected = fit(X, n_init=1, tol=1e-4), fit(plain, n_init=1, tol=1e-4)
    assert_allclose(model.predict_proba(X), expected.predict_proba(plain), atol=1e-12)

    complete = model.impute(X)
    assert_allclose(model.score_samples(complete), expected.score_samples(expected.impute(plain)))
    assert_allclose(model.score_samples(X), expected.score_samples(plain))  # X kept its gaps
    if hasattr(X, "columns"):
        assert type(complete) is type(X)
        assert list(complete.dtypes) == list(X.dtypes)
    assert_allclose(
        model.score_samples(model.sample(9)[0]), expected.score_samples(expected.sample(9)[0])
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", ">i4", "u8", "f2", "U1", "U5", "S3", "O"])
@pytest.mark.parametrize("n_levels", [2, 256, 257, 700])
def test_levels_are_counted_in_arrays_of_any_type(isa, rng, dtype, n_levels):
    X = rng.integers(n_levels, size=(3000, 9)).astype(dtype)
    model = fit(X, 1, n_init=1)
    for column, levels, chances in zip(X.T, model.categories_, model.probabilities_, strict=True):
        expected, counts = np.unique(column, return_counts=True)
        assert levels.tolist() == expected.tolist()
        assert_allclose(chances[0], counts / len(X))


def test_text_stays_text_and_equal_numbers_are_one_level():
    model = fit([["1", 0.0], [1, -0.0], ["01", 0], [1.0, False], ["nan", 2], ["", 2]], 1)
    assert [item.tolist() for item in model.categories_] == [[1, "", "01", "1", "nan"], [0, 2]]


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
def test_times_under_a_microsecond_apart_are_distinct_levels(dtype):
    X = np.array([[10_000], [1], [2], [2], [9000], [0]]).astype(dtype)
    model = fit(X, 1)
    assert_array_equal(model.categories_[0].astype(dtype), np.unique(X))
    assert_allclose(np.exp(model.score_samples(X[2:5])), [1 / 3, 1 / 3, 1 / 6])


def test_levels_are_matched_by_value_and_not_by_code():
    X = pd.DataFrame(WORDS[draw(300)]).add_prefix("c")
    model = fit(X.astype("category"))
    backwards = X.astype(pd.CategoricalDtype(WORDS[::-1]))
    assert_array_equal(model.predict_proba(backwards), model.predict_proba(X))
    assert_allclose(model.predict_proba(backwards[:1]), model.predict_proba(X)[:1])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, ::-1])


@pytest.mark.filterwarnings("ignore:.*never saw")
def test_counts_are_copies_and_zero_deletes():
    X = draw(2000)[:, :5]
    patterns, counts = np.unique(X, axis=0, return_counts=True)
    patterns, counts = np.vstack([patterns, np.full(5, 99)]), np.append(counts, 0)
    weighted, repeated = fit(patterns, 2, counts, alpha=1), fit(X, 2, alpha=1)
    assert_allclose(parameters(weighted)[1], parameters(repeated)[1], atol=1e-9)
    assert weighted.bic(patterns, counts) == pytest.approx(repeated.bic(X))


@pytest.mark.parametrize("weight", [1e-300, 1e305])
def test_the_unit_of_the_weights_does_not_matter(weight):
    X = draw(300)
    assert_allclose(fit(X, 2, np.full(300, weight)).weights_, fit(X, 2).weights_)


def test_gaps_carry_no_evidence():
    model = fit(draw(500))
    assert_allclose(model.predict_proba([[None] * 10]), [model.weights_])
    scores = model.score_samples([[level] + [0] * 9 for level in (0, 1, None)])
    assert_allclose(scores[2], np.logaddexp(*scores[:2]))


def test_a_few_unseen_levels_are_named_and_score_low():
    model = fit(draw(500))
    X = [[level] + [0] * 9 for level in (0, 1, None, 7)]
    with pytest.warns(
        UserWarning, match="'x0' has levels that the fit never saw in 1 of 4 rows: 7"
    ):
        posteriors, scores = model.predict_proba(X), model.score_samples(X)
    assert_allclose(posteriors[3], posteriors[2])
    assert scores.argmin() == 3


def test_a_column_of_mostly_unseen_levels_is_refused():
    X = pd.DataFrame(np.where(draw(100) > 0, "yes", "no")).add_prefix("q")
    with pytest.raises(ValueError, match=r"'q0' has levels .* 'No', 'Yes'\. It knows 'no', 'yes'"):
        fit(X, 2).predict(X.map(str.title))


def test_a_declared_column_may_have_few_known_cells():
    rare = pd.Categorical([*"abcdefghijabcd"] + [None] * 586)
    assert len(fit(pd.DataFrame(draw(600)).assign(rare=rare), 2).categories_[-1]) == 10


def test_a_sparse_table_gives_the_answer_of_the_dense_one():
    X = draw(300)
    table = scipy.sparse.csr_array(X)
    assert_array_equal(fit(table).predict_proba(table), fit(X).predict_proba(X))


@pytest.mark.parametrize(("n_items", "k"), [(4, 13), (4, 3), (2, 2)])
def test_a_model_that_is_not_identified_says_so(rng, n_items, k):
    with pytest.warns(UserWarning, match=f"{k} classes are not identified"):
        model = fit(rng.integers(2, size=(500, n_items)), k)
    assert model.flaw() == "not identified"
    assert "not identified" in model.summary()


@pytest.mark.parametrize(("n_items", "k"), [(3, 2), (5, 5), (12, 4), (1, 1)])
def test_an_identified_model_has_no_flaw(rng, n_items, k):
    assert fit(rng.integers(2, size=(500, n_items)), k, tol=1e-4).flaw() == ""


@pytest.mark.parametrize("kind", [float, str])
def test_a_measurement_with_repeated_values_is_pointed_out(rng, kind):
    fares = rng.choice(rng.lognormal(3, 1, 248).round(2), 891).astype(kind)
    with pytest.warns(UserWarning, match="'fare' has 2.. levels.*measurement"):
        fit(pd.DataFrame(draw(891)).assign(fare=fares), 1)


def test_edited_probabilities_are_followed():
    X, model = draw(200), fit(draw(200))
    expected = model.predict_proba(X)[:, ::-1]
    for array in model.weights_, *model.probabilities_:
        array[:] = array[::-1]
    assert_allclose(model.predict_proba(X), expected)
    model.probabilities_ = model.probabilities_[1:]
    with pytest.raises(ValueError, match="probabilities_ must have"):
        model.predict(X)


def test_an_impossible_row_gets_finite_probabilities():
    model = fit([[0] * 9, [1] * 9] * 20, 2, tol=0)
    assert sorted(model.probabilities_[0][0]) == [0, 1]
    row = [[0] * 6 + [1] * 3]
    assert_array_equal(model.predict_proba(row), model.predict_proba([[0] * 9]))
    assert -np.inf < model.score(row) < -500


def test_thousands_of_items_do_not_underflow():
    X = (np.arange(10)[:, None] + np.arange(3000)) % 2 == 0
    assert_allclose(fit(X, 1).score_samples(X), -3000 * np.log(2))


def test_only_real_levels_count_as_parameters():
    X = with_nan(draw(400, 0.1)[:, [0, 1, 3]])
    model = fit(X, 2, tol=1e-4)
    assert model.bic(X) - model.aic(X) == pytest.approx(13 * (np.log(400) - 2))


def test_smoothing_adds_a_count_to_every_level():
    assert_allclose(fit([["a"], ["a"], ["b"]], 1, alpha=1).probabilities_[0], [[0.6, 0.4]])


def test_a_column_of_gaps_is_carried_along():
    X = with_nan(draw(200))
    padded = np.insert(X, [0, 4, 10], np.nan, axis=1)
    model = fit(padded)
    assert model.bic(padded) == pytest.approx(fit(X).bic(X))
    assert np.isnan(model.impute(padded)[:, 0]).all()
    assert model.sample(1)[0][0, 0] is None


def test_imputes_the_most_probable_level_over_all_classes():
    codes = draw(500, 0.3)
    X, model = with_nan(codes), fit(with_nan(codes))
    best = np.column_stack([(model.predict_proba(X) @ p).argmax(1) for p in model.probabilities_])
    assert_array_equal(model.impute(X), np.where(codes < 0, best, codes))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("gap", [None, np.nan])
def test_imputes_text_into_a_column_that_was_read_as_empty(frame, gap):
    model = fit(frame({"a": ["x", "y"] * 5, "b": ["01", "02"] * 5, "c": [True, False] * 5}), 2)
    complete = model.impute(frame({"a": ["y", "x"], "b": [gap] * 2, "c": [gap] * 2}))
    assert (list(complete["b"]), list(complete["c"])) == (["02", "01"], [False, True])


def test_samples_follow_the_model():
    model = fit(draw(2000))
    X, classes = model.sample(30_000)
    assert_allclose(np.bincount(classes) / len(X), model.weights_, atol=0.01)
    assert_allclose(X[classes == 1, 0].mean(), model.probabilities_[0][1, 1], atol=0.02)


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_the_summary_shows_what_marks_each_class():
    X = pd.DataFrame({"fever": [True, False], "rash": ["no", "red\n"], "ward": ["A", "A"]})
    first, second = fit(X, 2, [70, 30]).summary().split("\n\n")[1:3]
    assert "70.0%" in first
    assert "fever = True" in first
    assert "rash = red\\n" in second
    assert "ward" not in first + second


@pytest.mark.parametrize("weights", [None, np.full(300, 1000)])
@pytest.mark.parametrize("cells", [np.arange(300), np.linspace(0, 1, 300).astype(str)])
def test_an_id_or_a_measurement_is_refused_by_name(cells, weights):
    with pytest.raises(ValueError, match="'patient' has 300 levels in 300 rows"):
        fit(pd.DataFrame({"fever": np.arange(300) % 2, "patient": cells}), 2, weights)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([[None, np.nan]], ValueError, "Every cell of X is missing"),
        ([[0, 1], [0]], ValueError, "rows of equal length"),
        ([["a", {}]], TypeError, "row 0, column 1"),
        (pd.DataFrame({"tags": ["a", ["b"]]}), TypeError, "row 1, column 'tags'"),
    ],
)
def test_bad_tables_are_explained(X, error, message):
    with pytest.raises(error, match=message):
        fit(X)


@pytest.mark.parametrize(
    ("levels", "retyped"),
    [
        ([1, 2], [1.0, 2.0]),
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (
            pd.to_datetime(["2020-01-01", "2020-02-01"]),
            pd.to_datetime(["2020-01-01", "2020-02-01"]).date,
        ),
    ],
)
def test_a_column_that_changed_type_still_counts(levels, retyped):
    model = CategoricalMixture(1).fit(pd.DataFrame({"a": levels}), sample_weight=[1, 3])
    scores = model.score_samples(pd.DataFrame({"a": retyped}))
    assert_allclose(np.exp(scores), [0.25, 0.75], rtol=1e-6)
