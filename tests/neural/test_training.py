"""The trainer, through a recurrent network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from bench.baseline import rnn as twin
from tests.contract import threads
from untaught._base.progress import Progress
from untaught._kernels.neural import epoch
from untaught.neural._training import Recipe, Trainer, _Validation, split
from untaught.neural.recurrent.layout import POOLINGS, Layout
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Loss, Stack

SILENT = Progress(False, "")


def sequences(X, lengths):
    rows = X.reshape(-1, X.shape[2]).astype(np.float32)
    return Sequences.at(rows, np.arange(len(X)) * X.shape[1], lengths)


def learner(stack, data, targets, batch_size, truncation=500):
    loss = Loss("squared error", targets.astype(np.float32))
    return stack.learner(data, loss, batch_size, truncation)


def assert_steps_match_the_twin(rng, layout, kind="squared error", weighted=False):
    n, n_steps, n_numbers = 37, 5, layout.n_inputs - layout.n_token_inputs
    X, lengths = rng.standard_normal((n, n_steps, n_numbers)), rng.integers(1, n_steps + 1, n)
    tokens = rng.integers(layout.n_tokens or 1, size=(n, n_steps, layout.n_token_inputs))
    used = np.arange(n) if layout.pooling else (np.arange(n_steps) < lengths[:, None]).ravel()
    n_rows, levels = n if layout.pooling else n * n_steps, [0.1, 0.5, 0.8] * (kind == "pinball")
    if kind == "cross-entropy":
        y = rng.integers(0, layout.n_outputs, (n_rows, 1))
    else:
        y = rng.normal(size=(n_rows, layout.n_outputs // (len(levels) or 1)))
        y[rng.random(y.shape) < 0.2] = np.nan
    importance = 2 * rng.random(n_rows, "f4") if weighted else None
    loss = Loss(kind, y.astype("f4"), importance, np.float32(levels) if levels else None)
    stack = Stack.random(layout, n_steps, rng, silent=False)
    adam = twin.Adam({k: w.astype(float) for k, w in layout.named(stack.weights).items()}, 2)

    network = stack.learner(sequences(np.dstack([X, tokens]), lengths), loss, n, 500)
    history = Trainer(network, Recipe(4, n, 0.01, 2), rng).fit(np.arange(n), None, SILENT)

    y = y[used, 0] if kind == "cross-entropy" else y[used]
    options = {"tokens": tokens if layout.n_tokens else None, "levels": levels}
    options["importance"] = importance[used] if weighted else 1
    for ours, rate in zip(history.losses, [0.01, 0.01, 0.01, 0.01 / 1.2 / 2], strict=True):
        given = layout.cell, adam.weights, X, y, layout.pooling, lengths
        expected, gradient = twin.loss_and_gradient(*given, **options)
        assert_allclose(ours, expected, rtol=1e-4)
        adam.step(gradient, rate)
    for name, weights in layout.named(stack.weights).items():
        # Adam turns the rounding of a gradient near zero into a step, so a few weights may stray.
        n_strays = np.sum(np.abs(weights - adam.weights[name]) >= 2e-5)
        assert n_strays <= -(-weights.size // 100), name


@pytest.mark.parametrize("cell", ["elman", "gru", "lstm"])
@pytest.mark.parametrize("pooling", ["last", None])
@pytest.mark.parametrize(
    ("n_hidden", "n_outputs", "kind"), [(7, 18, "squared error"), (120, 19, "cross-entropy")]
)
def test_steps_match_the_twin(isa, rng, cell, pooling, n_hidden, n_outputs, kind):
    assert_steps_match_the_twin(rng, Layout(cell, 3, n_hidden, 2, n_outputs, pooling), kind)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("n_directions", [1, 2])
@pytest.mark.parametrize(("n_layers", "embedding"), [(1, (1, 9, 5)), (2, ()), (3, (2, 2000, 17))])
def test_every_kind_of_layer_matches_the_twin(isa, rng, pooling, n_directions, n_layers, embedding):
    layout = Layout("gru", 3, 19, n_layers, 4, pooling, n_directions, *embedding)
    assert_steps_match_the_twin(rng, layout, "cross-entropy", weighted=True)


@pytest.mark.parametrize("kind", ["squared error", "pinball"])
@pytest.mark.parametrize("n_outputs", [3, 48, 57])
def test_weighted_losses_with_missing_targets_match_the_twin(isa, rng, kind, n_outputs):
    assert_steps_match_the_twin(rng, Layout("gru", 3, 8, 1, n_outputs, "last"), kind, weighted=True)


@pytest.mark.parametrize("pooling", POOLINGS[1:])
def test_steps_before_the_truncation_still_set_the_state(isa, rng, pooling):
    X, y = rng.standard_normal((20, 60, 2)), rng.standard_normal((20, 1))
    data = sequences(X, rng.integers(1, 61, 20))
    stack = Stack.random(Layout("lstm", 2, 8, 2, 1, pooling), 60, rng, silent=False)
    trainer = Trainer(learner(stack, data, y, 8, truncation=7), Recipe(1, 8, 0.01), rng)
    expected = np.mean((stack.predict(data) - y) ** 2)
    assert_allclose(trainer.loss(np.arange(20)), expected, rtol=1e-5)


def exploding(n_steps, rng):
    """One unit with recurrent weight 2 and no input: the bias's gradient is about 2^n_steps."""
    layout = Layout("elman", 1, 1, 1, 1, "last")
    named = {"weight_ih_l0": [[0]], "weight_hh_l0": [[2]], "weight_out": [[1]]}
    stack = Stack(layout, layout.flatten({k: np.array(w) for k, w in named.items()}, np.float32))
    network = learner(stack, sequences(np.zeros((1, n_steps, 1)), n_steps), np.ones((1, 1)), 1)
    state = np.zeros((3, layout.table.n_weights), np.float32)
    return network, state, epoch.Stepper(network, state, 1, 0, 1, 0)


def test_a_gradient_whose_square_overflows_is_clipped_to_unit_norm(isa, rng):
    _, state, stepper = exploding(70, rng)
    stepper.learn(np.arange(1), 0.01, 1, 1)
    assert stepper.n_skipped == 0
    assert_allclose(np.linalg.norm(state[0]) / 0.1, 1, rtol=1e-5)  # Adam's first mean


def test_a_gradient_that_overflows_is_skipped_and_reported(isa, rng):
    network = exploding(140, rng)[0]
    before = network.weights.copy()
    with pytest.warns(ConvergenceWarning, match="2 of 2 steps were skipped"):
        history = Trainer(network, Recipe(2, 1, 0.01), rng).fit(np.arange(1), None, SILENT)
    assert history.n_skipped == 2
    assert_array_equal(network.weights, before)


def noise_problem(rng, batch_size):
    X, y = rng.standard_normal((700, 6, 2)), rng.standard_normal((700, 1))
    stack = Stack.random(Layout("gru", 2, 40, 1, 1, "last"), 6, rng, silent=False)
    return learner(stack, sequences(X, 6), y, batch_size)


def test_early_stopping_cools_down_and_restores_the_best_weights(rng):
    trainer = Trainer(noise_problem(rng, 16), Recipe(500, 16, 0.02, patience=10), rng)
    held = np.arange(100, 200)
    initial = trainer.loss(held)
    history = trainer.fit(np.arange(100), held, SILENT)
    losses = [initial, *history.held_out_losses]
    assert 13 <= len(history.losses) < 50
    assert trainer.loss(held) == min(losses) == losses[history.best_epoch] < losses[-1]


@pytest.mark.parametrize("batch_size", [33, 600])
def test_any_number_of_threads_gives_the_same_bits(batch_size):
    results = []
    for count in (1, 2, 5):
        with threads(count):
            network = noise_problem(rng := np.random.default_rng(0), batch_size)
            trainer = Trainer(network, Recipe(3, batch_size, 0.01), rng)
            history = trainer.fit(np.arange(650), np.arange(650, 700), SILENT)
        assert (network.n_threads > 1) == (count > 1)
        results.append([network.weights, history.losses, history.held_out_losses])
    np.testing.assert_equal(results[1:], results[:1] * 2)


def test_every_order_is_about_equally_likely():
    seed, orders = 0, []
    for _ in range(1200):
        order = np.arange(3)
        seed = epoch.shuffle(order, seed)
        orders.append(order)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert_allclose(counts, [200] * 6, atol=45)


def test_a_split_is_even_across_classes_and_leaves_each_one_to_learn(rng):
    classes = rng.permutation(np.repeat([0, 1, 2], [80, 19, 1]))
    kept, held = split(100, 0.2, rng, classes)
    assert sorted([*kept, *held]) == list(range(100))
    assert np.bincount(classes[held], minlength=3).tolist() == [16, 4, 0]
    assert [len(part) for part in split(1, 0.9, rng)] == [1, 0]


@pytest.mark.parametrize("batch_size", [2, 20])
def test_threads_that_share_each_product_change_no_bit(batch_size):
    results = []
    for count in 1, 2, 5:
        rng = np.random.default_rng(0)
        data, y = sequences(rng.normal(size=(21, 9, 2)), rng.integers(5, 10, 21)), np.ones((21, 1))
        stack = Stack.random(Layout("gru", 2, 300, 1, 1, "last"), 9, rng, silent=False)
        with threads(count):
            network = learner(stack, data, y, batch_size)
            trainer = Trainer(network, Recipe(1, batch_size, 0.01), rng)
            history = trainer.fit(np.arange(21), np.arange(3), SILENT)
            results.append((vars(history), stack.weights, stack.predict(data)))
    assert network.team_size > 1
    np.testing.assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.parametrize(("first", "kept", "epoch"), [(0.0, [0.75, 5], 9), (1.0, [1, 0], 0)])
def test_the_last_weights_compete_with_their_scores_scaled_down(first, kept, epoch):
    weights = np.array([first, 0])
    validation = _Validation(weights, lambda: 1 + (weights[0] - 1) ** 2, Recipe(9, 1, 0.1))
    weights[:] = 6, 5
    validation.look(9)
    assert validation.temper(np.s_[:1], 9) == (1.0625 if epoch else None)
    assert (validation.restore(), weights.tolist()) == (epoch, kept)
