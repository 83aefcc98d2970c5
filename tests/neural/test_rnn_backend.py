from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bench.baseline import rnn as twin
from tests.contract import threads
from untaught.backend import rnn_backward, rnn_forward

GATES = {"elman": 1, "gru": 3, "lstm": 4}
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}  # as a share of the largest value
cells = pytest.mark.parametrize("cell", GATES)


def random_weights(rng, cell, n_inputs, n_hidden, n_layers=1, n_directions=1):
    n_rows, shapes = GATES[cell] * n_hidden, {}
    for k, direction in product(range(n_layers), ["", "_reverse"][:n_directions]):
        shapes[f"weight_ih_l{k}{direction}"] = n_rows, n_directions * n_hidden if k else n_inputs
        shapes[f"weight_hh_l{k}{direction}"] = n_rows, n_hidden
        shapes[f"bias_ih_l{k}{direction}"] = shapes[f"bias_hh_l{k}{direction}"] = (n_rows,)
    return {name: rng.uniform(-1, 1, shape) / n_hidden**0.5 for name, shape in shapes.items()}


def assert_matches_twin(
    cell, dtype, n_sequences, n_steps, n_inputs, n_hidden, n_layers, ragged, n_directions=1
):
    rng = np.random.default_rng(n_hidden)
    weights = random_weights(rng, cell, n_inputs, n_hidden, n_layers, n_directions)
    X = rng.standard_normal((n_sequences, n_steps, n_inputs))
    upstream = rng.standard_normal((n_sequences, n_steps, n_directions * n_hidden))
    lengths = rng.integers(0, n_steps + 1, n_sequences) if ragged else None
    h, c = rng.standard_normal((2, n_layers * n_directions, n_sequences, n_hidden))
    state = (h, c) if cell == "lstm" else h

    def everything(forward, backward, X):
        outputs, tape = forward(cell, weights, X, lengths, state)
        return backward(tape, upstream) | {"outputs": outputs, "final": np.array(tape.final_state)}

    ours = everything(rnn_forward, rnn_backward, X.astype(dtype))
    expected = everything(twin.rnn_forward, twin.rnn_backward, X)
    assert ours.keys() == expected.keys()
    for name, values in expected.items():
        assert ours[name].dtype == dtype
        tolerance = TOLERANCE[dtype] * max(1, np.abs(values).max())
        assert_allclose(ours[name], values, rtol=0, atol=tolerance, err_msg=name)


@cells
@pytest.mark.parametrize("n_directions", [1, 2])
def test_every_remainder_matches_the_twin(isa, dtype, cell, n_directions):
    for size in range(1, 20):
        assert_matches_twin(
            cell, dtype, size, 3, 20 - size, 4 * size - 3, 2, size % 2, n_directions
        )


@cells
@pytest.mark.parametrize("ragged", [False, True])
def test_large_layers_match_the_twin(isa, dtype, cell, ragged):
    assert_matches_twin(cell, dtype, 34, 11, 170, 128, 2, ragged)


@pytest.mark.parametrize(("n_sequences", "n_threads"), [(1, 2), (7, 3), (18, 5)])
def test_threads_that_share_each_product_match_the_twin(isa, dtype, n_sequences, n_threads):
    with threads(n_threads):
        assert_matches_twin("lstm", dtype, n_sequences, 4, 5, 260, 1, n_sequences == 7)


@given(
    st.sampled_from(list(GATES)),
    st.tuples(*(st.integers(1, most) for most in (300, 12, 9, 20, 3))),
    st.booleans(),
    st.integers(1, 2),
)
def test_any_shape_matches_the_twin(cell, sizes, ragged, n_directions):
    assert_matches_twin(cell, np.float64, *sizes, ragged, n_directions)


@cells
@pytest.mark.parametrize("n_directions", [1, 2])
def test_gradients_match_finite_differences(rng, cell, n_directions):
    point = random_weights(rng, cell, 2, 3, 2, n_directions) | {
        "input": rng.standard_normal((3, 4, 2))
    }
    upstream = rng.standard_normal((3, 4, 3 * n_directions))

    def run(point):
        weights = {name: w for name, w in point.items() if name != "input"}
        return rnn_forward(cell, weights, point["input"], [4, 1, 3])

    for name, gradient in rnn_backward(run(point)[1], upstream).items():
        direction = rng.standard_normal(gradient.shape)
        up, down = (run(point | {name: point[name] + h * direction})[0] for h in (1e-6, -1e-6))
        slope = np.vdot(up - down, upstream) / 2e-6
        assert_allclose(np.vdot(gradient, direction), slope, rtol=1e-6, atol=1e-8)


def test_padding_does_not_leak():
    weights = {"weight_ih_l0": [[1]], "weight_hh_l0": [[0.5]], "bias_hh_l0": [0.25]}
    X = np.array([[1, np.nan, np.inf], [1, 2, 3]])[:, :, None]
    outputs, tape = rnn_forward("elman", weights, X, [1, 3])
    assert_allclose(outputs[0, :, 0], [np.tanh(1.25), 0, 0])
    assert_allclose(tape.final_state[0, 0], np.tanh(1.25))
    gradients = rnn_backward(tape, X)
    assert gradients.keys() == {*weights, "input"}
    assert_array_equal(gradients["input"][0, 1:], 0)


def test_float32_tanh_is_accurate_and_bounded(isa):
    x = np.geomspace(1e-30, 1e30, 5001, dtype=np.float32) * np.resize(np.float32([1, -1]), 5001)
    x = np.concatenate([x, np.linspace(-12, 12, 5001, dtype=np.float32)])
    y, _ = rnn_forward("elman", {"weight_ih_l0": [[1]], "weight_hh_l0": [[0]]}, x[None, :, None])
    assert_allclose(y.ravel(), np.tanh(x.astype(float)), rtol=4e-7)
    assert np.abs(y).max() == 1


@cells
def test_the_final_state_continues_a_sequence(rng, cell):
    weights, X = random_weights(rng, cell, 2, 5, 2), rng.standard_normal((3, 9, 2))
    state = rnn_forward(cell, weights, X[:, :4])[1].final_state
    rest, _ = rnn_forward(cell, weights, X[:, 4:], initial_state=state)
    assert_allclose(rest, rnn_forward(cell, weights, X)[0][:, 4:], atol=1e-15)


def test_a_tape_can_be_used_again_whatever_happens_to_the_arguments(rng):
    weights, X = random_weights(rng, "lstm", 2, 5), rng.standard_normal((3, 9, 2))
    outputs, tape = rnn_forward("lstm", weights, X)
    before = rnn_backward(tape, np.ones_like(outputs))
    for array in [X, outputs, *tape.final_state, *weights.values()]:
        array.fill(7)
    np.testing.assert_equal(rnn_backward(tape, np.ones_like(outputs)), before)


def test_the_number_of_threads_changes_nothing(rng):
    weights, X = random_weights(rng, "gru", 3, 24), rng.standard_normal((400, 20, 3))
    results = []
    for count in (1, 3):
        with threads(count):
            outputs, tape = rnn_forward("gru", weights, X)
            results.append([outputs, rnn_backward(tape, outputs)])
    np.testing.assert_equal(*results)


def test_overflow_is_reported():
    weights = {"weight_ih_l0": [[1]], "weight_hh_l0": [[2]]}
    outputs, tape = rnn_forward("elman", weights, np.zeros((1, 140, 1), np.float32))
    with pytest.warns(RuntimeWarning, match="overflowed float32"):
        rnn_backward(tape, outputs + 1)
    weights = {"weight_ih_l0": [[1e300]], "weight_hh_l0": [[-1e300]]}
    with pytest.raises(ValueError, match="overflow"):
        rnn_forward("elman", weights, np.full((1, 3, 1), 1e300), initial_state=[[[1e300]]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cell": "rnn"}, "cell"),
        ({"cell": "gru"}, r"gru units.*\(9, 2\)"),
        ({"X": np.zeros((4, 2))}, "batch, time, features"),
        ({"X": np.zeros((2, 4, 5))}, "weight_ih_l0.*5 features"),
        ({"X": np.full((2, 4, 2), np.nan)}, "X contains NaN"),
        ({"lengths": [1]}, "lengths"),
        ({"lengths": [1, 5]}, "sequence 1 has 5"),
        ({"lengths": [-1, 2]}, "sequence 0 has -1"),
        ({"lengths": [1.5, 2]}, "whole numbers"),
        ({"initial_state": np.zeros((1, 2, 3))}, "pair"),
        ({"initial_state": (np.zeros((2, 3)),) * 2}, r"initial_state.*\(1, 2, 3\)"),
        ({"weights": {}}, "lacks weight_ih_l0, weight_hh_l0"),
        ({"weights": [1]}, "weights must map"),
    ],
)
def test_bad_arguments_are_named(rng, change, words):
    good = {"cell": "lstm", "weights": random_weights(rng, "lstm", 2, 3), "X": np.ones((2, 4, 2))}
    with pytest.raises((ValueError, TypeError), match=words):
        rnn_forward(**good | change)


def test_weights_that_would_be_ignored_and_bad_gradients_are_refused(rng):
    weights, X = random_weights(rng, "gru", 2, 3), np.ones((2, 4, 2))
    with pytest.raises(ValueError, match="reverse"):
        rnn_forward("gru", weights | {"weight_ih_l0_reverse": weights["weight_ih_l0"]}, X)
    with pytest.raises(ValueError, match=r"grad_outputs.*\(2, 4, 3\)"):
        rnn_backward(rnn_forward("gru", weights, X)[1], X)
    with pytest.raises(TypeError, match="tape"):
        rnn_backward(None, X)
