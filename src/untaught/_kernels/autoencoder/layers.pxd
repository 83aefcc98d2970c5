# An autoencoder is a list of nodes, and links between them:
#
#     input -> hidden ... -> code     latent -> hidden ... -> output
#       └─────────────────────┘          └──────────────────────┘        the linear path
#
#     node = f(bias + sum over the links into it of source @ weights)
#
# f is the activation in hidden nodes and the identity elsewhere. The latent is the code after
# shrinking or sampling. Python lays everything out (in _layers.py). A node holds a row of
# `stride` floats for each example; a link's weights have such a row for each unit of its source.
#
# A short code would leave most lanes idle. So links into it are stored `flipped`, with a row for
# each of its units, and both it and the latent's delta are computed as dot products.
# While a large network learns, its other links may multiply in bfloat16 (see bfloat.pxd).
from cython cimport floating
from libc.stdint cimport int64_t

from untaught._kernels.autoencoder.bfloat cimport pair_across, paired_product
from untaught._kernels.neural.activations cimport IDENTITY, Activation, activate
from untaught._kernels.neural.dense cimport product
from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, fma, load, maximum, minimum, round_up, zip_high, zip_low,
)

ctypedef batch[float] vector

cdef struct Node:
    int64_t size, stride
    int64_t place  # the sum of the strides of the nodes before it
    int64_t bias  # where that is among the weights

cdef struct Link:
    int64_t source, target
    int64_t weights, transposed  # where they are; the second is -1 if no such copy is needed
    int64_t flipped

cdef struct Layers:
    const Node* nodes
    const Link* links
    Py_ssize_t n_nodes, n_links, code, latent, output
    Activation activation
    const float* weights
    const double* units  # three rows: the input is (x - the first) * the second + the third
    float threshold
    float* values  # `n_rows` rows of each node in turn
    Py_ssize_t n_rows


cdef inline Layers read_layers(layers, float[:, ::1] values):
    """Point into a Python `Layers`, which must outlive the result, as must `values`."""
    cdef const int64_t[:, ::1] nodes = layers.nodes, links = layers.links
    cdef const float[::1] weights = layers.weights
    cdef const double[:, ::1] units = layers.input_units
    cdef Py_ssize_t n_nodes = nodes.shape[0]
    return Layers(
        <const Node*>&nodes[0, 0], <const Link*>&links[0, 0], n_nodes, links.shape[0],
        n_nodes // 2 - 1, n_nodes // 2, n_nodes - 1, layers.activation_number, &weights[0],
        &units[0, 0], layers.threshold, &values[0, 0], values.shape[0],
    )


cdef inline Py_ssize_t offset_of(const Layers* net, Py_ssize_t node, Py_ssize_t row) noexcept nogil:
    return net.nodes[node].place * net.n_rows + row * net.nodes[node].stride


cdef inline float* values_of(const Layers* net, Py_ssize_t node, Py_ssize_t row) noexcept nogil:
    return net.values + offset_of(net, node, row)


cdef inline Py_ssize_t width_of(const Layers* net, Py_ssize_t node) noexcept nogil:
    return round_up(net.nodes[node].size, FLOAT_LANES)


cdef inline Activation activation_of(const Layers* net, Py_ssize_t node) noexcept nogil:
    return IDENTITY if node in (net.code, net.latent, net.output) else net.activation


cdef inline bint is_short(const Layers* net, Link link) noexcept nogil:
    """Whether a link leads into or out of a short code."""
    return link.flipped or (link.source == net.latent and link.transposed < 0)


cdef inline void read_row(const Layers* net, const floating* x, float* out) noexcept nogil:
    cdef const double* units = net.units
    cdef Py_ssize_t size = net.nodes[0].size, j
    for j in range(size):
        out[j] = <float>((x[j] - units[j]) * units[size + j] + units[2 * size + j])


cdef inline void fold(vector* sums, int half) noexcept nogil:
    """Halve the number of sums. When one is left, its lane i is the total of the i-th."""
    cdef int i
    for i in range(FLOAT_LANES // 2):
        if i < half:
            sums[i] = zip_low(sums[i], sums[i + half]) + zip_high(sums[i], sums[i + half])


cdef inline void add_dots(
    Py_ssize_t count, Py_ssize_t n_units, Py_ssize_t width, const float* a, const float* b,
    Py_ssize_t stride, float* out, Py_ssize_t out_row,
) noexcept nogil:
    """out[i, c] += a[i] · b[c]. `a` is read in whole groups of as many rows as there are lanes."""
    cdef vector sums[FLOAT_LANES]
    cdef float dots[FLOAT_LANES]
    cdef Py_ssize_t group, top, c, v, i
    for group in range(round_up(count, FLOAT_LANES) // FLOAT_LANES):
        top = group * FLOAT_LANES
        for c in range(n_units):
            for i in range(FLOAT_LANES):
                sums[i] = vector(0)
            for v in range(width // FLOAT_LANES):
                for i in range(FLOAT_LANES):
                    sums[i] = fma(load(a + (top + i) * stride + v * FLOAT_LANES),
                                  load(b + c * stride + v * FLOAT_LANES), sums[i])
            fold(sums, FLOAT_LANES // 2)
            fold(sums, FLOAT_LANES // 4)
            fold(sums, FLOAT_LANES // 8)
            fold(sums, FLOAT_LANES // 16)
            sums[0].store(dots)
            for i in range(min(<Py_ssize_t>FLOAT_LANES, count - top)):
                out[(top + i) * out_row + c] += dots[i]


cdef inline void fill_rows(
    vector x, Py_ssize_t count, float* out, Py_ssize_t out_row,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        x.store(out + i * out_row)


cdef inline void forward(
    const Layers* net, Py_ssize_t first, Py_ssize_t last, Py_ssize_t row, Py_ssize_t count,
    const float* paired_weights, float* scratch,
) noexcept nogil:
    """Compute the nodes from `first` to `last`, both included, for `count` rows from `row` on.

    `paired_weights` are the links' paired down, or NULL. They need scratch for half of a node.
    """
    cdef Py_ssize_t node, size, stride, start_row, i
    cdef const float* source
    cdef const float* start
    cdef float* out
    cdef Link link
    for node in range(first, last + 1):
        out, stride = values_of(net, node, row), net.nodes[node].stride
        start, start_row = net.weights + net.nodes[node].bias, 0
        for i in range(net.n_links):
            link = net.links[i]
            if link.target != node:
                continue
            source, size = values_of(net, link.source, row), net.nodes[node].size
            if link.flipped:
                if start != out:
                    fill_rows(load(start), count, out, stride)
                add_dots(count, size, width_of(net, link.source), source,
                         net.weights + link.weights, net.nodes[link.source].stride, out, stride)
            elif paired_weights and not is_short(net, link):
                pair_across(source, count * net.nodes[link.source].stride, scratch)
                paired_product(count, width_of(net, node), (net.nodes[link.source].size + 1) // 2,
                               scratch, net.nodes[link.source].stride // 2, 1,
                               paired_weights + link.weights, start, start_row, out, stride)
            else:
                product(count, width_of(net, node), net.nodes[link.source].size, source,
                        net.nodes[link.source].stride, 1, net.weights + link.weights, stride,
                        start, start_row, out, stride)
            start, start_row = out, stride
        activate(activation_of(net, node), out, count * stride)


cdef inline void shrink(const Layers* net, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """latent = the code, moved towards 0 by the threshold; or a variational code's means."""
    cdef vector x, high = vector(net.threshold), low = vector(-net.threshold)
    cdef const float* code = values_of(net, net.code, row)
    cdef float* latent = values_of(net, net.latent, row)
    cdef Py_ssize_t code_row = net.nodes[net.code].stride, latent_row = net.nodes[net.latent].stride
    cdef Py_ssize_t i, v
    for v in range(width_of(net, net.latent) // FLOAT_LANES):
        for i in range(count):
            x = load(code + i * code_row + v * FLOAT_LANES)
            (x - maximum(minimum(x, high), low)).store(latent + i * latent_row + v * FLOAT_LANES)
