"""Every backend function, driven with random arguments, valid or not.

A call must return finite results or raise ValueError or TypeError. Run under the sanitizers
(`make sanitize`), this also shows that no kernel strays outside its arrays.
"""

import warnings

import numpy as np
import pytest

from untaught import backend

N_CALLS = 300
DTYPES = ["f4", "f8", "f4", "f8", "f2", ">f8", "i8", "u1", "?", "O"]
GATES = {"elman": 1, "gru": 3, "lstm": 4}


class Arguments:
    """Draws arguments, about one in twenty of them spoiled."""

    def __init__(self, rng):
        self.rng = rng

    def size(self, most):
        return int(np.exp(self.rng.uniform(0, np.log(most + 1))))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, good):
        return good if self.rng.random() > 0.05 else self.pick(0, -1, 2**40, np.nan, None, "1", 1.5)

    def array(self, *shape, scale=1):
        values = self.rng.standard_normal(shape) * scale
        dtype = self.pick(*DTYPES)
        return self.spoil((np.abs(values) if dtype == "u1" else values).astype(dtype))

    def indices(self, size, stop):
        return self.spoil(self.rng.integers(stop, size=size).astype(self.pick("i8", "i4", "u2")))

    def spoil(self, values):
        if self.rng.random() > 0.05 or not values.size:
            return self.pick(values, values, np.asfortranarray(values), values[::-1])
        extreme = values.astype(self.pick("f8", "f4", "i8"))
        odd = [-1, 2**31, 2**62] if extreme.dtype == "i8" else [np.nan, np.inf, 3e38, 1e-44]
        extreme.flat[self.rng.integers(values.size)] = self.pick(*odd)
        return self.pick(
            *[extreme] * 5, values[:0], values[1:], values[..., :-1], values[None], values[0], None
        )


def assign(a):
    d = a.size(200)
    return backend.assign(a.array(a.size(600), d), a.array(a.size(300), d))


def update_centers(a):
    n, k = a.size(600), a.size(300)
    weights = a.pick(None, a.spoil(a.rng.random(n)))
    return backend.update_centers(a.array(n, a.size(70)), a.indices(n, k), a.number(k), weights)


def fuzzy_memberships(a):
    d, m = a.size(70), a.number(a.pick(2, 1.0001, 1.5, 300))
    return [backend.fuzzy_memberships(a.array(a.size(300), d), a.array(a.size(70), d), m)]


def recurrent(a):
    cell, n_layers = a.pick(*GATES), a.size(2)
    n, steps, d, hidden = a.size(40), a.size(12), a.size(20), a.size(70)
    rows, weights = GATES[cell] * hidden, {}
    for layer in range(n_layers):
        weights[f"weight_ih_l{layer}"] = a.array(rows, hidden if layer else d, scale=0.2)
        weights[f"weight_hh_l{layer}"] = a.array(rows, hidden, scale=0.2)
        weights[f"bias_{a.pick('ih', 'hh')}_l{layer}"] = a.array(rows)
    h = a.array(n_layers, n, hidden)
    state = a.pick(None, (h, h) if cell == "lstm" else h)
    lengths = a.pick(None, a.indices(n, steps + 1))
    outputs, tape = backend.rnn_forward(cell, weights, a.array(n, steps, d), lengths, state)
    return [outputs, *backend.rnn_backward(tape, a.array(n, steps, hidden)).values()]


def arma_loglik(a):
    y, p, q = a.rng.standard_normal(a.size(400)), a.size(30) - 1, a.size(30) - 1
    y[a.rng.random(len(y)) < a.pick(0, 0.02, 0.5)] = np.nan
    return [backend.arma_loglik(a.spoil(y), a.array(p, scale=0.4 / (p + 1)), a.array(q, scale=0.5))]


@pytest.mark.parametrize(
    "call", [assign, update_centers, fuzzy_memberships, recurrent, arma_loglik]
)
def test_a_call_gives_finite_results_or_a_clear_error(isa, rng, call):
    n_answered = 0
    for _ in range(N_CALLS):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                results = call(Arguments(rng))
            except (TypeError, ValueError):
                continue
        n_answered += 1
        if not any("gradient overflowed" in str(warning.message) for warning in caught):
            assert all(np.isfinite(result).all() for result in results)
    assert N_CALLS / 3 < n_answered < N_CALLS
