# A part of the weights, which is some rows of links and perhaps the biases: `gather` writes its
# gradient, and after Adam's step `refresh` renews its transposed and paired copies.
#
# Uses `Learning`, `deltas_of`, `is_paired`, `multiply` and `multiply_pairs` of backpropagation.pyx,
# and what it imports from layers.pxd and bfloat.pxd.
from libc.math cimport exp as scalar_exp, log as scalar_log
from libc.string cimport memset

from untaught._kernels.neural.dense cimport transpose_into


cdef inline Py_ssize_t rows_before(const Layers* net, Link link, Py_ssize_t bound) noexcept nogil:
    """How many rows of a link's weights lie before a part's bound."""
    cdef Py_ssize_t stride = net.nodes[link.source if link.flipped else link.target].stride
    cdef Py_ssize_t n_rows = net.nodes[link.target if link.flipped else link.source].size
    return max(0, min((bound - link.weights) // stride, n_rows))


cdef void gather_link(
    Learning* at, Link link, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t count, float* out,
) noexcept nogil:
    """Some rows of a link's gradient, values.T @ deltas, with zeros in their padding."""
    cdef Layers* net = &at.net
    cdef Py_ssize_t rows = link.target if link.flipped else link.source, n_rows = stop - first
    cdef Py_ssize_t columns = link.source if link.flipped else link.target, i, v
    cdef Py_ssize_t size = net.nodes[columns].size, stride = net.nodes[columns].stride
    cdef Py_ssize_t values = offset_of(net, link.source, 0), deltas = offset_of(net, link.target, 0)
    cdef const float* a = at.deltas + deltas if link.flipped else net.values + values
    cdef const float* b = net.values + values if link.flipped else at.deltas + deltas
    cdef float* last = out + size // FLOAT_LANES * FLOAT_LANES
    if is_paired(at, link):
        multiply_pairs(n_rows, width_of(net, columns), count,
                       at.paired_values + values // 2 + first, 1, net.nodes[rows].stride,
                       at.paired_deltas + deltas // 2, NULL, out, stride)
    else:
        multiply(n_rows, width_of(net, columns), count, a + first, 1, net.nodes[rows].stride, b,
                 NULL, out, stride)
    for i in range(n_rows if size % FLOAT_LANES else 0):
        load_first(last + i * stride, size % FLOAT_LANES).store(last + i * stride)
    for v in range(width_of(net, columns) // FLOAT_LANES, stride // FLOAT_LANES):
        fill_rows(vector(0), n_rows, out + v * FLOAT_LANES, stride)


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
            gather_link(at, link, first, stop, count, out + max(link.weights - low, 0))
    for i in range(1, net.n_nodes):
        if low <= net.nodes[i].bias < high:
            gather_bias(at, i, count, out + net.nodes[i].bias - low)
    if low <= net.nodes[0].bias < high:
        gather_log_variances(at, count, out + net.nodes[0].bias - low)


cdef void pair_link(Learning* at, Link link, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Pair some rows of a link's weights down, and across into their transpose."""
    cdef Node source = at.net.nodes[link.source], target = at.net.nodes[link.target]
    cdef const float* weights = at.net.weights + link.weights
    cdef float square[FLOAT_LANES * FLOAT_LANES]
    cdef Py_ssize_t band, block, top, left, n_rows, width, i
    pair_down(weights + first * target.stride, stop - first, target.stride,
              at.paired_weights + link.weights + first // 2 * target.stride)
    for band in range((stop - first + FLOAT_LANES - 1) // FLOAT_LANES * (link.transposed >= 0)):
        top = first + band * FLOAT_LANES
        n_rows = min(<Py_ssize_t>FLOAT_LANES, stop - top)
        for block in range((target.size - 1) // (2 * FLOAT_LANES) + 1):
            left = block * 2 * FLOAT_LANES
            width = min(<Py_ssize_t>(2 * FLOAT_LANES), width_of(&at.net, link.target) - left)
            for i in range(n_rows):
                pair_across(weights + (top + i) * target.stride + left, width,
                            square + i * FLOAT_LANES)
            transpose_into(n_rows, (min(width, target.size - left) + 1) // 2, &square[0],
                           FLOAT_LANES,
                           at.transposed + link.transposed + left // 2 * source.stride + top,
                           source.stride)


cdef void refresh(void* learning, Py_ssize_t part) noexcept nogil:
    cdef Learning* at = <Learning*>learning
    cdef Layers* net = &at.net
    cdef Py_ssize_t low = at.parts[part], high = at.parts[part + 1], first, stop, stride, i
    cdef double variance
    cdef Link link
    for i in range(net.n_links):
        link, stride = net.links[i], net.nodes[net.links[i].target].stride
        first, stop = rows_before(net, link, low), rows_before(net, link, high)
        if first < stop and is_paired(at, link):
            pair_link(at, link, first, stop)
        elif first < stop and link.transposed >= 0:
            transpose_into(stop - first, net.nodes[link.target].size,
                           net.weights + link.weights + first * stride, stride,
                           at.transposed + link.transposed + first, net.nodes[link.source].stride)
    if low <= net.nodes[0].bias < high:
        at.log_variances = 0
        for i in range(net.nodes[0].size):
            variance = at.floor + scalar_exp(net.weights[net.nodes[0].bias + i])
            at.importance[i] = 0.5 / variance
            at.log_variances += scalar_log(variance)
