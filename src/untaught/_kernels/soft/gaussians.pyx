"""A Gaussian mixture's E step, alone or fused with the sums of its M step.

    joint[c] = constants[c] - |W[c] (x - means[c])|² / 2

W[c] is factors[c]: a lower triangle, padded with rows of zeros to a multiple of four, or a single
row that is a diagonal. One factor alone is shared by all components. The mean is subtracted first,
so that neither offsets nor distant components cost precision.

Each thread's scratch holds a tile of rows, a tile of their deviations, a tile of posteriors and,
for full matrices, the queues' shares and the scratch of `add_scatter`.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport int32_t

from untaught._kernels.rows cimport pack_rows, shard_start
from untaught._kernels.simd cimport batch, fma, fnma, lanes_of, load, select
from untaught._kernels.soft.deviations cimport TILE, add_deviations, fetch_ahead, read_weights
from untaught._kernels.soft.posterior cimport apply_bayes, weigh, write_results
from untaught._kernels.soft.scatter cimport QUEUE, add_scatter, enqueue
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add

TILE_ROWS, QUEUE_ROWS = TILE, QUEUE

cdef enum:
    CHAINS = 4  # independent sums that keep the diagonal form's arithmetic busy
    NEGLIGIBLE = 42  # exp(-42) of a row's weight is below the rounding of float64 sums


cdef inline void store_joint(
    int vectors, batch[floating]* squares, floating constant, floating* joint,
) noexcept nogil:
    """A distance that overflows counts as the largest that does not."""
    cdef batch[floating] far = batch[floating](FLT_MAX if floating is float else DBL_MAX)
    cdef int v
    for v in range(vectors):
        fnma(batch[floating](0.5), select(squares[v] < far, squares[v], far),
             batch[floating](constant)).store(joint + v * lanes_of(joint))


cdef inline void diagonal_strip(
    const floating* strip, Py_ssize_t n_features, const floating* mean, const floating* factor,
    floating constant, floating* joint,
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
    store_joint(CHAINS, squares, constant, joint)


cdef inline void triangular_strip(
    const floating* strip, Py_ssize_t n_features, const floating* mean, const floating* factor,
    floating constant, floating* deviations, floating* joint,
) noexcept nogil:
    cdef batch[floating] squares[VECTORS]
    cdef batch[floating] z[SCALARS * VECTORS]
    cdef Py_ssize_t lanes = lanes_of(strip), group, top, depth, j, s, v
    for v in range(VECTORS):
        squares[v] = batch[floating](0)
    for group in range((n_features + SCALARS - 1) // SCALARS):
        top = group * SCALARS
        depth = min(top + SCALARS, n_features)
        for j in range(top, depth):
            for v in range(VECTORS):
                (load(strip + j * TILE + v * lanes) - batch[floating](mean[j])).store(
                    deviations + (j * VECTORS + v) * lanes)
        for s in range(SCALARS * VECTORS):
            z[s] = batch[floating](0)
        multiply_add(SCALARS, VECTORS, depth, factor + top * n_features, n_features, 1,
                     deviations, VECTORS * lanes, z)
        for s in range(SCALARS):
            for v in range(VECTORS):
                squares[v] = fma(z[s * VECTORS + v], z[s * VECTORS + v], squares[v])
    store_joint(VECTORS, squares, constant, joint)


cdef void expect_tile(
    const floating* X, Py_ssize_t count, const floating[:, ::1] means,
    const floating[:, :, ::1] factors, const floating[::1] constants, floating cutoff,
    floating* tile, floating* evidence,
) noexcept nogil:
    """Write the posteriors to their place in the scratch, and the log densities to `evidence`."""
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], c, j, strip, i
    cdef bint diagonal = factors.shape[1] == 1
    cdef Py_ssize_t width = (<int>CHAINS if diagonal else <int>VECTORS) * lanes_of(X)
    cdef floating* deviations = tile + n_features * TILE
    cdef floating* joint = deviations + n_features * TILE
    cdef const floating* factor
    for j in range(n_features):
        deviations[j] = 0
    pack_rows(X, count, n_features, deviations, 1, tile, TILE)
    for c in range(n_components):
        fetch_ahead(X, n_features, c, n_components)
        factor = &factors[min(c, factors.shape[0] - 1), 0, 0]
        for strip in range((count + width - 1) // width):
            i = strip * width
            if diagonal:
                diagonal_strip(tile + i, n_features, &means[c, 0], factor, constants[c],
                               joint + c * TILE + i)
            else:
                triangular_strip(tile + i, n_features, &means[c, 0], factor, constants[c],
                                 deviations, joint + c * TILE + i)
    apply_bayes(joint, count, n_components, cutoff, evidence)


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
    const floating[:, ::1] X, Py_ssize_t start, Py_ssize_t count, bint last,
    const floating[:, ::1] means, floating* shares, Py_ssize_t* queues,
    double[:, ::1] first, double[:, :, ::1] second,
) noexcept nogil:
    """Each queue holds QUEUE row numbers, then how many of them count."""
    cdef Py_ssize_t n_components = means.shape[0], c, length
    cdef Py_ssize_t* rows
    cdef floating* queued = shares + n_components * TILE
    for c in range(n_components):
        rows = queues + c * (QUEUE + 1)
        length = enqueue(shares + c * TILE, start, count, rows, queued + c * QUEUE, rows[QUEUE])
        if length > QUEUE - TILE or (last and length > 0):
            add_scatter(&X[0, 0], X.shape[1], &means[c, 0], rows, queued + c * QUEUE,
                        length, queued + n_components * QUEUE, &first[c, 0],
                        &second[min(c, second.shape[0] - 1), 0, 0], second.shape[2])
            length = 0
        rows[QUEUE] = length


cdef void sum_shard(
    const floating[:, ::1] X, const double* weights, const int32_t* labels,
    Py_ssize_t start, Py_ssize_t stop, const floating[:, ::1] means,
    const floating[:, :, ::1] factors, const floating[::1] constants, floating* tile,
    Py_ssize_t* queues, double* totals, double[:, ::1] first, double[:, :, ::1] second,
) noexcept nogil:
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], count, c
    cdef floating* shares = tile + 2 * n_features * TILE
    cdef floating evidence[TILE]
    cdef floating row_weights[TILE]
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
        if labels == NULL:
            expect_tile(&X[start, 0], count, means, factors, constants, NEGLIGIBLE, tile, evidence)
        else:
            mark_labels(labels + start, count, n_components, shares, &evidence[0])
        read_weights(weights, start, count, &row_weights[0])
        totals[n_components] += weigh(&evidence[0], &row_weights[0], count)
        for c in range(n_components):
            totals[c] += weigh(shares + c * TILE, &row_weights[0], count)
        if second.shape[1] == 1:
            add_deviations(True, &X[start, 0], count, n_features, shares, &means[0, 0],
                           n_components, &first[0, 0], &second[0, 0, 0], first.shape[1])
        else:
            scatter_tile(X, start, count, start + count == stop, means, shares, queues,
                         first, second)
        start += TILE


def accumulate(
    const floating[:, ::1] X, const double[::1] weights, const int32_t[::1] labels,
    const floating[:, ::1] means, const floating[:, :, ::1] factors, const floating[::1] constants,
    floating[:, ::1] scratch, Py_ssize_t[:, ::1] queues,
    double[:, ::1] totals, double[:, :, ::1] first, double[:, :, :, ::1] second,
):
    """Add up each shard's moments about the means. `labels`, if given, stand in for the E step.

    totals[shard] holds each component's weight, then the log-likelihood. second[shard] is shaped
    like the factors, and like `first` it is padded to a multiple of 16 columns.
    """
    cdef Py_ssize_t n_shards = totals.shape[0], n_samples = X.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef const int32_t* row_labels = <const int32_t*>NULL if labels is None else &labels[0]
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(X, row_weights, row_labels, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), means, factors, constants,
                  &scratch[threadid(), 0], &queues[threadid(), 0], &totals[shard, 0], first[shard],
                  second[shard])


cdef void write_tile(
    const floating[:, ::1] X, Py_ssize_t start, const floating[:, ::1] means,
    const floating[:, :, ::1] factors, const floating[::1] constants, floating* tile,
    floating* densities, floating* posteriors, Py_ssize_t* labels,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>TILE, X.shape[0] - start)
    cdef floating evidence[TILE]
    expect_tile(&X[start, 0], count, means, factors, constants, 80 if floating is float else 700,
                tile, evidence)
    write_results(tile + 2 * X.shape[1] * TILE, &evidence[0], start, count, means.shape[0],
                  densities, posteriors, labels)


def evaluate(
    const floating[:, ::1] X, const floating[:, ::1] means, const floating[:, :, ::1] factors,
    const floating[::1] constants, floating[:, ::1] scratch,
    floating[::1] densities=None, floating[:, ::1] posteriors=None, Py_ssize_t[::1] labels=None,
):
    """Fill those outputs that are given: log densities, posteriors, most probable components."""
    cdef floating* to_densities = <floating*>NULL if densities is None else &densities[0]
    cdef floating* to_posteriors = <floating*>NULL if posteriors is None else &posteriors[0, 0]
    cdef Py_ssize_t* to_labels = <Py_ssize_t*>NULL if labels is None else &labels[0]
    cdef Py_ssize_t t
    cdef int n_threads = scratch.shape[0]
    for t in prange((X.shape[0] + TILE - 1) // TILE, nogil=True, schedule="guided",
                    num_threads=n_threads):
        write_tile(X, t * TILE, means, factors, constants, &scratch[threadid(), 0],
                   to_densities, to_posteriors, to_labels)
