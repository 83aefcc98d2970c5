"""Recurrent layers, backpropagation through time and Adam, in NumPy."""

from types import SimpleNamespace

import numpy as np
from scipy.special import expit, log_softmax


def step(cell, p, q, h, c):
    """The new h and c, from p = W_ih x + b_ih and q = W_hh h + b_hh; and the way back.

    That takes the gradients of the new h and c to those of p, q, the old h and the old c.
    """
    if cell == "elman":
        new = np.tanh(p + q)
        return new, c, lambda dh, dc: (*[dh * (1 - new**2)] * 2, 0, dc)
    if cell == "gru":
        size = h.shape[1]
        r, z = np.hsplit(expit(p[:, :-size] + q[:, :-size]), 2)
        n = np.tanh(p[:, -size:] + r * q[:, -size:])

        def back(dh, dc):
            dn = dh * (1 - z) * (1 - n**2)
            shared = [dn * q[:, -size:] * r * (1 - r), dh * (h - n) * z * (1 - z)]
            return np.hstack([*shared, dn]), np.hstack([*shared, dn * r]), dh * z, dc

        return n + z * (h - n), c, back
    i, f, g, o = np.hsplit(p + q, 4)
    i, f, g, o = expit(i), expit(f), np.tanh(g), expit(o)
    memory = f * c + i * g
    shown = np.tanh(memory)

    def back(dh, dc):
        dm = dc + dh * o * (1 - shown**2)
        gates = [dm * g * i * (1 - i), dm * c * f * (1 - f), dm * i * (1 - g**2)]
        return *[np.hstack([*gates, dh * shown * o * (1 - o)])] * 2, 0, dm * f

    return o * shown, memory, back


def rnn_forward(cell, weights, X, lengths=None, initial_state=None):
    n_sequences, n_steps, _ = X.shape
    n_layers = sum(name.startswith("weight_ih") for name in weights)
    zeros = np.zeros((n_layers, n_sequences, weights["weight_hh_l0"].shape[1]), X.dtype)
    if initial_state is None:
        initial_state = (zeros, zeros) if cell == "lstm" else zeros
    h_all, c_all = map(np.copy, initial_state if cell == "lstm" else (initial_state, zeros))
    lengths = np.full(n_sequences, n_steps) if lengths is None else np.asarray(lengths)
    running = (np.arange(n_steps)[:, None] < lengths)[:, :, None]
    inputs, layers = X.swapaxes(0, 1) * running, []
    for k in range(n_layers):
        h, c = h_all[k].copy(), c_all[k].copy()
        p = np.tensordot(inputs, weights[f"weight_ih_l{k}"].T, 1) + weights[f"bias_ih_l{k}"]
        states, backs = [h], []
        for t in range(n_steps):
            q = h @ weights[f"weight_hh_l{k}"].T + weights[f"bias_hh_l{k}"]
            new_h, new_c, back = step(cell, p[t], q, h, c)
            h, c = np.where(running[t], new_h, h), np.where(running[t], new_c, c)
            states.append(h)
            backs.append(back)
        h_all[k], c_all[k], states = h, c, np.array(states)
        layers.append((inputs, states[:-1], backs))
        inputs = states[1:] * running
    final = (h_all, c_all) if cell == "lstm" else h_all
    tape = SimpleNamespace(final_state=final, weights=weights, running=running, layers=layers)
    return inputs.swapaxes(0, 1), tape


def rnn_backward(tape, grad_outputs):
    upstream, gradients = grad_outputs.swapaxes(0, 1) * tape.running, {}
    for k, (inputs, before, backs) in reversed(list(enumerate(tape.layers))):
        dh, dc, steps = 0, 0, []
        for t in reversed(range(len(backs))):
            dp, dq, dh, dc = backs[t](dh + upstream[t], dc)
            dh = dh + dq @ tape.weights[f"weight_hh_l{k}"]
            steps.append((dp, dq))
        dp, dq = map(np.array, zip(*steps[::-1], strict=True))
        for kind, deltas, sources in ("ih", dp, inputs), ("hh", dq, before):
            gradients[f"weight_{kind}_l{k}"] = np.tensordot(deltas, sources, ([0, 1], [0, 1]))
            gradients[f"bias_{kind}_l{k}"] = deltas.sum(axis=(0, 1))
        upstream = np.tensordot(dp, tape.weights[f"weight_ih_l{k}"], 1)
    return gradients | {"input": upstream.swapaxes(0, 1)}


def loss_and_gradient(cell, weights, X, y, scored, lengths=None):
    """Of a read-out at the steps that the mask `scored` marks. Integer y are classes."""
    outputs, tape = rnn_forward(cell, weights, X, lengths)
    states = outputs[scored]
    scores = states @ weights["weight_out"].T + weights["bias_out"]
    if y.dtype.kind == "i":
        logs, hits = log_softmax(scores, axis=1), y[:, None] == np.arange(scores.shape[1])
        loss, deltas = -logs[hits].mean(), (np.exp(logs) - hits) / len(y)
    else:
        loss, deltas = np.mean((scores - y) ** 2), 2 * (scores - y) / y.size
    upstream = np.zeros_like(outputs)
    upstream[scored] = deltas @ weights["weight_out"]
    gradient = rnn_backward(tape, upstream)
    del gradient["input"]
    return loss, gradient | {"weight_out": deltas.T @ states, "bias_out": deltas.sum(axis=0)}


class Adam:
    """Changes named weights in place, after clipping the whole gradient to norm 1."""

    def __init__(self, weights, decay):
        self.weights, self.decay, self.n_steps = weights, decay, 0
        self.moments = {name: np.zeros((2, *w.shape), w.dtype) for name, w in weights.items()}

    def step(self, gradient, rate):
        self.n_steps += 1
        norm = max(1.0, float(np.sqrt(sum(np.vdot(g, g) for g in gradient.values()))))
        for name, w in self.weights.items():
            (m, v), g = self.moments[name], gradient[name] / norm
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            root = np.sqrt(v / (1 - 0.999**self.n_steps))
            w -= rate * (self.decay * w + m / (1 - 0.9**self.n_steps) / (root + 1e-8))
