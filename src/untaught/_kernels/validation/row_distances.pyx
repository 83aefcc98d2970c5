"""The silhouette's sums from one row's distances at a time: given, of sparse rows, or with gaps.

Rows are sorted by cluster, and `bounds` divides them. With the sums over the rows j of a cluster,

    out[i] = (sum of w[j] d(i, j), sum of w[j]) in its own cluster, and their least ratio in another

A distance of NaN is unknown, and its row j is left out of both sums.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from untaught._kernels.centers.entries cimport index
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, batch, fma, load, load_first, lowest_bit, reduce_add, select,
    sqrt,
)
from untaught._kernels.tile cimport VECTORS
from untaught._kernels.validation.metrics cimport COSINE, EUCLIDEAN, MANHATTAN, SQEUCLIDEAN

cdef enum:
    WIDTH = VECTORS * DOUBLE_LANES  # rows in a tile
    BAND = 8  # rows with gaps that are measured against a tile while it is in the cache

TILE_ROWS, BAND_ROWS = WIDTH, BAND

# Sparse distances come from lengths and overlaps. One below this share of the lengths has lost too
# many digits, and is measured again from differences.
cdef double CANCELLED = 1e-4


cdef void add_up(const double* distances, Py_ssize_t row, const double[::1] weights,
                 const Py_ssize_t[::1] bounds, double* out) noexcept nogil:
    cdef batch[double] zero = batch[double](0), sums, known, distance, weight
    cdef Py_ssize_t c, j
    cdef int count
    out[2] = INFINITY
    for c in range(bounds.shape[0] - 1):
        sums, known, j = zero, zero, bounds[c]
        while j < bounds[c + 1]:
            count = min(bounds[c + 1] - j, <Py_ssize_t>DOUBLE_LANES)
            if count == DOUBLE_LANES:
                distance, weight = load(distances + j), load(&weights[j])
            else:
                distance, weight = load_first(distances + j, count), load_first(&weights[j], count)
            sums = sums + select(distance == distance, distance * weight, zero)
            known = known + select(distance == distance, weight, zero)
            j += DOUBLE_LANES
        if bounds[c] <= row < bounds[c + 1]:
            out[0], out[1] = reduce_add(sums), reduce_add(known)
        elif reduce_add(known) > 0:
            out[2] = min(out[2], reduce_add(sums) / reduce_add(known))


cdef bint gather(const floating* given, const Py_ssize_t[::1] order, double* out) noexcept nogil:
    cdef const Py_ssize_t* places = &order[0]
    cdef Py_ssize_t n_samples = order.shape[0], j
    cdef int invalid = 0
    for j in range(n_samples):
        out[j] = given[places[j]]
    for j in range(n_samples):
        invalid |= (out[j] < 0) | (out[j] - out[j] != 0)
    return not invalid


def sum_given(const floating[:, ::1] given, const Py_ssize_t[::1] order,
              const Py_ssize_t[::1] ranks, const double[::1] weights, const Py_ssize_t[::1] bounds,
              double[:, ::1] scratch, double[:, ::1] out):
    """given[i, order[j]] is the distance between the sorted rows ranks[i] and j, if ranks[i] >= 0.

    Returns whether all of those were finite and not negative.
    """
    cdef int n_threads = scratch.shape[0]
    cdef Py_ssize_t n_bad = 0, i
    for i in prange(given.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if ranks[i] >= 0:
            n_bad += not gather(&given[i, 0], order, &scratch[threadid(), 0])
            add_up(&scratch[threadid(), 0], ranks[i], weights, bounds, &out[ranks[i], 0])
    return n_bad == 0


cdef double sparse_distance(bint manhattan, const index* ends, const index* columns,
                            const double* values, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """The sum of absolute or squared differences, by merging two rows."""
    cdef Py_ssize_t a = ends[i], b = ends[j]
    cdef double total = 0, gap
    cdef bint takes_a, takes_b
    while a < ends[i + 1] or b < ends[j + 1]:
        takes_a = b == ends[j + 1] or (a < ends[i + 1] and columns[a] <= columns[b])
        takes_b = a == ends[i + 1] or (b < ends[j + 1] and columns[b] <= columns[a])
        gap = (values[a] if takes_a else 0) - (values[b] if takes_b else 0)
        total += fabs(gap) if manhattan else gap * gap
        a, b = a + takes_a, b + takes_b
    return total


cdef void measure_sparse(
    int metric, const index* ends, const index* columns, const double* values,
    const index* column_ends, const index* rows, const double* by_columns,
    const double[::1] lengths, Py_ssize_t i, double* out,
) noexcept nogil:
    """d(i, j) = length[i] + length[j] - overlap(i, j), where only shared columns overlap."""
    cdef Py_ssize_t n_samples = lengths.shape[0], e, other, j = 0
    cdef batch[double] both
    cdef unsigned long long cancelled
    cdef double x
    memset(out, 0, 8 * n_samples)
    for e in range(ends[i], ends[i + 1]):
        x = values[e]
        if metric == MANHATTAN:
            for other in range(column_ends[columns[e]], column_ends[columns[e] + 1]):
                out[rows[other]] += fabs(x) + fabs(by_columns[other]) - fabs(x - by_columns[other])
        else:
            for other in range(column_ends[columns[e]], column_ends[columns[e] + 1]):
                out[rows[other]] += 2 * x * by_columns[other]
    while j < n_samples:
        e = min(n_samples - j, <Py_ssize_t>DOUBLE_LANES)
        both = load(&lengths[j]) if e == DOUBLE_LANES else load_first(&lengths[j], e)
        both = both + batch[double](lengths[i])
        (both - load(out + j)).store(out + j)
        cancelled = (load(out + j) < both * batch[double](CANCELLED)).mask() & ((1 << e) - 1)
        while cancelled:
            other = j + lowest_bit(cancelled)
            out[other] = sparse_distance(metric == MANHATTAN, ends, columns, values, i, other)
            cancelled &= cancelled - 1
        if metric == EUCLIDEAN:
            sqrt(load(out + j)).store(out + j)
        j += DOUBLE_LANES


def sum_sparse(
    int metric, const index[::1] ends, const index[::1] columns, const double[::1] values,
    const index[::1] column_ends, const index[::1] rows, const double[::1] by_columns,
    const double[::1] lengths, Py_ssize_t start, Py_ssize_t stop, const double[::1] weights,
    const Py_ssize_t[::1] bounds, double[:, ::1] scratch, double[:, ::1] out,
):
    """For rows start, ..., stop - 1 of a table that is given in CSR and in CSC form.

    `lengths` are the rows' sums of absolute values for Manhattan distances, and else of squares.
    Each thread's scratch has room for a vector more than the rows.
    """
    cdef int n_threads = scratch.shape[0]
    cdef Py_ssize_t i
    for i in prange(start, stop, nogil=True, schedule="guided", num_threads=n_threads):
        measure_sparse(metric, &ends[0], &columns[0], &values[0], &column_ends[0], &rows[0],
                       &by_columns[0], lengths, i, &scratch[threadid(), 0])
        add_up(&scratch[threadid(), 0], i, weights, bounds, &out[i, 0])


def sparse_squares(
    const index[::1] ends, const index[::1] columns, const double[::1] values,
    const index[::1] column_ends, const index[::1] rows, const double[::1] by_columns,
    const double[::1] lengths, const Py_ssize_t[::1] which, double[:, ::1] out, int n_threads,
):
    """The squared distances from some rows to all, with a vector to spare. See `sum_sparse`."""
    cdef Py_ssize_t i
    for i in prange(which.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        measure_sparse(SQEUCLIDEAN, &ends[0], &columns[0], &values[0], &column_ends[0], &rows[0],
                       &by_columns[0], lengths, which[i], &out[i, 0])


cdef inline void measure_known(int metric, const double* row, const double* tile,
                               Py_ssize_t n_features, double* out) noexcept nogil:
    """Distances to a tile, over the columns that both rows have, scaled up to all the columns.

    `row` is a row of another tile.
    """
    cdef batch[double] sums[VECTORS]
    cdef batch[double] counts[VECTORS]  # or for the cosine, the squares of the one row
    cdef batch[double] others[VECTORS]  # and of the other
    cdef batch[double] zero = batch[double](0), one = batch[double](1), x, y, gap
    cdef Py_ssize_t j, v
    for v in range(VECTORS):
        sums[v] = counts[v] = others[v] = zero
    for j in range(n_features):
        for v in range(VECTORS):
            x, y = batch[double](row[j * WIDTH]), load(tile + j * WIDTH + v * DOUBLE_LANES)
            gap = x - y
            if metric == COSINE:
                x, y = select(gap == gap, x, zero), select(gap == gap, y, zero)
                sums[v] = fma(x, y, sums[v])
                counts[v], others[v] = fma(x, x, counts[v]), fma(y, y, others[v])
            else:
                x = sums[v] + absolute(gap) if metric == MANHATTAN else fma(gap, gap, sums[v])
                sums[v] = select(gap == gap, x, sums[v])
                counts[v] = select(gap == gap, counts[v] + one, counts[v])
    for v in range(VECTORS):  # without a shared column, 0 / 0 gives NaN
        if metric == COSINE:
            x = one - sums[v] / (sqrt(counts[v]) * sqrt(others[v]))
            x = select(x < zero, zero, x)
        else:
            x = sums[v] * batch[double](n_features) / counts[v]
        (sqrt(x) if metric == EUCLIDEAN else x).store(out + v * DOUBLE_LANES)


cdef void measure_band(int metric, const double[:, :, ::1] tiles, Py_ssize_t start,
                       Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t n_features = tiles.shape[1], t, i
    cdef const double* row
    cdef double* place
    for t in range(tiles.shape[0]):
        for i in range(count):
            row = &tiles[(start + i) // WIDTH, 0, (start + i) % WIDTH]
            place = out + (i * tiles.shape[0] + t) * WIDTH
            if metric == EUCLIDEAN:
                measure_known(EUCLIDEAN, row, &tiles[t, 0, 0], n_features, place)
            elif metric == SQEUCLIDEAN:
                measure_known(SQEUCLIDEAN, row, &tiles[t, 0, 0], n_features, place)
            elif metric == MANHATTAN:
                measure_known(MANHATTAN, row, &tiles[t, 0, 0], n_features, place)
            else:
                measure_known(COSINE, row, &tiles[t, 0, 0], n_features, place)


def sum_known(int metric, const double[:, :, ::1] tiles, Py_ssize_t start, Py_ssize_t stop,
              const double[::1] weights, const Py_ssize_t[::1] bounds, double[:, ::1] scratch,
              double[:, ::1] out):
    """For rows start, ..., stop - 1 of a table with gaps, as tiles of TILE_ROWS rows.

    Each thread's scratch has room for BAND_ROWS rows of distances to all the tiles.
    """
    cdef int n_threads = scratch.shape[0]
    cdef Py_ssize_t band, first, i
    for band in prange((stop - start + BAND - 1) // BAND, nogil=True, schedule="guided",
                       num_threads=n_threads):
        first = start + band * BAND
        measure_band(metric, tiles, first, min(<Py_ssize_t>BAND, stop - first),
                     &scratch[threadid(), 0])
        for i in range(first, min(first + BAND, stop)):
            add_up(&scratch[threadid(), (i - first) * tiles.shape[0] * WIDTH], i, weights, bounds,
                   &out[i, 0])
