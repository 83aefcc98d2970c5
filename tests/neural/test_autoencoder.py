import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_digits, load_iris, load_wine

from tests.contract import TableContract, blobs, threads
from untaught import PCA, Autoencoder
from untaught._kernels.autoencoder import backpropagation


class TestAutoencoder(TableContract):
    model = Autoencoder(2, hidden_sizes=(8,), max_epochs=8, random_state=0)
    n_large = 5000

    def long_fit(self):
        return Autoencoder(max_epochs=10**6), self.data(5000)


class TestSparseDenoisingAutoencoder(TestAutoencoder):
    model = Autoencoder(6, sparsity=0.1, noise=0.2, scale=True, max_epochs=3, random_state=0)


def hold_out(X):
    held = np.arange(len(X)) % 5 == 0
    return X[~held], X[held]


@pytest.fixture(scope="module")
def digits():
    return hold_out(load_digits().data / 16)


def minus_error(model, X):
    return -model.reconstruction_error(X).mean()


def median_error(n_components, train, test):
    fits = (Autoencoder(n_components, random_state=seed).fit(train) for seed in range(3))
    return np.median([model.reconstruction_error(test).mean() for model in fits])


@pytest.mark.parametrize(("n_components", "most"), [(2, 0.036), (8, 0.014)])
def test_default_error_on_digits(digits, n_components, most):
    assert median_error(n_components, *digits) < most


def test_default_error_on_iris(iris):
    assert median_error(2, iris, iris) < 0.0195


@pytest.mark.parametrize("layout", ["grid", "scattered", "turned"])
def test_default_error_on_a_paraboloid(rng, layout):
    x, y = rng.uniform(-1, 1, (2, 15 if layout == "grid" else 1000))
    if layout == "grid":
        x, y = (axis.ravel() for axis in np.meshgrid(x, y))
    X = np.column_stack([x, y, 2 * x**2 + 3 * y**2 + rng.uniform(-0.2, 0.2, len(x))])
    if layout == "turned":
        X = X @ np.linalg.qr(rng.standard_normal((3, 3)))[0]
    assert median_error(2, *hold_out(rng.permutation(X))) < 0.004


@pytest.mark.parametrize(("load", "n_components"), [(load_iris, 2), (load_diabetes, 3)])
def test_defaults_do_not_overfit_a_small_noisy_table(load, n_components):
    train, test = hold_out(load().data)
    pca_error = -minus_error(PCA(n_components).fit(train), test)
    assert median_error(n_components, train, test) < pca_error


TABLES = {
    "noise": lambda rng: rng.standard_normal((300, 10)),
    "a plane": lambda rng: rng.standard_normal((100, 2)) @ rng.standard_normal((2, 5)),
    "mixed units": lambda rng: load_wine().data * np.logspace(-6, 6, 13),
    "wide": lambda rng: rng.standard_normal((8, 100)),
    "outliers": lambda rng: rng.standard_cauchy((200, 4)),
    "two rows": lambda rng: np.eye(2, 3),
    "one column": lambda rng: rng.random((20, 1)),
    "constant": lambda rng: np.full((9, 3), 0.1),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("options", [{"max_epochs": 100}, {"max_epochs": 2, "learning_rate": 1}])
def test_is_never_worse_than_pca(rng, table, options):
    X = TABLES[table](rng)
    model = Autoencoder(2, random_state=0, **options).fit(X)
    assert model.transform(X).shape == (len(X), 2)
    assert model.score(X) >= minus_error(PCA(min(2, X.shape[1])).fit(X), X) * (1 + 1e-9) - 1e-28


def test_the_loss_is_the_share_of_the_variance_left(iris):
    model = Autoencoder(max_epochs=100, random_state=0).fit(iris)
    share = -model.score(iris) / iris.var(axis=0, ddof=1).mean()
    assert model.loss_curve_[-1] == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu", "logistic"])
@pytest.mark.parametrize("hidden_sizes", [40, (32, 24, 16)])
def test_any_depth_and_activation_beats_pca(digits, activation, hidden_sizes):
    model = Autoencoder(3, hidden_sizes=hidden_sizes, activation=activation, max_epochs=30)
    model.set_params(random_state=0).fit(digits[0])
    assert model.score(digits[1]) > 0.95 * minus_error(PCA(3).fit(digits[0]), digits[1])


def test_no_hidden_layers_is_pca(iris):
    model = Autoencoder(2, hidden_sizes=(), max_epochs=20, random_state=0).fit(iris)
    assert_allclose(model.transform(iris), PCA(2, whiten=True).fit_transform(iris), atol=1e-12)


def test_sparsity_makes_codes_sparse(digits):
    models = [
        Autoencoder(40, sparsity=sparsity, max_epochs=60, random_state=0).fit(digits[0])
        for sparsity in (0, 0.1, 1)
    ]
    none, some, most = ((model.transform(digits[1]) == 0).mean() for model in models)
    assert none == 0
    assert 0.25 < some < most
    assert most > 0.65
    assert models[-1].score(digits[1]) > minus_error(PCA(10).fit(digits[0]), digits[1])


def test_denoising_denoises(digits, rng):
    train, clean = digits
    noisy = clean + 0.6 * train.std(axis=0) * rng.standard_normal(clean.shape)

    def error(noise):
        model = Autoencoder(32, noise=noise, max_epochs=60, random_state=0).fit(train)
        return np.square(model.inverse_transform(model.transform(noisy)) - clean).mean()

    assert error(0.6) < 0.65 * min(error(0), np.square(noisy - clean).mean())


def test_a_wild_value_in_a_quiet_column_is_blamed_on_that_column(digits):
    train, test = digits[0], digits[1].copy()
    test[9, 56] = 5
    found = Autoencoder(8, max_epochs=30, random_state=0).fit(train).anomalies(test, top=1)
    assert (found.labels, found.columns) == ([9], [["x56"]])


def test_scaling_makes_each_columns_units_irrelevant(iris):
    model = Autoencoder(scale=True, max_epochs=20, random_state=0)
    skewed = model.fit_transform(iris * 2.0 ** np.array([30, -30, 0, 9]))
    assert_allclose(skewed, model.fit_transform(iris), atol=1e-3)


def test_early_stopping_keeps_the_best_epoch(digits):
    model = Autoencoder(8, early_stopping=True, max_epochs=2000, weight_decay=0, random_state=0)
    model.fit(digits[0][:150])
    assert model.n_epochs_ < 2000
    assert model.best_epoch_ == np.argmin(model.validation_curve_) + 1


def test_two_networks_built_before_either_is_fitted_agree(iris):
    first, second = (Autoencoder(max_epochs=50, random_state=3) for _ in range(2))
    assert_array_equal(first.fit_transform(iris), second.fit_transform(iris))


def test_a_network_large_enough_for_threads_has_the_same_bits_on_any_number():
    X, codes = blobs(300, 200, 20), []
    for count in (1, 2, 3):
        with threads(count):
            model = Autoencoder(5, hidden_sizes=200, noise=0.1, batch_size=130, max_epochs=2)
            codes.append(model.set_params(random_state=0).fit_transform(X))
    assert_array_equal(codes[0], codes[1])
    assert_array_equal(codes[0], codes[2])


@pytest.mark.parametrize("options", [{"hidden_sizes": (10**9,) * 2}, {"n_components": 10**9}])
def test_a_network_too_large_for_memory_is_refused(iris, options):
    with pytest.raises(ValueError, match="memory"):
        Autoencoder(**options).fit(iris)


def test_a_row_beyond_float32_is_refused(iris):
    model = Autoencoder(max_epochs=50, random_state=0).fit(iris)
    with pytest.raises(ValueError, match="too large"):
        model.transform(iris * 1e60)


def test_default_layers_are_no_wider_than_few_rows_can_use(rng):
    model = Autoencoder(max_epochs=1).fit(rng.random((40, 2000)))
    assert model.hidden_sizes_ == (64, 32)


def test_training_in_bfloat16_ends_as_well_as_in_float32(digits, monkeypatch):
    model = Autoencoder(8, hidden_sizes=256, max_epochs=30, random_state=0)
    score = model.fit(digits[0]).score(digits[1])
    monkeypatch.setattr(backpropagation, "has_bfloat16", lambda: False)
    assert score == pytest.approx(model.fit(digits[0]).score(digits[1]), rel=0.02)
