"""The autoencoders' kernels against their twin, and against numerical gradients."""

from itertools import chain

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import autoencoder as twin
from untaught._kernels.autoencoder import backpropagation
from untaught._kernels.neural import epoch
from untaught._runtime.scratch import aligned_zeros
from untaught.neural.autoencoder._layers import BIAS, SIZE, Layers, Loss, per_column

pytestmark = pytest.mark.usefixtures("isa")

# Rows, columns, hidden sizes and code: all remainders of tiles and vectors, many parts and shards.
SHAPES = [(n, n * 5 % 37 + 1, (n * 3 % 70 + 1,), n % 19 + 1) for n in range(1, 40, 2)]
SHAPES += [(9, 5, (7, 3, 20), 2), (130, 700, (200,), 3), (150, 300, (128,), 17)]


def random_layers(rng, n_features, hidden_sizes, n_components, activation="tanh", **kind):
    units = np.array(
        [rng.random(n_features) + 10, rng.random(n_features) + 0.5, np.zeros(n_features)]
    )
    layers = Layers.of_zeros(hidden_sizes, n_components, units, activation, **kind)
    for part in chain(*parameters(layers)):
        part[:] = rng.standard_normal(part.shape) / np.sqrt(len(part) + 4)
        if kind.get("variational") and part.shape[-1] == layers.nodes[layers.code, SIZE]:
            part[..., n_components:-n_components] = 0
    return layers


def parameters(layers):
    biased = np.flatnonzero(layers.nodes[:, BIAS] >= 0)
    return [layers.matrix(i) for i in range(len(layers.links))], list(map(layers.bias, biased))


def loss_and_gradient(layers, X, loss, paired=False):
    """One step at a rate of 0, after which Adam's first moment is a tenth of the mean gradient."""
    network = layers.learner(X, loss, len(X), paired)
    state = aligned_zeros((3, max(1, network.n_threads) * layers.weights.size), np.float32)
    stepper = epoch.Stepper(network, state, len(X), 0, np.inf, 0)
    return stepper.learn(np.arange(len(X)), 0, 0, 0), 10 * len(X) * state[0, : layers.weights.size]


@pytest.mark.parametrize(
    ("activation", "penalty"), [("tanh", 0.3), *((a, 0) for a in twin.ACTIVATIONS)]
)
def test_loss_gradients_and_codes_equal_the_twins(rng, dtype, activation, penalty):
    for n_samples, n_features, hidden_sizes, n_components in SHAPES:
        layers = random_layers(
            rng, n_features, hidden_sizes, n_components, activation, threshold=penalty
        )
        X = rng.uniform(8, 12, (n_samples, n_features)).astype(dtype)
        x, importance = (X - layers.input_units[0]) * layers.input_units[1], rng.random(n_features)
        (W, b), half = parameters(layers), len(hidden_sizes) + 1
        expected, dW, db = twin.loss_and_gradients(
            x, W, b, importance, activation, penalty, penalty
        )
        code = twin.forward(x, W[:half], b[:half], W[-2], activation)[0]
        z = code - code.clip(-penalty, penalty)
        assert_allclose(layers.encode(X), z, atol=1e-5)
        output = layers.expand(z.astype(dtype)) @ layers.output_matrix() + b[-1]
        assert_allclose(
            output, twin.forward(z, W[half:-2], b[half:], W[-1], activation)[0], atol=1e-5
        )

        loss, gradient = loss_and_gradient(layers, X, Loss(per_column(importance), penalty=penalty))
        for part, value in zip(W + b, dW + db, strict=True):
            part[:] = value  # the padding stays 0, as its gradient must be
        assert loss == pytest.approx(expected, rel=1e-5)
        assert_allclose(gradient, layers.weights, atol=1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_products_in_bfloat16_give_the_twins_gradient_to_its_rounding(rng, activation):
    if not backpropagation.has_bfloat16():
        pytest.skip("this processor or build does not train in bfloat16")
    for n_samples, n_features, hidden_sizes, n_components in [*SHAPES, (67, 99, (131, 77), 33)]:
        layers = random_layers(rng, n_features, hidden_sizes, n_components, activation)
        X, importance = rng.uniform(8, 12, (n_samples, n_features)), np.ones(n_features)
        x, (W, b) = (X - layers.input_units[0]) * layers.input_units[1], parameters(layers)
        expected, dW, db = twin.loss_and_gradients(x, W, b, importance, activation)
        loss, layers.weights[:] = loss_and_gradient(layers, X, Loss(per_column(importance)), True)
        assert loss == pytest.approx(expected, rel=2**-6)
        for part, value in zip(W + b, dW + db, strict=True):
            assert_allclose(part, value, atol=2**-4 * np.abs(value).max())
            part[:] = 0
        assert not layers.weights.any()  # the padding


@pytest.mark.parametrize("hidden_sizes", [(), (9,)])
@pytest.mark.parametrize(("variational", "n_components"), [(True, 2), (True, 17), (False, 3)])
def test_random_losses_have_their_numerical_gradients(rng, hidden_sizes, variational, n_components):
    layers = random_layers(rng, 5, hidden_sizes, n_components, variational=variational)
    X, noise = 10 + rng.standard_normal((7, 5)), None if variational else per_column(np.ones(5))
    loss = Loss(per_column(np.ones(5)), noise, floor=0.3)
    gradient = loss_and_gradient(layers, X, loss)[1]
    for part in chain(*parameters(layers)):
        before, sides = part.copy(), []
        nudge = 0.005 * rng.standard_normal(part.shape) * (part != 0)
        for sign in (-1, 1):
            part[:] = before + sign * nudge
            sides.append((loss_and_gradient(layers, X, loss)[0], layers.weights.copy()))
        part[:] = before
        (low, start), (high, end) = sides
        assert high - low == pytest.approx(gradient @ (end - start), rel=0.01, abs=3e-4)


@pytest.mark.parametrize("variational", [False, True])
def test_a_masked_loss_leaves_the_gaps_out(rng, dtype, variational):
    layers = random_layers(rng, 19, (9,), 3, variational=variational)
    X = (10 + rng.standard_normal((7, 19))).astype(dtype)
    holes = np.where(np.arange(19) % 3, X, np.nan)
    holes[0] = X[0]
    weights = per_column(np.ones(19))
    masked = Loss(weights, floor=0.3, masked=True)
    loss, gradient = loss_and_gradient(layers, np.hstack([X, holes]), masked)
    whole = loss_and_gradient(layers, np.hstack([X, X]), masked)
    assert whole[0] == pytest.approx(loss_and_gradient(layers, X, Loss(weights, floor=0.3))[0])
    if not variational:
        first = loss_and_gradient(layers, X[:1], Loss(weights))
        rest = loss_and_gradient(layers, X[1:], Loss(per_column(np.arange(19) % 3 > 0)))
        assert loss == pytest.approx(first[0] + rest[0])
        return assert_allclose(gradient, first[1] + rest[1], atol=1e-4)
    before = layers.weights.copy()
    layers.bias(0)[:] += 0.01
    higher = loss_and_gradient(layers, np.hstack([X, holes]), masked)[0]
    assert higher - loss == pytest.approx(gradient @ (layers.weights - before), rel=0.05)


def test_the_noise_is_standard_normal():
    layers = Layers.of_zeros((), 21, np.outer([0.0, 1, 0], np.ones(21)), "tanh")
    layers.matrix(-2)[:] = layers.matrix(-1)[:] = np.eye(21)
    loss = Loss(per_column(np.ones(21)), noise=per_column(np.full(21, 0.5)))
    total, layers.weights[:] = loss_and_gradient(layers, np.zeros((20_000, 21)), loss)
    assert total / 20_000 / 21 == pytest.approx(0.25, rel=0.01)
    assert_allclose(layers.matrix(-1) / 20_000 / 2 / 0.25, np.eye(21), atol=0.04)  # its covariance
    assert_allclose(layers.bias(-1) / 20_000, 0, atol=0.03)  # its mean


def test_a_posterior_begins_with_the_code(rng):
    layers = random_layers(rng, 5, (9,), 3, variational=True)
    X = rng.uniform(8, 12, (60, 5))
    (W, b), x = parameters(layers), (X - layers.input_units[0]) * layers.input_units[1]
    means, log_variances = layers.posterior(X)
    assert_array_equal(means, layers.encode(X))
    assert_allclose(
        log_variances, twin.forward(x, W[:2], b[1:3], W[-2], "tanh")[0][:, -3:], atol=1e-5
    )
