"""A latent class model's E step, alone or fused with the counts of its M step.

    joint[i, c] = table[-1, c] + sum over g of table[offsets[g] + codes[i, g], c]
    counts[offsets[g] + codes[i, g], c] += weight[i] posterior[i, c]

Both look-ups have the classes across the lanes: `table` and `counts` are padded to a
multiple of 8 classes. Between them a tile is transposed, so that Bayes' rule wastes no lane.
Each thread's scratch holds a tile in either layout, then a row of zeros.
"""
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint16_t

from untaught._kernels.rows cimport pack_rows, shard_start, unpack_rows
from untaught._kernels.simd cimport DOUBLE_LANES, batch, load
from untaught._kernels.soft.deviations cimport TILE, read_weights
from untaught._kernels.soft.posterior cimport apply_bayes, weigh, write_results

TILE_ROWS = TILE

cdef enum:
    ROWS = 8  # whose sums of look-ups are under way at once
    CUTOFF = 600  # a posterior below exp(-600) is 0, so that no product with it is subnormal


cdef inline void look_up(
    int size, const uint16_t* codes, Py_ssize_t row, Py_ssize_t step, const Py_ssize_t[::1] offsets,
    const double* table, const double* priors, Py_ssize_t padded, double* out,
) noexcept nogil:
    """One vector of the joint of `size` rows, whose codes for a group are `row` apart."""
    cdef batch[double] joint[ROWS]
    cdef const double* part
    cdef Py_ssize_t g, i
    for i in range(size):
        joint[i] = load(priors)
    for g in range(offsets.shape[0]):
        part = table + offsets[g] * padded
        for i in range(size):
            joint[i] = joint[i] + load(part + codes[g * step + i * row] * padded)
    for i in range(size):
        joint[i].store(out + i * padded)


cdef void expect_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, Py_ssize_t count, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, Py_ssize_t n_components, double* by_row, double* evidence,
) noexcept nogil:
    cdef Py_ssize_t row = codes.strides[0] // 2, step = codes.strides[1] // 2
    cdef Py_ssize_t padded = table.shape[1], i, v, c
    cdef double* shares = by_row + TILE * padded
    cdef const double* priors = &table[table.shape[0] - 1, 0]
    for v in range((n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, i = v * DOUBLE_LANES, 0
        while i + ROWS <= count:
            look_up(ROWS, &codes[start + i, 0], row, step, offsets, &table[0, c], priors + c,
                    padded, by_row + i * padded + c)
            i += ROWS
        while i < count:
            look_up(1, &codes[start + i, 0], row, step, offsets, &table[0, c], priors + c,
                    padded, by_row + i * padded + c)
            i += 1
    pack_rows(<const double*>by_row, count, padded, shares + TILE * padded, 1.0, shares, TILE)
    apply_bayes(shares, count, n_components, <double>CUTOFF, evidence)


cdef inline void add_shares(
    int size, const uint16_t* codes, Py_ssize_t row, Py_ssize_t step, const Py_ssize_t[::1] offsets,
    const double* by_row, Py_ssize_t padded, double* counts,
) noexcept nogil:
    cdef batch[double] share[ROWS]
    cdef double* part
    cdef double* cell
    cdef Py_ssize_t g, i
    for i in range(size):
        share[i] = load(by_row + i * padded)
    for g in range(offsets.shape[0]):
        part = counts + offsets[g] * padded
        for i in range(size):
            cell = part + codes[g * step + i * row] * padded
            (load(cell) + share[i]).store(cell)


cdef void count_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, Py_ssize_t count, const Py_ssize_t[::1] offsets,
    const double* by_row, Py_ssize_t n_components, double* counts, Py_ssize_t padded,
) noexcept nogil:
    cdef Py_ssize_t row = codes.strides[0] // 2, step = codes.strides[1] // 2, i, v, c
    for v in range((n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, i = v * DOUBLE_LANES, 0
        while i + ROWS <= count:
            add_shares(ROWS, &codes[start + i, 0], row, step, offsets, by_row + i * padded + c,
                       padded, counts + c)
            i += ROWS
        while i < count:
            add_shares(1, &codes[start + i, 0], row, step, offsets, by_row + i * padded + c,
                       padded, counts + c)
            i += 1


cdef void sum_shard(
    const uint16_t[:, :] codes, const double* weights, Py_ssize_t start, Py_ssize_t stop,
    const Py_ssize_t[::1] offsets, const double[:, ::1] table, Py_ssize_t n_components,
    double* by_row, double* counts,
) noexcept nogil:
    cdef Py_ssize_t padded = table.shape[1], count, c
    cdef double* shares = by_row + TILE * padded
    cdef double* totals = counts + (table.shape[0] - 1) * padded
    cdef double evidence[TILE]
    cdef double row_weights[TILE]
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
        expect_tile(codes, start, count, offsets, table, n_components, by_row, evidence)
        read_weights(weights, start, count, &row_weights[0])
        totals[padded] += weigh(&evidence[0], &row_weights[0], count)
        for c in range(n_components):
            totals[c] += weigh(shares + c * TILE, &row_weights[0], count)
        unpack_rows(shares, TILE, count, padded, by_row, padded)
        count_tile(codes, start, count, offsets, by_row, n_components, counts, padded)
        start += TILE


def accumulate(
    const uint16_t[:, :] codes, const double[::1] weights, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, Py_ssize_t n_components,
    double[:, ::1] scratch, double[:, ::1] counts,
):
    """counts[shard] is laid out like the table, plus a row for the log-likelihood."""
    cdef Py_ssize_t n_shards = counts.shape[0], n_samples = codes.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(codes, row_weights, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), offsets, table,
                  n_components, &scratch[threadid(), 0], &counts[shard, 0])


cdef void write_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, Py_ssize_t n_components, double* by_row,
    double* densities, double* posteriors, Py_ssize_t* labels,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>TILE, codes.shape[0] - start)
    cdef double evidence[TILE]
    expect_tile(codes, start, count, offsets, table, n_components, by_row, evidence)
    write_results(by_row + TILE * table.shape[1], &evidence[0], start, count, n_components,
                  densities, posteriors, labels)


def evaluate(
    const uint16_t[:, :] codes, const Py_ssize_t[::1] offsets, const double[:, ::1] table,
    Py_ssize_t n_components, double[:, ::1] scratch,
    double[::1] densities=None, double[:, ::1] posteriors=None, Py_ssize_t[::1] labels=None,
):
    """Fill those outputs that are given: log probabilities, posteriors, most probable classes."""
    cdef double* to_densities = <double*>NULL if densities is None else &densities[0]
    cdef double* to_posteriors = <double*>NULL if posteriors is None else &posteriors[0, 0]
    cdef Py_ssize_t* to_labels = <Py_ssize_t*>NULL if labels is None else &labels[0]
    cdef Py_ssize_t t
    cdef int n_threads = scratch.shape[0]
    for t in prange((codes.shape[0] + TILE - 1) // TILE, nogil=True, schedule="guided",
                    num_threads=n_threads):
        write_tile(codes, t * TILE, offsets, table, n_components,
                   &scratch[threadid(), 0], to_densities, to_posteriors, to_labels)
