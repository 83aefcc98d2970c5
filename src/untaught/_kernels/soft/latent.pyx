"""A latent class model's E step, alone or fused with the counts of its M step.

    joint[i, c] = priors[c] + sum over g of table[offsets[g] + codes[i, g], c]
    counts[offsets[g] + codes[i, g], c] += weight[i] posterior[i, c]

Both look-ups have the classes across the lanes: `priors`, `table` and `counts` are padded to a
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
    ROWS = 4  # whose sums of look-ups are under way at once
    CUTOFF = 600  # a posterior below exp(-600) is 0, so that no product with it is subnormal


cdef void expect_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, Py_ssize_t count, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, const double* priors, Py_ssize_t n_components,
    double* by_row, double* evidence,
) noexcept nogil:
    cdef Py_ssize_t n_groups = offsets.shape[0], padded = table.shape[1], band, top, i, g, v, c
    cdef double* shares = by_row + TILE * padded
    cdef batch[double] joint[ROWS]
    cdef const uint16_t* row[ROWS]
    cdef Py_ssize_t step = codes.strides[1] // 2
    cdef const double* part
    for v in range((n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c = v * DOUBLE_LANES
        for band in range((count + ROWS - 1) // ROWS):
            top = band * ROWS
            for i in range(ROWS):
                joint[i] = load(priors + c)
                row[i] = &codes[start + min(top + i, count - 1), 0]
            for g in range(n_groups):
                part = &table[offsets[g], c]
                for i in range(ROWS):
                    joint[i] = joint[i] + load(part + row[i][g * step] * padded)
            for i in range(ROWS):
                joint[i].store(by_row + (top + i) * padded + c)
    pack_rows(<const double*>by_row, count, padded, shares + TILE * padded, 1.0, shares, TILE)
    apply_bayes(shares, count, n_components, <double>CUTOFF, evidence)


cdef void count_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, Py_ssize_t count, const Py_ssize_t[::1] offsets,
    const double* by_row, Py_ssize_t n_components, double* counts, Py_ssize_t padded,
) noexcept nogil:
    cdef Py_ssize_t n_groups = offsets.shape[0], band, top, i, g, v, c
    cdef batch[double] share[ROWS]
    cdef const uint16_t* row[ROWS]
    cdef Py_ssize_t step = codes.strides[1] // 2
    cdef double* part
    cdef double* cell
    for v in range((n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c = v * DOUBLE_LANES
        for band in range((count + ROWS - 1) // ROWS):
            top = band * ROWS
            for i in range(ROWS):
                row[i] = &codes[start + min(top + i, count - 1), 0]
                share[i] = load(by_row + (top + i) * padded + c)
                if top + i >= count:
                    share[i] = batch[double](0)
            for g in range(n_groups):
                part = counts + offsets[g] * padded + c
                for i in range(ROWS):
                    cell = part + row[i][g * step] * padded
                    (load(cell) + share[i]).store(cell)


cdef void sum_shard(
    const uint16_t[:, :] codes, const double* weights, Py_ssize_t start, Py_ssize_t stop,
    const Py_ssize_t[::1] offsets, const double[:, ::1] table, const double* priors,
    Py_ssize_t n_components, double* by_row, double* counts,
) noexcept nogil:
    cdef Py_ssize_t padded = table.shape[1], count, c
    cdef double* shares = by_row + TILE * padded
    cdef double* totals = counts + table.shape[0] * padded
    cdef double evidence[TILE]
    cdef double row_weights[TILE]
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
        expect_tile(codes, start, count, offsets, table, priors, n_components, by_row, evidence)
        read_weights(weights, start, count, &row_weights[0])
        totals[padded] += weigh(&evidence[0], &row_weights[0], count)
        for c in range(n_components):
            totals[c] += weigh(shares + c * TILE, &row_weights[0], count)
        unpack_rows(shares, TILE, count, padded, by_row, padded)
        count_tile(codes, start, count, offsets, by_row, n_components, counts, padded)
        start += TILE


def accumulate(
    const uint16_t[:, :] codes, const double[::1] weights, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, const double[::1] priors, Py_ssize_t n_components,
    double[:, ::1] scratch, double[:, ::1] counts,
):
    """counts[shard] is laid out like the table, plus rows of class weights and log-likelihood."""
    cdef Py_ssize_t n_shards = counts.shape[0], n_samples = codes.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(codes, row_weights, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), offsets, table, &priors[0],
                  n_components, &scratch[threadid(), 0], &counts[shard, 0])


cdef void write_tile(
    const uint16_t[:, :] codes, Py_ssize_t start, const Py_ssize_t[::1] offsets,
    const double[:, ::1] table, const double* priors, Py_ssize_t n_components, double* by_row,
    double* densities, double* posteriors, Py_ssize_t* labels,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>TILE, codes.shape[0] - start)
    cdef double evidence[TILE]
    expect_tile(codes, start, count, offsets, table, priors, n_components, by_row, evidence)
    write_results(by_row + TILE * table.shape[1], &evidence[0], start, count, n_components,
                  densities, posteriors, labels)


def evaluate(
    const uint16_t[:, :] codes, const Py_ssize_t[::1] offsets, const double[:, ::1] table,
    const double[::1] priors, Py_ssize_t n_components, double[:, ::1] scratch,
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
        write_tile(codes, t * TILE, offsets, table, &priors[0], n_components,
                   &scratch[threadid(), 0], to_densities, to_posteriors, to_labels)
