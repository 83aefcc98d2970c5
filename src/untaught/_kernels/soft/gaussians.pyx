"""A Gaussian mixture's E step, alone or fused with the sums of its M step.

    joint[c] = log(priors[c] det W[c] / (2 pi)^(d / 2)) - |W[c] (x - means[c])|² / 2

W[c] is factors[c]: a lower triangle with any strides, or a contiguous row that is a diagonal. One
factor alone is shared by all components. The mean is subtracted first, so that neither offsets nor
distant components cost precision.

Each thread's scratch holds a tile of posteriors; a tile of rows and one of their deviations, unless
they are wide and the factors diagonal; and for matrices, the queues and the scratch of
`add_scatter`. The first thread's ends with the joint's constant terms.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport M_PI, log
from libc.stdint cimport int32_t

from untaught._kernels.rows cimport pack_rows, shard_start
from untaught._kernels.simd cimport batch, fma, fnma, lanes_of, load, select
from untaught._kernels.soft.deviations cimport TILE, add_deviations, fetch_ahead, read_weights
from untaught._kernels.soft.moments cimport Moments, lay_out
from untaught._kernels.soft.posterior cimport apply_bayes, weigh, write_results
from untaught._kernels.soft.scatter cimport QUEUE, Queue, add_scatter, enqueue
from untaught._kernels.soft.wide cimport WIDE, measure_wide
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add

cdef enum:
    CHAINS = 4  # independent sums that keep the diagonal form's arithmetic busy
    NEGLIGIBLE = 42  # exp(-42) of a row's weight is below the rounding of float64 sums


def sizes(Py_ssize_t n_components, Py_ssize_t n_factors, Py_ssize_t depth, Py_ssize_t n_features):
    """For factors of this shape: the lengths of a thread's scratch and of a shard's sums."""
    cdef Py_ssize_t[3] shape = [n_factors, depth, n_features]
    cdef Moments at = lay_out(n_components, shape)
    cdef Py_ssize_t size = n_components * (TILE + 1)
    if not (at.diagonal and n_features >= WIDE):
        size += 2 * n_features * TILE
    if not at.diagonal:
        size += (at.padded + 16) * QUEUE + n_components * <Py_ssize_t>(sizeof(Queue) // 4)
    return size, at.size


cdef const floating* write_constants(
    const double[::1] priors, const floating[:, :, :] factors, floating[:, ::1] scratch,
) noexcept nogil:
    cdef floating* constants = &scratch[0, scratch.shape[1] - priors.shape[0]]
    cdef Py_ssize_t n_features = factors.shape[2], c, j
    cdef double logs, product
    for c in range(priors.shape[0]):
        logs, product = log(max(priors[c], 1e-300)) - n_features * log(2 * M_PI) / 2, 1
        for j in range(n_features):
            product *= factors[min(c, factors.shape[0] - 1), min(j, factors.shape[1] - 1), j]
            if not 1e-100 < product < 1e100:
                logs, product = logs + log(product), 1
        constants[c] = <floating>(logs + log(product))
    return constants


cdef inline void diagonal_strip(
    const floating* strip, Py_ssize_t n_features, const floating* mean, const floating* factor,
    floating* out,
) noexcept nogil:
    cdef batch[floating] squares[CHAINS]
    cdef batch[floating] z
    cdef Py_ssize_t j, v
    for v in range(CHAINS):
        squares[v] = batch[floating](0)
    for j in range(n_features):
        for v in range(CHAINS):
            z = load(strip + j * TILE + v * lanes_of(strip)) - batch[floating](mean[j])
            z = z * batch[floating](factor[j])
            squares[v] = fma(z, z, squares[v])
    for v in range(CHAINS):
        squares[v].store(out + v * lanes_of(out))


cdef inline void add_band(
    int size, int vectors, Py_ssize_t top, const floating* strip, const floating* mean,
    const floating* factor, Py_ssize_t row, Py_ssize_t step, floating* deviations, floating* out,
) noexcept nogil:
    """Add the squares of `size` whitened columns from `top` on, and note their deviations."""
    cdef batch[floating] z[SCALARS * VECTORS]
    cdef batch[floating] x
    cdef Py_ssize_t lanes = lanes_of(strip), j, s, v
    for s in range(size * vectors):
        z[s] = batch[floating](0)
    factor += top * row
    multiply_add(size, vectors, top, factor, row, step, deviations, vectors * lanes, z)
    for j in range(size):  # the corner of the triangle
        for v in range(vectors):
            x = load(strip + (top + j) * TILE + v * lanes) - batch[floating](mean[top + j])
            x.store(deviations + ((top + j) * vectors + v) * lanes)
            for s in range(size):
                if s >= j:
                    z[s * vectors + v] = fma(batch[floating](factor[s * row + (top + j) * step]), x,
                                             z[s * vectors + v])
    for v in range(vectors):
        x = load(out + v * lanes)
        for s in range(size):
            x = fma(z[s * vectors + v], z[s * vectors + v], x)
        x.store(out + v * lanes)


cdef inline void triangular_strip(
    int vectors, const floating* strip, Py_ssize_t n_features, const floating* mean,
    const floating* factor, Py_ssize_t row, Py_ssize_t step, floating* deviations, floating* out,
) noexcept nogil:
    cdef Py_ssize_t rest = n_features % SCALARS, band, v
    for v in range(vectors):
        batch[floating](0).store(out + v * lanes_of(out))
    for band in range(rest):
        add_band(1, vectors, band, strip, mean, factor, row, step, deviations, out)
    for band in range(n_features // SCALARS):
        add_band(SCALARS, vectors, rest + band * SCALARS, strip, mean, factor, row, step,
                 deviations, out)


cdef void measure_packed(
    const floating* X, Py_ssize_t count, const floating[:, ::1] means,
    const floating[:, :, :] factors, floating* squares,
) noexcept nogil:
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], c, j, i
    cdef Py_ssize_t lanes = lanes_of(X), itemsize = sizeof(floating)
    cdef Py_ssize_t row = factors.strides[1] // itemsize, step = factors.strides[2] // itemsize
    cdef floating* tile = squares + n_components * TILE
    cdef floating* deviations = tile + n_features * TILE
    cdef const floating* factor
    for j in range(n_features):
        deviations[j] = 0
    pack_rows(X, count, n_features, deviations, 1, tile, TILE)
    for c in range(n_components):
        fetch_ahead(X, n_features, c, n_components)
        factor, i = &factors[min(c, factors.shape[0] - 1), 0, 0], 0
        while i < count:
            if factors.shape[1] == 1:
                diagonal_strip(tile + i, n_features, &means[c, 0], factor, squares + c * TILE + i)
                i += CHAINS * lanes
            elif count - i > lanes:
                triangular_strip(VECTORS, tile + i, n_features, &means[c, 0], factor, row, step,
                                 deviations, squares + c * TILE + i)
                i += VECTORS * lanes
            else:
                triangular_strip(1, tile + i, n_features, &means[c, 0], factor, row, step,
                                 deviations, squares + c * TILE + i)
                i += lanes


cdef void expect_tile(
    const floating* X, Py_ssize_t count, const floating[:, ::1] means,
    const floating[:, :, :] factors, const floating* constants, floating cutoff,
    floating* shares, floating* evidence,
) noexcept nogil:
    """Write posteriors to `shares`, which begins the scratch, and log densities to `evidence`."""
    cdef batch[floating] far = batch[floating](FLT_MAX if floating is float else DBL_MAX), square
    cdef Py_ssize_t n_components = means.shape[0], lanes = lanes_of(X), c, v
    if factors.shape[1] == 1 and means.shape[1] >= WIDE:
        measure_wide(True, X, count, means.shape[1], &means[0, 0], &factors[0, 0, 0], n_components,
                     shares)
    else:
        measure_packed(X, count, means, factors, shares)
    for c in range(n_components):
        for v in range((count + lanes - 1) // lanes):
            square = load(shares + c * TILE + v * lanes)
            square = select(square < far, square, far)  # overflow, even to NaN, counts as far
            fnma(batch[floating](0.5), square, batch[floating](constants[c])).store(
                shares + c * TILE + v * lanes)
    apply_bayes(shares, count, n_components, cutoff, evidence)


cdef void mark_labels(
    const int32_t* labels, Py_ssize_t count, Py_ssize_t n_components, floating* shares,
    floating* evidence,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_components * TILE):
        shares[i] = 0
    for i in range(TILE):
        evidence[i] = 0
    for i in range(count):
        shares[labels[i] * TILE + i] = 1


cdef void scatter_tile(
    const floating[:, ::1] X, Py_ssize_t start, Py_ssize_t count, bint first, bint last,
    const floating[:, ::1] means, floating* shares, double* sums, Moments at,
) noexcept nogil:
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], c
    cdef floating* scratch = shares + (n_components + 2 * n_features) * TILE
    cdef Queue* queues = <Queue*>(scratch + (at.padded + 16) * QUEUE)
    for c in range(n_components):
        if first:
            queues[c].length = 0
        enqueue(queues + c, shares + c * TILE, start, count)
        if queues[c].length > (0 if last else QUEUE - TILE):
            add_scatter(queues + c, &X[0, 0], n_features, &means[c, 0], scratch,
                        sums + at.first + c * at.padded, sums + at.second + c * at.step, at.padded)


cdef void sum_shard(
    const floating[:, ::1] X, const double* weights, const int32_t* labels,
    Py_ssize_t begin, Py_ssize_t stop, const floating[:, ::1] means,
    const floating[:, :, :] factors, const floating* constants, floating* shares, double* sums,
) noexcept nogil:
    cdef Py_ssize_t n_components = means.shape[0], start = begin, count, c
    cdef Moments at = lay_out(n_components, factors.shape)
    cdef floating evidence[TILE]
    cdef floating row_weights[TILE]
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
        if labels == NULL:
            expect_tile(&X[start, 0], count, means, factors, constants, NEGLIGIBLE, shares,
                        evidence)
        else:
            mark_labels(labels + start, count, n_components, shares, &evidence[0])
        read_weights(weights, start, count, &row_weights[0])
        sums[at.weights + n_components] += weigh(&evidence[0], &row_weights[0], count)
        for c in range(n_components):
            sums[at.weights + c] += weigh(shares + c * TILE, &row_weights[0], count)
        if at.diagonal:
            add_deviations(True, &X[start, 0], count, means.shape[1], shares, &means[0, 0],
                           n_components, sums + at.first, sums + at.second, at.padded)
        else:
            scatter_tile(X, start, count, start == begin, start + count == stop, means, shares,
                         sums, at)
        start += TILE


def accumulate(
    const floating[:, ::1] X, const double[::1] weights, const int32_t[::1] labels,
    const double[::1] priors, const floating[:, ::1] means, const floating[:, :, :] factors,
    floating[:, ::1] scratch, double[:, ::1] sums,
):
    """Add up each shard's moments (see moments.pxd). `labels`, if given, replace the E step."""
    cdef Py_ssize_t n_shards = sums.shape[0], n_samples = X.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef const int32_t* row_labels = <const int32_t*>NULL if labels is None else &labels[0]
    cdef const floating* constants = write_constants(priors, factors, scratch)
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(X, row_weights, row_labels, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), means, factors, constants,
                  &scratch[threadid(), 0], &sums[shard, 0])


cdef void write_tile(
    const floating[:, ::1] X, Py_ssize_t start, const floating[:, ::1] means,
    const floating[:, :, :] factors, const floating* constants, floating* shares,
    floating* densities, floating* posteriors, Py_ssize_t* labels,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>TILE, X.shape[0] - start)
    cdef floating evidence[TILE]
    expect_tile(&X[start, 0], count, means, factors, constants, 80 if floating is float else 700,
                shares, evidence)
    write_results(shares, &evidence[0], start, count, means.shape[0], densities, posteriors, labels)


def evaluate(
    const floating[:, ::1] X, const double[::1] priors, const floating[:, ::1] means,
    const floating[:, :, :] factors, floating[:, ::1] scratch,
    floating[::1] densities=None, floating[:, ::1] posteriors=None, Py_ssize_t[::1] labels=None,
):
    """Fill those outputs that are given: log densities, posteriors, most probable components."""
    cdef floating* to_densities = <floating*>NULL if densities is None else &densities[0]
    cdef floating* to_posteriors = <floating*>NULL if posteriors is None else &posteriors[0, 0]
    cdef Py_ssize_t* to_labels = <Py_ssize_t*>NULL if labels is None else &labels[0]
    cdef const floating* constants = write_constants(priors, factors, scratch)
    cdef Py_ssize_t t
    cdef int n_threads = scratch.shape[0]
    for t in prange((X.shape[0] + TILE - 1) // TILE, nogil=True, schedule="guided",
                    num_threads=n_threads):
        write_tile(X, t * TILE, means, factors, constants, &scratch[threadid(), 0],
                   to_densities, to_posteriors, to_labels)
