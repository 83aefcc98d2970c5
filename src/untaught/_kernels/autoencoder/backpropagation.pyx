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
from libc.math cimport M_PI, exp as scalar_exp, log as scalar_log
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from untaught._kernels.autoencoder.layers cimport (
    Layers, Link, Node, activation_of, add_dots, fill_rows, forward, offset_of, read_layers,
    read_row, shrink, values_of, vector, width_of,
)
from untaught._kernels.neural.activations cimport scale_by_slope
from untaught._kernels.neural.dense cimport product, transpose_into
from untaught._kernels.neural.objective cimport Objective, Shard, as_capsule
from untaught._kernels.random cimport random_bits
from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, exp, fma, load, load_first, log, maximum, minimum, prefetch, reduce_add,
    select, sqrt, to_float,
)

cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    batch[float] sin(batch[float])

cdef float MOST_LOG_VARIANCE = 20  # of a code: beyond it, the gradient would soon overflow


cdef struct Learning:
    Layers net
    const char* X
    Py_ssize_t row_bytes, shard_size
    const int64_t* parts
    float* deltas  # laid out as the values; the input's hold it without its noise
    float* transposed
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


cdef void run(
    const Layers* net, Py_ssize_t first, Py_ssize_t last, Py_ssize_t row, Py_ssize_t count,
) noexcept nogil:
    forward(net, first, last, row, count)


cdef void draw_normals(uint64_t* state, float* out, Py_ssize_t size) noexcept nogil:
    """Box and Muller's method, in whole vectors. The lanes past `size` are 0."""
    cdef int32_t bits[2][FLOAT_LANES]
    cdef vector radius, angle
    cdef uint64_t draw
    cdef Py_ssize_t j, i
    for j in range(size):
        draw, i = random_bits(state), j % FLOAT_LANES
        bits[0][i], bits[1][i] = (draw >> 40) + 1, <int32_t>draw
        if i + 1 == FLOAT_LANES or j + 1 == size:
            radius = sqrt(vector(-2) * log(to_float(load(&bits[0][0])) * vector(2.0 ** -24)))
            angle = to_float(load(&bits[1][0])) * vector(M_PI * 2.0 ** -32)
            (radius * sin(angle)).store(out + j - i)
            load_first(out + j - i, i + 1).store(out + j - i)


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


cdef double shrink_back(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """Take deltas from the latent to a plain code, and return the penalty."""
    cdef const float* latent = values_of(&at.net, at.net.latent, row)
    cdef const float* deltas = deltas_of(at, at.net.latent, row)
    cdef float* out = deltas_of(at, at.net.code, row)
    cdef vector z, delta, push = vector(at.penalty), zero = vector(0), total = zero
    cdef bint sparse = at.penalty > 0
    cdef Py_ssize_t v
    for v in range(count * at.net.nodes[at.net.latent].stride // FLOAT_LANES):
        z, delta = load(latent + v * FLOAT_LANES), load(deltas + v * FLOAT_LANES)
        if sparse:
            delta = select(z > zero, delta + push, select(z < zero, delta - push, zero))
            total = total + absolute(z)
        delta.store(out + v * FLOAT_LANES)
    return at.penalty * reduce_add(total)


cdef double sample(Learning* at, Py_ssize_t row, Py_ssize_t count, uint64_t* state) noexcept nogil:
    """Draw the latent, and return the divergence from the prior. The code becomes [μ, σ²]."""
    cdef Py_ssize_t size = at.net.nodes[at.net.latent].size, i, v
    cdef Py_ssize_t half = at.net.nodes[at.net.code].size - size
    cdef vector mean, logs, deviation, total = vector(0)
    cdef float* code
    cdef float* latent
    for i in range(row, row + count):
        draw_normals(state, values_of(&at.net, at.net.latent, i), size)
        for v in range(width_of(&at.net, at.net.latent) // FLOAT_LANES):
            code = values_of(&at.net, at.net.code, i) + v * FLOAT_LANES
            latent = values_of(&at.net, at.net.latent, i) + v * FLOAT_LANES
            mean, logs = load(code), minimum(load(code + half), vector(MOST_LOG_VARIANCE))
            deviation = exp(logs * vector(0.5))
            fma(deviation, load(latent), mean).store(latent)
            (deviation * deviation).store(code + half)
            total = total + fma(mean, mean, load(code + half) - vector(1) - logs)
    return reduce_add(total) / 2


cdef void sample_back(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """Take deltas from the latent to a variational code, with those of the divergence."""
    cdef Py_ssize_t half = at.net.nodes[at.net.code].size - at.net.nodes[at.net.latent].size
    cdef Py_ssize_t i, v, code, latent
    cdef vector mean, delta, excess
    for i in range(row, row + count):
        for v in range(width_of(&at.net, at.net.latent) // FLOAT_LANES):
            code = offset_of(&at.net, at.net.code, i) + v * FLOAT_LANES
            latent = offset_of(&at.net, at.net.latent, i) + v * FLOAT_LANES
            mean, delta = load(at.net.values + code), load(at.deltas + latent)
            excess = load(at.net.values + code + half) - vector(1)
            (delta + mean).store(at.deltas + code)
            delta = fma(delta, load(at.net.values + latent) - mean, excess)
            (delta * vector(0.5)).store(at.deltas + code + half)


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
            if link.flipped or link.transposed >= 0:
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


cdef double propagate(void* learning, const Shard* shard) noexcept nogil:
    cdef Learning* at = <Learning*>learning
    cdef Layers* net = &at.net
    cdef Py_ssize_t row = shard.index * at.shard_size, count = shard.count
    cdef uint64_t state = shard.seed
    cdef double loss = 0
    read_batch(at, shard, row, &state)
    run(net, 1, net.code, row, count)
    if at.variational:
        loss = sample(at, row, count, &state) + count * at.log_variances / 2
    else:
        shrink(net, row, count)
    run(net, net.latent + 1, net.output, row, count)
    loss += compare(at, row, count)
    if shard.learning:
        run_back(at, net.latent, net.output - 1, row, count)
    if at.variational:
        sample_back(at, row, count)
    else:
        loss += shrink_back(at, row, count)
    if shard.learning:
        run_back(at, 1, net.code - 1, row, count)
    return loss


cdef inline Py_ssize_t rows_before(const Layers* net, Link link, Py_ssize_t bound) noexcept nogil:
    """How many rows of a link's weights lie before a part's bound."""
    cdef Py_ssize_t stride = net.nodes[link.source if link.flipped else link.target].stride
    cdef Py_ssize_t n_rows = net.nodes[link.target if link.flipped else link.source].size
    return max(0, min((bound - link.weights) // stride, n_rows))


cdef void gather_rows(
    const Layers* net, Py_ssize_t count, const float* a, Py_ssize_t a_row, Py_ssize_t n_rows,
    const float* b, Py_ssize_t node, float* out,
) noexcept nogil:
    """out = a.T @ b, where b is shaped like the node. The padding gets zeros."""
    cdef Py_ssize_t size = net.nodes[node].size, stride = net.nodes[node].stride, i, v
    cdef float* last = out + size // FLOAT_LANES * FLOAT_LANES
    multiply(n_rows, width_of(net, node), count, a, 1, a_row, b, NULL, out, stride)
    for i in range(n_rows if size % FLOAT_LANES else 0):
        load_first(last + i * stride, size % FLOAT_LANES).store(last + i * stride)
    for v in range(width_of(net, node) // FLOAT_LANES, stride // FLOAT_LANES):
        fill_rows(vector(0), n_rows, out + v * FLOAT_LANES, stride)


cdef void gather_link(
    Learning* at, Link link, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t count, float* out,
) noexcept nogil:
    """Some rows of a link's gradient. `out` is where its first row would be."""
    cdef const float* values = values_of(&at.net, link.source, 0)
    cdef const float* deltas = deltas_of(at, link.target, 0)
    cdef Node source = at.net.nodes[link.source], target = at.net.nodes[link.target]
    if link.flipped:
        gather_rows(&at.net, count, deltas + first, target.stride, stop - first, values,
                    link.source, out + first * source.stride)
    else:
        gather_rows(&at.net, count, values + first, source.stride, stop - first, deltas,
                    link.target, out + first * target.stride)


cdef void gather_bias(Learning* at, Py_ssize_t node, Py_ssize_t count, float* out) noexcept nogil:
    cdef Py_ssize_t stride = at.net.nodes[node].stride, v, i
    cdef const float* deltas = deltas_of(at, node, 0)
    cdef vector even, odd
    for v in range(stride // FLOAT_LANES):
        even = odd = vector(0)
        for i in range(count):
            even, odd = odd, even + load(deltas + i * stride + v * FLOAT_LANES)
        (even + odd).store(out + v * FLOAT_LANES)


cdef void gather_log_variances(Learning* at, Py_ssize_t count, float* out) noexcept nogil:
    """With p = 1 / v, the output's delta is p e, and the gradient is ½ (1 - p e²) (1 - p floor)."""
    cdef Py_ssize_t size = at.net.nodes[0].size, i, j
    cdef const float* deltas
    cdef float precision
    cdef bint masked = at.masked
    memset(out, 0, 4 * at.net.nodes[0].stride)
    for i in range(count):
        deltas = deltas_of(at, at.net.output, i)
        for j in range(size):  # a gap, whose delta is 0, takes back its 1
            out[j] += deltas[j] * deltas[j] + 2 * at.importance[j] * (masked & (deltas[j] == 0))
    for j in range(size):
        precision = 2 * at.importance[j]
        out[j] = (count - out[j] / precision) * (1 - precision * at.floor) / 2


cdef void gather(void* learning, Py_ssize_t part, Py_ssize_t count, float* out) noexcept nogil:
    cdef Learning* at = <Learning*>learning
    cdef Layers* net = &at.net
    cdef Py_ssize_t low = at.parts[part], high = at.parts[part + 1], first, stop, i
    cdef Link link
    for i in range(net.n_links):
        link = net.links[i]
        first, stop = rows_before(net, link, low), rows_before(net, link, high)
        if first < stop:
            gather_link(at, link, first, stop, count, out + link.weights - low)
    for i in range(1, net.n_nodes):
        if low <= net.nodes[i].bias < high:
            gather_bias(at, i, count, out + net.nodes[i].bias - low)
    if low <= net.nodes[0].bias < high:
        gather_log_variances(at, count, out + net.nodes[0].bias - low)


cdef void refresh(void* learning, Py_ssize_t part) noexcept nogil:
    cdef Learning* at = <Learning*>learning
    cdef Layers* net = &at.net
    cdef Py_ssize_t low = at.parts[part], high = at.parts[part + 1], first, stop, stride, i
    cdef double variance
    cdef Link link
    for i in range(net.n_links):
        link, stride = net.links[i], net.nodes[net.links[i].target].stride
        first, stop = rows_before(net, link, low), rows_before(net, link, high)
        if first < stop and link.transposed >= 0:
            transpose_into(stop - first, net.nodes[link.target].size,
                           net.weights + link.weights + first * stride, stride,
                           at.transposed + link.transposed + first, net.nodes[link.source].stride)
    if low <= net.nodes[0].bias < high:
        at.log_variances = 0
        for i in range(net.nodes[0].size):
            variance = at.floor + scalar_exp(net.weights[net.nodes[0].bias + i])
            at.importance[i] = 0.5 / variance
            at.log_variances += scalar_log(variance)


cdef class Learner:
    """Binds a network to its rows and its loss. The three buffers start as zeros."""

    cdef Learning state
    cdef Objective functions
    cdef object owners

    def __init__(self, layers, loss, const unsigned char[:, ::1] X, const int64_t[::1] parts,
                 Py_ssize_t shard_size, float[:, ::1] values, float[:, ::1] deltas,
                 float[::1] transposed):
        cdef float[::1] importance = loss.importance, noise = loss.noise
        self.owners = layers, loss, X, parts, values, deltas, transposed
        self.state = Learning(
            read_layers(layers, values), <const char*>&X[0, 0], X.shape[1], shard_size, &parts[0],
            &deltas[0, 0], &transposed[0], &importance[0], NULL, loss.penalty, loss.floor,
            layers.variational, loss.masked, 0,
        )
        if noise is not None:
            self.state.noise = &noise[0]
        self.functions = Objective(&self.state, propagate, gather, refresh)

    def objective(self):
        return as_capsule(&self.functions)
