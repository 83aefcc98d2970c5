"""Each cluster's sums over sparse rows, about its dense centre c:

    offsets[j] = sum of w (x[j] - c[j]),    squares[j] = sum of w (x[j] - c[j])²

The clusters' members are a second CSR matrix, with a row for each cluster that holds the weights of
its rows. One thread sums a whole cluster, in that order, so threads change no bit.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport fabs, sqrt
from libc.string cimport memset

from untaught._kernels.centers.entries cimport index
from untaught._kernels.simd cimport prefetch


cdef struct Members:  # of one cluster
    Py_ssize_t count
    const Py_ssize_t* rows
    const double* weights


cdef inline Members members_of(Py_ssize_t c, const Py_ssize_t[::1] bounds,
                               const Py_ssize_t[::1] rows,
                               const double[::1] weights) noexcept nogil:
    return Members(bounds[c + 1] - bounds[c], &rows[0] + bounds[c], &weights[0] + bounds[c])


cdef inline void fetch(const void* start, Py_ssize_t n_bytes) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(n_bytes // 64 + 1):
        prefetch(<const char*>start + 64 * line)


cdef inline void fetch_row(const index* ends, const index* columns, const floating* values,
                           Members members, Py_ssize_t i) noexcept nogil:
    """Ask for the entries of a later member than i, which lie anywhere in the table."""
    cdef Py_ssize_t row = members.rows[min(i + 3, members.count - 1)]
    cdef Py_ssize_t n_entries = min(<Py_ssize_t>(ends[row + 1] - ends[row]), 256)
    prefetch(ends + members.rows[min(i + 8, members.count - 1)])
    fetch(columns + ends[row], n_entries * sizeof(index))
    fetch(values + ends[row], n_entries * sizeof(floating))


cdef double sum_cluster(
    const index* ends, const index* columns, const floating* values, Members members,
    const double* center, Py_ssize_t n_features, double scale, double* sums, double* offsets,
    double* squares,
) noexcept nogil:
    """Until the end, `sums` holds the weight of the rows that have each column."""
    cdef double total = 0, unit = 1 / scale, weight, gap
    cdef Py_ssize_t i, e, j
    fetch(center, 8 * n_features)
    memset(sums, 0, 8 * n_features)
    memset(offsets, 0, 8 * n_features)
    memset(squares, 0, 8 * n_features)
    for i in range(members.count):
        fetch_row(ends, columns, values, members, i)
        weight = members.weights[i]
        total += weight
        for e in range(ends[members.rows[i]], ends[members.rows[i] + 1]):
            j = columns[e]
            gap = (values[e] - center[j]) * scale
            sums[j] += weight
            offsets[j] += weight * gap
            squares[j] += weight * gap * gap
    for j in range(n_features):
        gap, weight = center[j] * scale, max(total - sums[j], 0)
        offsets[j] -= weight * gap
        squares[j] += weight * gap * gap
        sums[j] = total * center[j] + offsets[j] * unit
    return total


def sum_afresh(
    const index[::1] ends, const index[::1] columns, const floating[::1] values,
    const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] rows, const double[::1] weights,
    const double[:, ::1] centers, double scale, double[::1] totals, double[:, ::1] sums,
    double[:, ::1] offsets, double[:, ::1] squares, int n_threads,
):
    """Write each cluster's weight, its sums of w x, and those of differences times `scale`."""
    cdef Py_ssize_t c
    for c in prange(centers.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        totals[c] = sum_cluster(&ends[0], &columns[0], &values[0],
                                members_of(c, bounds, rows, weights), &centers[c, 0],
                                centers.shape[1], scale, &sums[c, 0], &offsets[c, 0],
                                &squares[c, 0])


def squares_of(
    const index[::1] ends, const index[::1] columns, const floating[::1] values,
    const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] rows, const double[::1] weights,
    const double[:, ::1] centers, double[:, ::1] scratch, double[:, ::1] squares,
):
    """Write the squares alone. Each thread's scratch has room for two centres."""
    cdef Py_ssize_t n_features = centers.shape[1], c
    cdef int n_threads = scratch.shape[0]
    for c in prange(centers.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_cluster(&ends[0], &columns[0], &values[0], members_of(c, bounds, rows, weights),
                    &centers[c, 0], n_features, 1, &scratch[threadid(), 0],
                    &scratch[threadid(), n_features], &squares[c, 0])


cdef void follow_cluster(const index* ends, const index* columns, const floating* values,
                         Members members, Py_ssize_t n_features, double* sums) noexcept nogil:
    cdef Py_ssize_t i, e
    cdef double weight, term, total
    if 512 * members.count > n_features:  # most sums will be wanted, and come quicker in order
        fetch(sums, 8 * n_features)
    for i in range(members.count):
        fetch_row(ends, columns, values, members, i)
        weight = members.weights[i]
        for e in range(ends[members.rows[i]], ends[members.rows[i] + 1]):
            term = weight * values[e]
            total = sums[columns[e]] + term
            # When a column's last row leaves, all that remains is rounding.
            sums[columns[e]] = total if fabs(total) > 1e-13 * fabs(term) else 0


def follow_changes(
    const index[::1] ends, const index[::1] columns, const floating[::1] values,
    const Py_ssize_t[::1] bounds, const Py_ssize_t[::1] rows, const double[::1] weights,
    double[:, ::1] sums, int n_threads,
):
    """Add members to the running sums of w x. A row that leaves is a member of negative weight."""
    cdef Py_ssize_t c
    for c in prange(sums.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        follow_cluster(&ends[0], &columns[0], &values[0], members_of(c, bounds, rows, weights),
                       sums.shape[1], &sums[c, 0])


def offsets_of(const double[:, ::1] sums, const double[::1] totals, const double[:, ::1] centers,
               double scale, double[:, ::1] offsets, int n_threads):
    """From the clusters' sums of w x and of w."""
    cdef Py_ssize_t c, j
    for c in prange(sums.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        for j in range(sums.shape[1]):
            offsets[c, j] = (sums[c, j] - totals[c] * centers[c, j]) * scale


cdef void unit_row(const floating* values, Py_ssize_t n_entries, floating* out) noexcept nogil:
    cdef double largest = 0, total = 0
    cdef Py_ssize_t e
    for e in range(n_entries):
        largest = max(largest, fabs(values[e]))
    if largest == 0:
        largest = total = 1
    for e in range(n_entries):  # dividing by the largest first keeps the squares in range
        total += (values[e] / largest) ** 2
    total = 1 / sqrt(total)
    for e in range(n_entries):
        out[e] = <floating>(values[e] / largest * total)


def unit_rows(const index[::1] ends, const floating[::1] values, floating[::1] out, int n_threads):
    """Divide each row by its length. A row of zeros stays as it is."""
    cdef Py_ssize_t row
    for row in prange(ends.shape[0] - 1, nogil=True, schedule="guided", num_threads=n_threads):
        unit_row(&values[0] + ends[row], ends[row + 1] - ends[row], &out[0] + ends[row])
