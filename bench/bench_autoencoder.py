"""Autoencoder fits: the same layers, batches and epochs of Adam. Quality is the mean squared error.

The peers train the plain network. Ours also has its linear path, its PCA and its final check.
"""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest

import untaught
from bench.baseline import autoencoder as twin

by = pytest.mark.by

# Rows, layer sizes up to the code, batch size and epochs.
JOBS = {
    "small": (8192, (16, 32, 2), 32, 20),
    "large": (8192, (784, 256, 32), 128, 5),
    "deep": (8192, (100, 128, 64, 8), 64, 5),
    "tiny": (128, (4, 8, 2), 16, 500),
}
RATE = 0.003

each_job = pytest.mark.parametrize("name", JOBS)


@cache
def table(name):
    """Standardised rows near a curved surface with as many dimensions as the code."""
    n_samples, (n_features, *_, n_components), _, _ = JOBS[name]
    rng = np.random.default_rng(0)
    angles = rng.standard_normal((n_samples, n_components)) / n_components**0.5
    X = np.sin(angles @ rng.standard_normal((n_components, n_features)) + rng.random(n_features))
    X += 0.05 * rng.standard_normal(X.shape)
    return ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)


def time_fit(measure, name, fit):
    """`fit()` returns the function that reconstructs rows."""
    n_samples, sizes, batch_size, n_epochs = JOBS[name]
    shape = f"{'-'.join(map(str, sizes))}, batch {batch_size}, {n_epochs} × {n_samples} rows"
    X = table(name)
    measure(f"Autoencoder fit, {name}: {shape}", fit, lambda f: np.square(f(X) - X).mean())


def layer_shapes(name):
    """Each layer's inputs and outputs, and whether a tanh follows it."""
    sizes = JOBS[name][1]
    halves = list(pairwise(sizes)), list(pairwise(sizes[::-1]))
    return [(*pair, i + 1 < len(half)) for half in halves for i, pair in enumerate(half)]


@by("untaught")
@each_job
def test_autoencoder(measure, name):
    _, (_, *hidden_sizes, n_components), batch_size, n_epochs = JOBS[name]
    options = {"batch_size": batch_size, "max_epochs": n_epochs, "learning_rate": RATE}
    model = untaught.Autoencoder(n_components, hidden_sizes=hidden_sizes, random_state=0, **options)

    def fit():
        model.fit(table(name))
        return lambda X: model.inverse_transform(model.transform(X))

    time_fit(measure, name, fit)


@by("NumPy")
@each_job
def test_autoencoder_twin(measure, name):
    _, (_, *hidden_sizes, n_components), batch_size, n_epochs = JOBS[name]
    options = hidden_sizes, n_components, n_epochs, batch_size, RATE
    time_fit(measure, name, lambda: twin.fit(table(name), *options))


@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=by(name)) for name in ("PyTorch", "PyTorch bfloat16")]
)
@each_job
def test_autoencoder_torch(measure, library, name):
    torch = pytest.importorskip("torch")
    X, (_, _, batch_size, n_epochs) = torch.from_numpy(table(name)), JOBS[name]

    def fit():
        torch.manual_seed(0)
        network = torch.nn.Sequential()
        for n_inputs, n_outputs, bent in layer_shapes(name):
            network.extend([torch.nn.Linear(n_inputs, n_outputs), *[torch.nn.Tanh()] * bent])
        optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
        for _ in range(n_epochs):
            for batch in X[torch.randperm(len(X))].split(batch_size):
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=library != "PyTorch"):
                    loss = torch.nn.functional.mse_loss(network(batch), batch)
                loss.backward()
                optimizer.step()
        return lambda rows: network(torch.from_numpy(rows)).detach().numpy()

    time_fit(measure, name, fit)


@by("JAX")
@each_job
def test_autoencoder_jax(measure, name):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    X, (n_samples, _, batch_size, n_epochs) = jax.numpy.asarray(table(name)), JOBS[name]
    shapes, optimizer, rng = layer_shapes(name), optax.adam(RATE), np.random.default_rng(0)

    def reconstruct(weights, x):
        for (matrix, bias), (_, _, bent) in zip(weights, shapes, strict=True):
            x = jax.numpy.tanh(x @ matrix + bias) if bent else x @ matrix + bias
        return x

    @jax.jit
    def train(weights, X, batches):
        def step(state, batch):
            (weights, moments), x = state, X[batch]
            gradient = jax.grad(lambda w: ((reconstruct(w, x) - x) ** 2).mean())(weights)
            change, moments = optimizer.update(gradient, moments)
            return (optax.apply_updates(weights, change), moments), None

        return jax.lax.scan(step, (weights, optimizer.init(weights)), batches)[0][0]

    def fit():
        start = [
            (rng.standard_normal((a, b), np.float32) / (3 * a) ** 0.5, np.zeros(b, np.float32))
            for a, b, _ in shapes
        ]
        order = np.concatenate([rng.permutation(n_samples) for _ in range(n_epochs)])
        weights = jax.block_until_ready(train(start, X, order.reshape(-1, batch_size)))
        return lambda rows: np.asarray(reconstruct(weights, rows))

    time_fit(measure, name, fit)
