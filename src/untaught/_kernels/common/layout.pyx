"""Passes over input: whether it is finite or has changed, where its gaps are, and its order."""
from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from untaught._kernels.common.columns cimport rows_in_cache, turn_columns
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport (
    FLOAT_LANES, any_lane, batch, count_bits, lanes_of, load, load_first,
)

cdef enum:
    LONGEST_RANKED = 4096  # entries in a row: ranking takes time with their square
    PARTS = 16  # of a fingerprint, for threads to share
    CHAINS = 8  # in each part, which hide each other's latency


cdef bint span_is_finite(const floating* values, Py_ssize_t count) noexcept nogil:
    """x - x is 0 for a finite x and NaN otherwise, and a NaN survives a bitwise or."""
    cdef Py_ssize_t lanes = lanes_of(values), whole = count // lanes, v
    cdef batch[floating] x = load_first(values + whole * lanes, count % lanes)
    cdef batch[floating] seen = x - x
    for v in range(whole):
        x = load(values + v * lanes)
        seen = seen | (x - x)
    return not any_lane(seen != seen)


def all_finite(const floating[::1] values, int n_threads):
    cdef Py_ssize_t n_values = values.shape[0], shard, start, stop, n_bad = 0
    for shard in prange(n_threads, nogil=True, num_threads=n_threads):
        start = shard_start(shard, n_threads, n_values)
        stop = shard_start(shard + 1, n_threads, n_values)
        if start < stop:
            n_bad += not span_is_finite(&values[start], stop - start)
    return n_bad == 0


def columns_to_rows(const floating[:, ::1] columns, floating[:, ::1] rows, int n_threads):
    """rows = columns.T, which NumPy copies several times more slowly."""
    cdef Py_ssize_t n_samples = rows.shape[0], n_features = rows.shape[1], block, start
    cdef Py_ssize_t size = rows_in_cache(n_features * sizeof(floating))
    for block in prange((n_samples + size - 1) // size, nogil=True, num_threads=n_threads):
        start = block * size
        turn_columns(&columns[0, start], n_samples, min(size, n_samples - start), n_features,
                     &rows[start, 0])


cdef Py_ssize_t count_in_rows(const floating* X, Py_ssize_t n_samples, Py_ssize_t n_features,
                              Py_ssize_t* by_row, Py_ssize_t* by_column) noexcept nogil:
    """The compiler vectorises the inner loop, which most rows of most tables skip."""
    cdef Py_ssize_t i, j, count, n_infinite = 0
    cdef const floating* row
    for i in range(n_samples):
        row, count = X + i * n_features, 0
        if not span_is_finite(row, n_features):
            for j in range(n_features):
                count += row[j] != row[j]
                by_column[j] += row[j] != row[j]
                n_infinite += (row[j] == INFINITY) | (row[j] == -INFINITY)
        by_row[i] = count
    return n_infinite


def count_gaps(const floating[:, ::1] X, Py_ssize_t[::1] by_row, Py_ssize_t[:, ::1] by_column):
    """Count the NaNs in each row, and for each thread in each column. Return the infinities."""
    cdef Py_ssize_t n_samples = X.shape[0], shard, start, stop, n_infinite = 0
    cdef int n_threads = by_column.shape[0]
    for shard in prange(n_threads, nogil=True, num_threads=n_threads):
        start = shard_start(shard, n_threads, n_samples)
        stop = shard_start(shard + 1, n_threads, n_samples)
        if start < stop:
            n_infinite += count_in_rows(&X[start, 0], stop - start, X.shape[1], &by_row[start],
                                        &by_column[shard, 0])
    return n_infinite


cdef bint sort_row(const int32_t* columns, const floating* values, Py_ssize_t count,
                   int32_t* new_columns, floating* new_values) noexcept nogil:
    """An entry's place is the number of smaller columns. A repeated column lowers their total."""
    cdef int32_t padded[LONGEST_RANKED + FLOAT_LANES]
    cdef Py_ssize_t total = 0, place, e, v
    if count > LONGEST_RANKED:
        return False
    for e in range(count):
        padded[e] = columns[e]
    batch[int32_t](0x7FFFFFFF).store(padded + count)
    for e in range(count):
        place = 0
        for v in range((count + FLOAT_LANES - 1) // FLOAT_LANES):
            place += count_bits((load(padded + v * FLOAT_LANES) < batch[int32_t](padded[e])).mask())
        new_columns[place], new_values[place] = padded[e], values[e]
        total += place
    return 2 * total == count * (count - 1)


def sort_rows(const int32_t[::1] ends, const int32_t[::1] columns, const floating[::1] values,
              int32_t[::1] new_columns, floating[::1] new_values, int n_threads):
    """Sort each CSR row's entries by column. Returns False if one has repeats, or is too long."""
    cdef Py_ssize_t n_failed = 0, row
    for row in prange(ends.shape[0] - 1, nogil=True, schedule="guided", num_threads=n_threads):
        n_failed += not sort_row(&columns[0] + ends[row], &values[0] + ends[row],
                                 ends[row + 1] - ends[row], &new_columns[0] + ends[row],
                                 &new_values[0] + ends[row])
    return n_failed == 0


cdef void mix_words(const int32_t* words, Py_ssize_t count, int32_t* out) noexcept nogil:
    """Each step is one to one, so a change to a single word always shows."""
    cdef batch[int32_t] chains[CHAINS]
    cdef batch[int32_t] x
    cdef Py_ssize_t first = 0, i
    for i in range(CHAINS):
        chains[i] = batch[int32_t](1)
    while first < count:
        for i in range(CHAINS):
            x = (chains[i] ^ load(words + first + i * FLOAT_LANES)) * batch[int32_t](0x5BD1E995)
            chains[i] = x ^ ((x >> 15) & batch[int32_t](0x1FFFF))
        first += CHAINS * FLOAT_LANES
    for i in range(CHAINS):
        chains[i].store(out + i * FLOAT_LANES)


def fingerprint(const unsigned char[::1] data, int n_threads):
    """A few kilobytes that change when the data does, but for a chance below 2^-31."""
    cdef int32_t prints[PARTS][CHAINS * FLOAT_LANES]
    cdef Py_ssize_t size = data.shape[0] // sizeof(prints) * CHAINS * FLOAT_LANES, part
    for part in prange(PARTS, nogil=True, schedule="static", num_threads=n_threads):
        mix_words(<const int32_t*>&data[0] + part * size, size, prints[part])
    return (<char*>prints)[:sizeof(prints)] + bytes(data[4 * PARTS * size:])
