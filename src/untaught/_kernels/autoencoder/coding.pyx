"""A trained autoencoder's forward passes (see layers.pxd), a few rows at a time on each thread.

    encode   rows -> codes; or the whole of a variational code, if `out` is as wide as that
    expand   codes -> [the decoder's last hidden node, the codes], of which the output is linear

`values` has ROWS rows for each thread, or as many as X. The result says whether all is finite.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid

from untaught._kernels.autoencoder.layers cimport (
    Layers, forward, read_layers, read_row, shrink, values_of, vector,
)
from untaught._kernels.neural.activations cimport ELU, LOGISTIC, RELU, TANH
from untaught._kernels.simd cimport FLOAT_LANES, load, maximum, minimum

cdef enum:
    BLOCK = 48  # rows: a whole number of every tile of the product

# Training values lie within 3. One wild cell would otherwise drag the code away, and with it the
# reconstruction of every other column, which would then be blamed for the anomaly.
cdef float FARTHEST = 6

ROWS = BLOCK
ACTIVATIONS = {"tanh": TANH, "logistic": LOGISTIC, "relu": RELU, "elu": ELU}


cdef void run(
    const Layers* net, Py_ssize_t first, Py_ssize_t last, Py_ssize_t row, Py_ssize_t count,
) noexcept nogil:
    forward(net, first, last, row, count, NULL, NULL)


cdef bint write_node(
    const Layers* net, Py_ssize_t node, Py_ssize_t row, Py_ssize_t count, floating* out,
    Py_ssize_t out_row,
) noexcept nogil:
    cdef Py_ssize_t size = net.nodes[node].size, i, j
    cdef const float* values
    cdef int n_bad = 0
    for i in range(count):
        values = values_of(net, node, row + i)
        for j in range(size):
            out[i * out_row + j] = values[j]
            n_bad |= values[j] - values[j] != 0
    return n_bad == 0


cdef void clip(float* values, Py_ssize_t size) noexcept nogil:
    """Adding x - x keeps a NaN, and makes one of an infinity."""
    cdef vector x, high = vector(FARTHEST), low = vector(-FARTHEST)
    cdef Py_ssize_t v
    for v in range(size // FLOAT_LANES):
        x = load(values + v * FLOAT_LANES)
        (maximum(minimum(x, high), low) + (x - x)).store(values + v * FLOAT_LANES)


cdef bint encode_block(
    const Layers* net, const floating* X, Py_ssize_t row, Py_ssize_t count, floating* out,
    Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        read_row(net, X + i * net.nodes[0].size, values_of(net, 0, row + i))
    clip(values_of(net, 0, row), count * net.nodes[0].stride)
    run(net, 1, net.code, row, count)
    shrink(net, row, count)
    return write_node(net, net.latent if size == net.nodes[net.latent].size else net.code, row,
                      count, out, size)


cdef bint expand_block(
    const Layers* net, const floating* codes, Py_ssize_t row, Py_ssize_t count, floating* out,
) noexcept nogil:
    cdef Py_ssize_t size = net.nodes[net.latent].size, n_hidden = net.nodes[net.output - 1].size
    cdef Py_ssize_t i, j
    for i in range(count):
        for j in range(size):
            values_of(net, net.latent, row + i)[j] = <float>codes[i * size + j]
    run(net, net.latent + 1, net.output - 1, row, count)
    return (write_node(net, net.output - 1, row, count, out, n_hidden + size)
            & write_node(net, net.latent, row, count, out + n_hidden, n_hidden + size))


def apply(
    layers, bint encoding, const floating[:, ::1] X, float[:, ::1] values, floating[:, ::1] out,
):
    """Encode, or else expand."""
    cdef Layers net = read_layers(layers, values)
    cdef Py_ssize_t n_samples = X.shape[0], block, top, row, count, n_bad = 0
    cdef int n_threads = (net.n_rows + BLOCK - 1) // BLOCK
    for block in prange((n_samples + BLOCK - 1) // BLOCK, nogil=True, schedule="guided",
                        num_threads=n_threads):
        top, row = block * BLOCK, threadid() * BLOCK
        count = min(BLOCK, n_samples - top)
        if encoding:
            n_bad += not encode_block(&net, &X[top, 0], row, count, &out[top, 0], out.shape[1])
        else:
            n_bad += not expand_block(&net, &X[top, 0], row, count, &out[top, 0])
    return n_bad == 0
