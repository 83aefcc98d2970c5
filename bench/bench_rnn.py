"""Recurrent networks: training, prediction for one sequence, and the backend's two passes.

Every contender trains with AdamW, clipping to norm 1, shuffled batches and the same schedule. The
quality is the mean squared error on new sequences, as a share of the targets' variance.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from bench.baseline import rnn as twin
from bench.bench_sweep import N_CASES, SEED
from untaught import RNNClassifier, RNNForecaster, RNNRegressor, backend

by = pytest.mark.by
GATES = {"elman": 1, "gru": 3, "lstm": 4}
RATE, DECAY, N_SEQUENCES = 0.005, 0.01, 1024


class Job(NamedTuple):
    cell: str
    n_hidden: int
    batch_size: int
    n_epochs: int
    n_steps: int = 50
    n_features: int = 8
    n_layers: int = 1
    every_step: bool = False
    n_outputs: int = 1
    n_directions: int = 1
    n_tokens: int = 0  # if there are any, `n_features` is the size of their embedding

    def __str__(self):
        units = f"{self.n_layers} × " * (self.n_layers > 1) + f"{self.n_hidden} units"
        units += " each way" * (self.n_directions == 2) + f", {self.n_tokens} tokens" * bool(
            self.n_tokens
        )
        return f"{self.cell}, {units}, {self.n_steps} steps" + ", each scored" * self.every_step

    @property
    def fit_title(self):
        return f"RNN fit: {self}, batch {self.batch_size}, {self.n_epochs} epochs"

    def data(self, seed=0):
        """The target is a fading sum of products of two features."""
        shape = N_SEQUENCES, self.n_steps, self.n_features
        X = np.random.default_rng(seed).standard_normal(shape, np.float32)
        if self.n_tokens:
            tokens = np.random.default_rng(seed).zipf(1.3, shape[:2]) % self.n_tokens
            X = np.random.default_rng(0).standard_normal((self.n_tokens, 2), np.float32)[tokens]
        y = X[:, :, :1] + 0.5 * X[:, :, :1] * X[:, :, -1:]
        for t in range(1, self.n_steps):
            y[:, t] += 0.7 * y[:, t - 1]
        y = (y - y.mean()) / y.std()
        return tokens if self.n_tokens else X, y if self.every_step else y[:, -1]

    def error(self, predict):
        X, y = self.data(seed=1)
        return np.mean((np.asarray(predict(X)) - y) ** 2)

    def weights(self, read_out=True):
        """Drawn as PyTorch draws them."""
        n_rows, rng = GATES[self.cell] * self.n_hidden, np.random.default_rng(0)
        shapes = {"weight_out": (self.n_outputs, self.n_hidden), "bias_out": self.n_outputs}
        shapes = shapes if read_out else {}
        for k, way in product(range(self.n_layers), ["", "_reverse"][: self.n_directions]):
            n_inputs = self.n_directions * self.n_hidden if k else self.n_features
            shapes[f"weight_ih_l{k}{way}"] = n_rows, n_inputs
            shapes[f"weight_hh_l{k}{way}"] = n_rows, self.n_hidden
            shapes[f"bias_ih_l{k}{way}"] = shapes[f"bias_hh_l{k}{way}"] = (n_rows,)
        limit = self.n_hidden**-0.5
        return {name: rng.uniform(-limit, limit, s).astype("f4") for name, s in shapes.items()}

    def batches(self):
        """The sequences and the rate of each step."""
        rng = np.random.default_rng(0)
        order = np.array([rng.permutation(N_SEQUENCES) for _ in range(self.n_epochs)])
        order = order.reshape(-1, self.batch_size)
        left = 1 - (np.arange(len(order)) + 0.5) / len(order)
        return order, RATE * np.minimum(1, left / 0.3)

    def estimator(self, kind=RNNRegressor):
        return kind(
            cell=self.cell,
            hidden_size=self.n_hidden,
            n_layers=self.n_layers,
            bidirectional=self.n_directions == 2,
            categorical=bool(self.n_tokens),
            embedding_size=self.n_features,
            batch_size=self.batch_size,
            max_epochs=self.n_epochs,
            learning_rate=RATE,
            weight_decay=DECAY,
            early_stopping=False,
            random_state=0,
        )


def over(jobs):
    return pytest.mark.parametrize("job", jobs, ids=str)


SMALL, LARGE = [Job(cell, 32, 32, 4) for cell in GATES], [Job(cell, 128, 64, 2) for cell in GATES]
OTHERS = [
    Job("elman", 24, 32, 4, n_features=1, every_step=True),
    Job("gru", 20, 16, 2, n_steps=100, n_features=3, every_step=True),
    Job("lstm", 50, 128, 4, n_steps=20, n_features=30, n_layers=2),
    Job("lstm", 256, 32, 1, n_steps=20),
]
BOTH_WAYS = [job._replace(n_directions=2) for job in SMALL[1:] + LARGE[1:]]
TOKENS = [job._replace(n_features=32, n_tokens=5000) for job in SMALL[1:] + LARGE[2:]]
PLAIN = SMALL + LARGE
fits, passes = over(PLAIN + OTHERS + BOTH_WAYS + TOKENS), over(PLAIN + BOTH_WAYS)


@by("untaught")
@fits
def test_rnn_fit(measure, job):
    X, y = job.data()
    measure(job.fit_title, lambda: job.estimator().fit(X, y), lambda fit: job.error(fit.predict))


def numpy_predict(job, weights, X):
    outputs = twin.rnn_forward(job.cell, weights, X)[0]
    states = outputs if job.every_step else outputs[:, -1]
    return states @ weights["weight_out"].T + weights["bias_out"]


@by("NumPy")
@over(PLAIN)
def test_rnn_fit_numpy(measure, job):
    X, y = job.data()

    def fit():
        adam = twin.Adam(job.weights(), DECAY)
        for rows, rate in zip(*job.batches(), strict=True):
            _, gradient = twin.loss_and_gradient(job.cell, adam.weights, X[rows], y[rows])
            adam.step(gradient, float(rate))
        return adam.weights

    measure(job.fit_title, fit, lambda weights: job.error(lambda X: numpy_predict(job, weights, X)))


def torch_network(job):
    """The layers, all parameters, and the function from sequences to predictions."""
    torch = pytest.importorskip("torch")
    kind = {"elman": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}[job.cell]
    both = job.n_directions == 2
    layers = kind(job.n_features, job.n_hidden, job.n_layers, batch_first=True, bidirectional=both)
    layers.load_state_dict({k: torch.tensor(w) for k, w in job.weights(read_out=False).items()})
    torch.manual_seed(0)
    read_out = torch.nn.Linear(job.n_directions * job.n_hidden, job.n_outputs)
    embedding = torch.nn.Embedding(job.n_tokens, job.n_features) if job.n_tokens else None

    def predict(X):
        outputs = layers(embedding(torch.as_tensor(X)) if embedding else torch.as_tensor(X))[0]
        if both and not job.every_step:
            ends = outputs[:, -1, : job.n_hidden], outputs[:, 0, job.n_hidden :]
            return read_out(torch.cat(ends, 1))
        return read_out(outputs if job.every_step else outputs[:, -1])

    modules = filter(None, [layers, read_out, embedding])
    return layers, [weights for module in modules for weights in module.parameters()], predict


@by("PyTorch")
@fits
def test_rnn_fit_torch(measure, job):
    torch = pytest.importorskip("torch")
    X, y = map(torch.tensor, job.data())

    def fit():
        _, parameters, predict = torch_network(job)
        adam = torch.optim.AdamW(parameters, weight_decay=DECAY, fused=True)
        for rows, rate in zip(*job.batches(), strict=True):
            adam.param_groups[0]["lr"] = rate
            adam.zero_grad()
            torch.nn.functional.mse_loss(predict(X[rows]), y[rows]).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            adam.step()
        return torch.inference_mode()(predict)

    measure(job.fit_title, fit, job.error)


def jax_predict(job, weights, X):
    import jax
    import jax.numpy as jnp

    def step(state, p, k):
        h, c = state
        q = h @ weights[f"weight_hh_l{k}"].T + weights[f"bias_hh_l{k}"]
        if job.cell == "elman":
            h = jnp.tanh(p + q)
        elif job.cell == "gru":
            r, z, _ = jnp.split(jax.nn.sigmoid(p + q), 3, axis=1)
            n = jnp.tanh(p[:, -job.n_hidden :] + r * q[:, -job.n_hidden :])
            h = n + z * (h - n)
        else:
            i, f, g, o = jnp.split(p + q, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    states, zeros = jnp.swapaxes(X, 0, 1), jnp.zeros((len(X), job.n_hidden))
    for k in range(job.n_layers):
        p = states @ weights[f"weight_ih_l{k}"].T + weights[f"bias_ih_l{k}"]
        (last, _), states = jax.lax.scan(lambda s, p, k=k: step(s, p, k), (zeros, zeros), p)
    states = states.swapaxes(0, 1) if job.every_step else last
    return states @ weights["weight_out"].T + weights["bias_out"]


@by("JAX")
@over(PLAIN + OTHERS)
def test_rnn_fit_jax(measure, job):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    order, rates = map(jax.numpy.asarray, job.batches())
    adam = optax.chain(
        optax.clip_by_global_norm(1), optax.adamw(lambda i: rates[i], weight_decay=DECAY)
    )

    @jax.jit
    def fit(weights, X, y):
        def step(state, rows):
            weights, moments = state
            loss = jax.grad(lambda w: ((jax_predict(job, w, X[rows]) - y[rows]) ** 2).mean())
            change, moments = adam.update(loss(weights), moments, weights)
            return (optax.apply_updates(weights, change), moments), None

        return jax.lax.scan(step, (weights, adam.init(weights)), order)[0][0]

    arguments = jax.device_put((job.weights(), *job.data()))
    measure(
        job.fit_title,
        lambda: jax.block_until_ready(fit(*arguments)),
        lambda weights: job.error(lambda X: jax_predict(job, weights, X)),
    )


counts = pytest.mark.parametrize("count", [1, N_SEQUENCES])


@by("untaught")
@over(PLAIN + BOTH_WAYS + TOKENS)
@counts
def test_rnn_predict(measure, job, count):
    X, y = job.data()
    model = job.estimator().fit(X[:8], y[:8])
    measure(f"RNN predict: {job}, {count} sequence(s)", lambda: model.predict(X[:count]))


@by("NumPy")
@over(PLAIN)
@counts
def test_rnn_predict_numpy(measure, job, count):
    X, weights = job.data()[0][:count], job.weights()
    measure(f"RNN predict: {job}, {count} sequence(s)", lambda: numpy_predict(job, weights, X))


@by("PyTorch")
@over(PLAIN + BOTH_WAYS + TOKENS)
@counts
def test_rnn_predict_torch(measure, job, count):
    torch = pytest.importorskip("torch")
    X, predict = torch.tensor(job.data()[0][:count]), torch_network(job)[2]
    with torch.inference_mode():
        measure(f"RNN predict: {job}, {count} sequence(s)", lambda: predict(X))


@by("onnxruntime")
@over(PLAIN)
@counts
def test_rnn_predict_onnxruntime(measure, job, count):
    """Its own recurrent operator on time-major input, and then the read-out."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    weights, helper = job.weights(), onnx.helper
    operator, X = "RNN" if job.cell == "elman" else job.cell.upper(), job.data()[0][:count]
    constants = {
        "W": weights["weight_ih_l0"][None],
        "R": weights["weight_hh_l0"][None],
        "B": np.hstack([weights["bias_ih_l0"], weights["bias_hh_l0"]])[None],
        "out": weights["weight_out"].T,
    }
    options = {"hidden_size": job.n_hidden} | {"gru": {"linear_before_reset": 1}}.get(job.cell, {})
    nodes = [
        helper.make_node(operator, ["X", "W", "R", "B"], ["", "h"], **options),
        helper.make_node("MatMul", ["h", "out"], ["y"]),
    ]
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "Xy")
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "rnn", *ends, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = runtime.InferenceSession(model.SerializeToString())
    given = {"X": np.ascontiguousarray(X.swapaxes(0, 1))}
    measure(f"RNN predict: {job}, {count} sequence(s)", lambda: session.run(None, given))


def both_passes(module, job):
    """A call that returns the outputs, and the gradients of half the sum of their squares."""
    X, weights = job.data()[0][: job.batch_size], job.weights(read_out=False)

    def run():
        outputs, tape = module.rnn_forward(job.cell, weights, X)
        return module.rnn_backward(tape, outputs) | {"outputs": outputs}

    return run


@passes
@pytest.mark.parametrize(
    "module", [pytest.param(backend, marks=by("untaught")), pytest.param(twin, marks=by("NumPy"))]
)
def test_rnn_backend(measure, job, module):
    measure(f"RNN forward and backward: {job}, batch {job.batch_size}", both_passes(module, job))


@by("PyTorch")
@passes
def test_rnn_backend_torch(measure, job):
    """The quality is the largest difference from our outputs and gradients, relative to each."""
    torch = pytest.importorskip("torch")
    X = torch.tensor(job.data()[0][: job.batch_size], requires_grad=True)
    layers = torch_network(job)[0]
    leaves = dict(layers.named_parameters()) | {"input": X}

    def run():
        outputs = layers(X)[0]
        gradients = torch.autograd.grad(outputs, list(leaves.values()), outputs.detach())
        return dict(zip(leaves, gradients, strict=True)) | {"outputs": outputs.detach()}

    def difference(theirs):
        ours = both_passes(backend, job)()
        worst = max(np.abs(v - theirs[k].numpy()).max() / np.abs(v).max() for k, v in ours.items())
        assert worst < 1e-4
        return worst

    measure(f"RNN forward and backward: {job}, batch {job.batch_size}", run, difference)


# The sweep: classifiers and passes of random shapes. The rivals get ragged sequences padded.


def untaught_calls(job, X, y, lengths, weights):
    sequences = X if lengths is None else [x[:n] for x, n in zip(X, lengths, strict=True)]
    model = job.estimator(RNNClassifier).set_params(truncation=job.n_steps)
    return partial(model.fit, sequences, y), partial(model.predict, sequences[: job.batch_size])


def numpy_calls(job, X, y, lengths, weights):
    def fit():
        adam = twin.Adam(job.weights(), DECAY)
        for rows in np.split(np.arange(len(X)), len(X) // job.batch_size) * job.n_epochs:
            step = job.cell, adam.weights, X[rows], y[rows]
            adam.step(twin.loss_and_gradient(*step)[1], RATE)

    return fit, partial(numpy_predict, job, weights, X[: job.batch_size])


def torch_calls(job, X, y, lengths, weights):
    torch = pytest.importorskip("torch")
    X, y, (_, parameters, predict) = torch.tensor(X), torch.tensor(y), torch_network(job)

    def fit():
        adam = torch.optim.AdamW(parameters, weight_decay=DECAY, fused=True)
        for rows in torch.arange(len(X)).split(job.batch_size) * job.n_epochs:
            adam.zero_grad()
            torch.nn.functional.cross_entropy(predict(X[rows]), y[rows]).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            adam.step()

    return fit, partial(torch.inference_mode()(predict), X[: job.batch_size])


def pass_calls(library, job, X, lengths):
    if library == "PyTorch":
        torch = pytest.importorskip("torch")
        X = torch.tensor(X, requires_grad=True)
        layers = torch_network(job)[0].to(X.dtype)
        outputs, leaves = layers(X)[0], [X, *layers.parameters()]
        back = partial(torch.autograd.grad, outputs, leaves, outputs.detach(), retain_graph=True)
        return partial(layers, X), back
    module = backend if library == "untaught" else twin
    weights = {name: w.astype(X.dtype) for name, w in job.weights(read_out=False).items()}
    forward = partial(module.rnn_forward, job.cell, weights, X, lengths)
    outputs, tape = forward()
    return forward, partial(module.rnn_backward, tape, outputs)


ESTIMATORS = {"untaught": untaught_calls, "NumPy": numpy_calls, "PyTorch": torch_calls}
MOST_WORK, MOST_STEPS = 5e8, 1500  # in one batch: what the rivals get through soon


def sweep_cases():
    rng, count = np.random.default_rng(SEED), 0
    while count < 2 * N_CASES:
        sizes = 10 ** rng.uniform([0, 0, 0.31, 0, 0.31], [2.71, 3.62, 3.2, 3, 3])
        units, batch, steps, features, classes = sizes.astype(int).tolist()
        cell, layers = str(rng.choice(list(GATES))), int(rng.choice([1, 1, 2, 3]))
        work = batch * steps * (GATES[cell] * units + 20) * (features + 2 * layers * (units + 20))
        if work <= MOST_WORK and steps * layers <= MOST_STEPS:
            count += 1
            job = Job(cell, units, batch, 2, steps, features, layers, n_outputs=classes)
            case = job, rng.random() < 0.3, rng.choice(["float32", "float64"])
            yield from (pytest.param(name, *case, marks=by(name)) for name in ESTIMATORS)


@pytest.mark.parametrize("call", ["fit", "predict", "forward", "backward"])
@pytest.mark.parametrize(("library", "job", "ragged", "dtype"), list(sweep_cases()))
def test_rnn_sweep(measure, library, job, ragged, dtype, call):
    rng, batch, is_pass = np.random.default_rng(0), job.batch_size, call.endswith("ward")
    dtype = dtype if is_pass else "float32"
    X = rng.standard_normal((2 * batch, job.n_steps, job.n_features), dtype)
    lengths = rng.integers(job.n_steps // 4 + 1, job.n_steps + 1, len(X)) if ragged else None
    job = job._replace(n_outputs=min(job.n_outputs, len(X)))
    title = f"RNN {call}: {job}{' or fewer' * ragged} of {job.n_features}, batch {batch}, {dtype}"
    if is_pass:
        first, second = pass_calls(library, job, X[:batch], lengths[:batch] if ragged else None)
    else:
        y, title = np.arange(len(X)) % job.n_outputs, f"{title}, {job.n_outputs} classes"
        first, second = ESTIMATORS[library](job, X, y, lengths, job.weights())
        if library == "untaught":
            first()
    measure(title, first if call in ("fit", "forward") else second, budget=0.02)


@by("untaught")
@pytest.mark.parametrize("call", ["fit", "forecast", "update"])
@pytest.mark.parametrize(("n", "n_regressors"), [(30, 0), (300, 3), (3000, 0), (30_000, 20)])
def test_rnn_sweep_forecaster(measure, n, n_regressors, call):
    """It has no rival: this shows what the work around the network costs."""
    X = np.random.default_rng(0).standard_normal((n, n_regressors + 1))
    y, X = np.sin(np.arange(n) / 3) + X[:, 0] / 9, X[:, 1:] if n_regressors else None
    model = RNNForecaster(max_epochs=2, early_stopping=False, random_state=0).fit(y, X)
    calls = {
        "fit": partial(model.fit, y, X),
        "forecast": partial(model.forecast, 24, X[:24] if n_regressors else None),
        "update": partial(model.update, y[:1], X[:1] if n_regressors else None),
    }
    measure(
        f"RNNForecaster.{call}: {n:,} points, {n_regressors} regressors", calls[call], None, 0.02
    )
