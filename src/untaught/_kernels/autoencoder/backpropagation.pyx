"""An autoencoder's loss and its gradient (see layers.pxd), as the trainer's objective.

For a row x in standard units, with e = output - x:

    plain         sum of importance * e²  +  penalty * sum of |latent|
    variational   ½ sum of (e² / v + log v)  +  ½ sum of (μ² + σ² - 1 - log σ²)

The plain input may have noise added. A variational code is [μ, log σ²], each padded alike, and its
latent is μ + σ ε. Its v = floor + exp(s) is learned, with s in the place of the input's bias.
Every node and its delta are kept for the whole batch, so a link's gradient is one product.
If the loss is masked, the sums are over the known cells of x, whose gaps have been filled.
"""
from cython cimport floating
from libc.stdint cimport int64_t, uint64_t

from untaught._kernels.autoencoder.bfloat cimport (
    HAS_PAIRS, pair_across, pair_down, paired_product,
)
from untaught._kernels.autoencoder.layers cimport (
    Layers, Link, Node, activation_of, add_dots, fill_rows, forward, is_short, offset_of,
    read_layers, read_row, shrink, values_of, vector, width_of,
)
from untaught._kernels.neural.activations cimport scale_by_slope
from untaught._kernels.neural.dense cimport product
from untaught._kernels.neural.objective cimport Objective, Shard, as_capsule
from untaught._kernels.simd cimport (
    FLOAT_LANES, fma, load, load_first, log, maximum, prefetch, reduce_add, select,
)


cdef struct Learning:
    Layers net
    const char* X
    Py_ssize_t row_bytes, shard_size
    const int64_t* parts
    float* deltas  # laid out as the values; the input's hold it without its noise
    float* transposed
    # NULL unless links multiply pairs. Then their transposed weights are paired down too.
    float* paired_weights  # down, each link where it is among the weights
    float* paired_values  # down, at half their offsets
    float* paired_deltas
    float* scratch
    float* importance
    const float* noise  # its standard deviation in each column, or NULL
    float penalty, floor
    bint variational, masked
    double log_variances


cdef inline float* deltas_of(const Learning* at, Py_ssize_t node, Py_ssize_t row) noexcept nogil:
    return at.deltas + offset_of(&at.net, node, row)


cdef void multiply(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth, const float* a, Py_ssize_t a_row,
    Py_ssize_t a_step, const float* b, const float* start, float* out, Py_ssize_t stride,
) noexcept nogil:
    product(n_rows, width, depth, a, a_row, a_step, b, stride, start, stride, out, stride)


cdef void multiply_pairs(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth, const float* a, Py_ssize_t a_row,
    Py_ssize_t a_step, const float* b, const float* start, float* out, Py_ssize_t stride,
) noexcept nogil:
    paired_product(n_rows, width, (depth + 1) // 2, a, a_row, a_step, b, start, stride, out, stride)


cdef inline bint is_paired(const Learning* at, Link link) noexcept nogil:
    return at.paired_weights != NULL and not is_short(&at.net, link)


cdef inline float* scratch_of(const Learning* at, Py_ssize_t row) noexcept nogil:
    return at.scratch + row * at.net.nodes[at.net.output].place // 2 if at.scratch else NULL


cdef void run(
    const Learning* at, Py_ssize_t first, Py_ssize_t last, Py_ssize_t row, Py_ssize_t count,
) noexcept nogil:
    forward(&at.net, first, last, row, count, at.paired_weights, scratch_of(at, row))


include "codes.pxi"
include "parts.pxi"


cdef inline void read_example(
    Learning* at, const floating* x, Py_ssize_t row, float* out,
) noexcept nogil:
    """Until `compare` has run, the output's delta holds 1 for each gap."""
    cdef Py_ssize_t size = at.net.nodes[0].size, j
    cdef float* gaps = deltas_of(at, at.net.output, row)
    read_row(&at.net, x, out)
    for j in range(size if at.masked else 0):
        gaps[j] = x[size + j] != x[size + j]


cdef void read_batch(
    Learning* at, const Shard* shard, Py_ssize_t row, uint64_t* state,
) noexcept nogil:
    cdef Py_ssize_t size = at.net.nodes[0].size, i, j
    cdef const char* x
    cdef float* clean
    cdef float* noisy
    for i in range(shard.count):
        prefetch(at.X + shard.examples[i] * at.row_bytes)  # the hardware follows a long row
        prefetch(at.X + (shard.examples[i] + 1) * at.row_bytes - 1)
    for i in range(shard.count):
        x, noisy = at.X + shard.examples[i] * at.row_bytes, values_of(&at.net, 0, row + i)
        clean = deltas_of(at, 0, row + i) if at.noise else noisy
        if at.row_bytes == size * 4 << at.masked:
            read_example(at, <const float*>x, row + i, clean)
        else:
            read_example(at, <const double*>x, row + i, clean)
        if at.noise:
            draw_normals(state, noisy, size)
            for j in range(size):
                noisy[j] = clean[j] + at.noise[j] * noisy[j]


cdef double compare(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """The sum of importance * e², whose gradient becomes the output's delta."""
    cdef Py_ssize_t stride = at.net.nodes[0].stride, i, v, j
    cdef const float* truth = deltas_of(at, 0, row) if at.noise else values_of(&at.net, 0, row)
    cdef const float* output = values_of(&at.net, at.net.output, row)
    cdef float* deltas = deltas_of(at, at.net.output, row)
    cdef vector importance, error, weighted, total = vector(0), unseen = total
    cdef bint masked = at.masked
    for v in range(width_of(&at.net, 0) // FLOAT_LANES):
        importance = load(at.importance + v * FLOAT_LANES)
        if masked and at.variational:  # a gap takes back its column's ½ log v
            unseen = log(maximum(importance + importance, vector(1e-30))) * vector(0.5)
        for i in range(count):
            j = i * stride + v * FLOAT_LANES
            error = load(output + j) - load(truth + j)
            if masked:
                error = select(load(deltas + j) == vector(0), error, vector(0))
                total = fma(load(deltas + j), unseen, total)
            weighted = error * importance
            total = fma(error, weighted, total)
            (weighted + weighted).store(deltas + j)
    return reduce_add(total)


cdef void run_back(
    Learning* at, Py_ssize_t first, Py_ssize_t last, Py_ssize_t row, Py_ssize_t count,
) noexcept nogil:
    """Compute the deltas of the nodes from `last` down to `first`."""
    cdef Layers* net = &at.net
    cdef Py_ssize_t node, stride, i
    cdef const float* start
    cdef const float* deltas
    cdef const float* back
    cdef Node target
    cdef float* out
    cdef Link link
    for node in range(last, first - 1, -1):
        start = NULL
        out, stride = deltas_of(at, node, row), net.nodes[node].stride
        for i in range(net.n_links):
            link = net.links[i]
            if link.source != node:
                continue
            deltas, target = deltas_of(at, link.target, row), net.nodes[link.target]
            if is_paired(at, link):
                pair_across(deltas, count * target.stride, scratch_of(at, row))
                multiply_pairs(count, width_of(net, node), target.size, scratch_of(at, row),
                               target.stride // 2, 1, at.transposed + link.transposed, start, out,
                               stride)
            elif link.flipped or link.transposed >= 0:
                back = (net.weights + link.weights if link.flipped else
                        at.transposed + link.transposed)
                multiply(count, width_of(net, node), target.size, deltas, target.stride, 1, back,
                         start, out, stride)
            else:
                if start == NULL:
                    fill_rows(vector(0), count, out, stride)
                add_dots(count, net.nodes[node].size, width_of(net, link.target), deltas,
                         net.weights + link.weights, target.stride, out, stride)
            start = out
        scale_by_slope(activation_of(net, node), values_of(net, node, row), out, count * stride)


cdef void pair_nodes(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """Pair down the values that links start from and the deltas that they end in."""
    cdef Layers* net = &at.net
    cdef Py_ssize_t node, offset, stride
    for node in range(net.n_nodes):
        offset, stride = offset_of(net, node, row), net.nodes[node].stride
        if node not in (net.code, net.output):
            pair_down(net.values + offset, count, stride, at.paired_values + offset // 2)
        if node not in (0, net.latent):
            pair_down(at.deltas + offset, count, stride, at.paired_deltas + offset // 2)


cdef double propagate(void* learning, const Shard* shard) noexcept nogil:
    cdef Learning* at = <Learning*>learning
    cdef Layers* net = &at.net
    cdef Py_ssize_t row = shard.index * at.shard_size, count = shard.count
    cdef uint64_t state = shard.seed
    cdef double loss = 0
    read_batch(at, shard, row, &state)
    run(at, 1, net.code, row, count)
    if at.variational:
        loss = sample(at, row, count, &state) + count * at.log_variances / 2
    else:
        shrink(net, row, count)
    run(at, net.latent + 1, net.output, row, count)
    loss += compare(at, row, count)
    if shard.learning:
        run_back(at, net.latent, net.output - 1, row, count)
    if at.variational:
        sample_back(at, row, count)
    else:
        loss += shrink_back(at, row, count)
    if shard.learning:
        run_back(at, 1, net.code - 1, row, count)
        if at.paired_weights:
            pair_nodes(at, row, count)
    return loss


def has_bfloat16():
    """Whether this processor and build multiply faster in it."""
    return bool(HAS_PAIRS)


cdef class Learner:
    """Binds a network to its rows and its loss. The buffers start as zeros; `pairs` may be None."""

    cdef Learning state
    cdef Objective functions
    cdef object owners

    def __init__(self, layers, loss, const unsigned char[:, ::1] X, const int64_t[::1] parts,
                 Py_ssize_t shard_size, float[:, ::1] values, float[:, ::1] deltas,
                 float[::1] transposed, float[::1] pairs):
        cdef float[::1] importance = loss.importance, noise = loss.noise
        self.owners = layers, loss, X, parts, values, deltas, transposed, pairs
        self.state = Learning(
            read_layers(layers, values), <const char*>&X[0, 0], X.shape[1], shard_size, &parts[0],
            &deltas[0, 0], &transposed[0], NULL, NULL, NULL, NULL, &importance[0], NULL,
            loss.penalty, loss.floor, layers.variational, loss.masked, 0,
        )
        cdef Py_ssize_t size = values.shape[0] * values.shape[1]
        if pairs is not None:
            self.state.paired_values, self.state.paired_deltas = &pairs[0], &pairs[size // 2]
            self.state.scratch, self.state.paired_weights = &pairs[size], &pairs[2 * size]
        if noise is not None:
            self.state.noise = &noise[0]
        self.functions = Objective(&self.state, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.functions)
