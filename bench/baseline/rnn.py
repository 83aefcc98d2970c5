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


def reversed_steps(values, lengths):
    """Each sequence of (steps, batch, size) with its last step first. Padding stays in place."""
    steps = np.arange(len(values))[:, None]
    order = np.where(steps < lengths, lengths - 1 - steps, steps)
    return values[order, np.arange(len(lengths))]


def rnn_forward(cell, weights, X, lengths=None, initial_state=None):
    n_sequences, n_steps, _ = X.shape
    n_entries = sum(name.startswith("weight_ih") for name in weights)
    directions = ["", "_reverse"] if "weight_ih_l0_reverse" in weights else [""]
    zeros = np.zeros((n_entries, n_sequences, weights["weight_hh_l0"].shape[1]), X.dtype)
    if initial_state is None:
        initial_state = (zeros, zeros) if cell == "lstm" else zeros
    h_all, c_all = map(np.copy, initial_state if cell == "lstm" else (initial_state, zeros))
    lengths = np.full(n_sequences, n_steps) if lengths is None else np.asarray(lengths)
    running = (np.arange(n_steps)[:, None] < lengths)[:, :, None]

    def run(k, name, inputs):
        turn = (lambda v: reversed_steps(v, lengths)) if "reverse" in name else (lambda v: v)
        h, c, inputs = h_all[k].copy(), c_all[k].copy(), turn(inputs)
        p = np.tensordot(inputs, weights[f"weight_ih_{name}"].T, 1) + weights[f"bias_ih_{name}"]
        states, backs = [h], []
        for t in range(n_steps):
            q = h @ weights[f"weight_hh_{name}"].T + weights[f"bias_hh_{name}"]
            new_h, new_c, back = step(cell, p[t], q, h, c)
            h, c = np.where(running[t], new_h, h), np.where(running[t], new_c, c)
            states.append(h)
            backs.append(back)
        h_all[k], c_all[k], states = h, c, np.array(states)
        levels[-1].append((name, turn, inputs, states[:-1], backs))
        return turn(states[1:] * running)

    inputs, levels, n = X.swapaxes(0, 1) * running, [], len(directions)
    for k in range(n_entries // n):
        levels.append([])
        inputs = np.dstack([run(n * k + d, f"l{k}{directions[d]}", inputs) for d in range(n)])
    final = (h_all, c_all) if cell == "lstm" else h_all
    tape = SimpleNamespace(final_state=final, weights=weights, running=running, levels=levels)
    return inputs.swapaxes(0, 1), tape


def rnn_backward(tape, grad_outputs):
    upstream, gradients = grad_outputs.swapaxes(0, 1) * tape.running, {}
    for level in reversed(tape.levels):
        shares, upstream = np.dsplit(upstream, len(level)), 0
        for share, (name, turn, inputs, before, backs) in zip(shares, level, strict=True):
            dh, dc, steps, own = 0, 0, [], turn(share)
            for t in reversed(range(len(backs))):
                dp, dq, dh, dc = backs[t](dh + own[t], dc)
                dh = dh + dq @ tape.weights[f"weight_hh_{name}"]
                steps.append((dp, dq))
            dp, dq = map(np.array, zip(*steps[::-1], strict=True))
            for kind, deltas, sources in ("ih", dp, inputs), ("hh", dq, before):
                gradients[f"weight_{kind}_{name}"] = np.tensordot(deltas, sources, ([0, 1], [0, 1]))
                gradients[f"bias_{kind}_{name}"] = deltas.sum(axis=(0, 1))
            upstream = upstream + turn(np.tensordot(dp, tape.weights[f"weight_ih_{name}"], 1))
    return gradients | {"input": upstream.swapaxes(0, 1)}


def pooling_shares(pooling, outputs, lengths, n_hidden):
    """Each step's share in each unit of a sequence's code. In reverse, the first step is last."""
    steps, ends = np.arange(outputs.shape[1])[:, None], lengths[:, None, None]
    if pooling == "mean":
        return (steps < ends) / ends
    if pooling == "max":
        return steps == np.where(steps < ends, outputs, -2).argmax(axis=1, keepdims=True)
    return steps == np.where(np.arange(outputs.shape[2]) < n_hidden, ends - 1, 0)


def scored(scores, y, levels, importance):
    """The mean loss and its gradient. Integer y are classes, and a NaN does not count."""
    if y.dtype.kind == "i":
        logs, hits = log_softmax(scores, axis=1), y[:, None] == np.arange(scores.shape[1])
        losses, slopes, n = -logs * hits, np.exp(logs) - hits, len(y)
    else:
        errors, n = np.nan_to_num(scores - np.tile(y, len(levels) or 1)), scores.size
        slopes = (errors > 0) - np.repeat(levels, y.shape[1]) if len(levels) else errors
        losses, slopes = errors * slopes, slopes * ((errors != 0) if len(levels) else 2)
    importance = np.reshape(importance, (-1, 1)).astype(scores.dtype)
    return np.sum(importance * losses) / n, importance * slopes / n


def loss_and_gradient(
    cell, weights, X, y, pooling="last", lengths=None, *, tokens=None, levels=(), importance=1
):
    """Of a read-out from each sequence's code, or without pooling from each step.

    `tokens`, of shape (batch, steps, columns), are rows of the embedding, and follow X's features.
    """
    lengths = np.full(len(X), X.shape[1]) if lengths is None else lengths
    n_numbers = X.shape[2]
    if tokens is not None:
        X = np.dstack([X, weights["weight_embedding"][tokens].reshape(*X.shape[:2], -1)])
    outputs, tape = rnn_forward(cell, weights, X, lengths)
    used = np.arange(X.shape[1]) < lengths[:, None]
    if pooling:
        shares = pooling_shares(pooling, outputs, lengths, weights["weight_hh_l0"].shape[1])
    codes = (outputs * shares).sum(axis=1) if pooling else outputs[used]
    scores = codes @ weights["weight_out"].T + weights["bias_out"]
    loss, deltas = scored(scores, y, levels, importance)
    if pooling:
        upstream = shares * (deltas @ weights["weight_out"])[:, None]
    else:
        upstream = np.zeros_like(outputs)
        upstream[used] = deltas @ weights["weight_out"]
    gradient = rnn_backward(tape, upstream)
    of_inputs = gradient.pop("input")[:, :, n_numbers:]
    if tokens is not None:
        gradient["weight_embedding"] = np.zeros_like(weights["weight_embedding"])
        np.add.at(gradient["weight_embedding"], tokens, of_inputs.reshape(*tokens.shape, -1))
    return loss, gradient | {"weight_out": deltas.T @ codes, "bias_out": deltas.sum(axis=0)}


class Adam:
    """Changes named weights in place, after clipping the whole gradient to norm 1.

    Rows of an embedding whose gradient is zero stay as they are.
    """

    def __init__(self, weights, decay):
        self.weights, self.decay, self.n_steps = weights, decay, 0
        self.moments = {name: np.zeros((2, *w.shape), w.dtype) for name, w in weights.items()}

    def step(self, gradient, rate):
        self.n_steps += 1
        norm = max(1.0, float(np.sqrt(sum(np.vdot(g, g) for g in gradient.values()))))
        for name, w in self.weights.items():
            (m, v), g = self.moments[name], gradient[name] / norm
            used = g.any(axis=1, keepdims=True) if name == "weight_embedding" else True
            m += used * 0.1 * (g - m)
            v += used * 0.001 * (g * g - v)
            root = np.sqrt(v / (1 - 0.999**self.n_steps))
            w -= used * rate * (self.decay * w + m / (1 - 0.9**self.n_steps) / (root + 1e-8))
