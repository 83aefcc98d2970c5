"""The NumPy twin of the autoencoders' kernels.

`W` lists the encoder's matrices, the decoder's, and the two of the linear path; `b` their biases.
"""

from itertools import pairwise

import numpy as np

# Each activation, and its slope in terms of its output.
ACTIVATIONS = {
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), lambda y: y * (1 - y)),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), lambda y: np.minimum(y, 0) + 1),
}


def forward(x, W, b, path, activation):
    """One half of the network: its result, and the input of each matrix."""
    inputs = [x]
    for matrix, bias in zip(W[:-1], b[:-1], strict=True):
        inputs.append(ACTIVATIONS[activation][0](inputs[-1] @ matrix + bias))
    return inputs[-1] @ W[-1] + b[-1] + x @ path, inputs


def backward(delta, inputs, W, activation):
    """The gradients of that half's matrices and biases, and the delta after its first matrix."""
    deltas = [delta]
    for matrix, y in zip(W[:0:-1], inputs[:0:-1], strict=True):
        deltas.insert(0, deltas[0] @ matrix.T * ACTIVATIONS[activation][1](y))
    return (
        [y.T @ d for y, d in zip(inputs, deltas, strict=True)],
        [d.sum(0) for d in deltas],
        deltas[0],
    )


def loss_and_gradients(x, W, b, importance, activation="tanh", threshold=0, penalty=0):
    half = len(b) // 2
    code, encoder = forward(x, W[:half], b[:half], W[-2], activation)
    z = code - code.clip(-threshold, threshold)
    output, decoder = forward(z, W[half:-2], b[half:], W[-1], activation)
    delta = 2 * importance * (output - x)
    loss = (delta * (output - x)).sum() / 2 + penalty * np.abs(z).sum()
    decoder_W, decoder_b, first = backward(delta, decoder, W[half:-2], activation)
    middle = first @ W[half].T + delta @ W[-1].T
    if penalty:
        middle = (middle + penalty * np.sign(z)) * (z != 0)
    encoder_W, encoder_b, _ = backward(middle, encoder, W[:half], activation)
    return loss, [*encoder_W, *decoder_W, x.T @ middle, z.T @ delta], encoder_b + decoder_b


def fit(X, hidden_sizes, n_components, n_epochs, batch_size, rate):
    """Adam from a random start. Returns the function that reconstructs rows."""
    rng, size = np.random.default_rng(0), X.shape[1]
    sizes = [size, *hidden_sizes, n_components, *hidden_sizes[::-1], size]
    shapes = [*pairwise(sizes), (size, n_components), (n_components, size)]
    W = [rng.standard_normal(shape, X.dtype) / (3 * shape[0]) ** 0.5 for shape in shapes]
    b = [np.zeros(width, X.dtype) for width in sizes[1:]]
    means, squares = ([np.zeros_like(p) for p in W + b] for _ in range(2))
    step = 0
    for _ in range(n_epochs):
        for batch in np.split(rng.permutation(len(X)), range(batch_size, len(X), batch_size)):
            _, dW, db = loss_and_gradients(X[batch], W, b, 1 / size / len(batch))
            step += 1
            stride = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for p, g, m, v in zip(W + b, dW + db, means, squares, strict=True):
                m += 0.1 * (g - m)
                v += 0.001 * (g * g - v)
                p -= stride * m / (np.sqrt(v) + 1e-8)

    def reconstruct(x):
        half = len(b) // 2
        z = forward(x, W[:half], b[:half], W[-2], "tanh")[0]
        return forward(z, W[half:-2], b[half:], W[-1], "tanh")[0]

    return reconstruct
