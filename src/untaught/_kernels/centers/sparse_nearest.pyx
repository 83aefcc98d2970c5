"""Distances from sparse rows to dense centres, in time that follows the stored entries S of a row:

    d²(x, c) = sum over j in S of (x[j] - c[j])²  +  (|c|² - sum over j in S of c[j]²)

The bracket is the part of the centre that the row lacks. It is summed as a pair of float64, of
which the second collects the first's rounding, so that a column with a large offset cancels
without loss. Where the row has all of the centre's columns it is exactly 0.

To find the nearest centre, a screen first computes |c|² - 2 x·c in float32. Its time goes on
fetching the centres, so it has each as 16-bit multiples of a `step`. With n entries, its error is
below (n + 8) 2^-23 |c| (2 |x| + |c|) + 3 step |x|₁. Only the centres that it cannot rule out
get the formula.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, isfinite
from libc.math cimport sqrt as root
from libc.stdint cimport int16_t, int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.centers.entries cimport index
from untaught._kernels.rows cimport transpose, unpack_rows
from untaught._kernels.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, absolute, batch, count_bits, fma, fnma, lanes_of, load, load_first,
    lowest_bit, maximum, minimum, prefetch, reduce_add, reduce_min, round_up, select, sqrt,
    store_first, to_float, zip_high, zip_low,
)

import numpy as np

from untaught._runtime.scratch import aligned_zeros

include "panels.pxi"

cdef enum:
    CHUNK = 64  # rows that one thread takes at a time
    SHORT_LANES = 2 * FLOAT_LANES  # 16-bit numbers in a vector
    SCREENED = 4  # such vectors of centres that one sweep over a row's entries serves


cdef inline batch[double] exact_squares(
    const Packed* packed, const index* columns, const floating* values, Py_ssize_t n_entries,
    Py_ssize_t first,
) noexcept nogil:
    """The formula, for a vector of centres from `first` on."""
    cdef Norm rest = norm_at(packed.norms, first)
    cdef batch[double] zero = batch[double](0), shared = zero, c, gap, square, less
    cdef Py_ssize_t e
    for e in range(n_entries):
        prefetch(wide_at(packed, first, columns[e]))
    for e in range(n_entries):
        c = load(wide_at(packed, first, columns[e]))
        gap = batch[double](values[e] * packed.scale) - c
        shared = fma(gap, gap, shared)
        square = squared(c)
        less = rest.high - square
        rest.high, rest.low = less, rest.low + ((rest.high - less) - square)
        rest.count = select(c != zero, rest.count - batch[double](1), rest.count)
    less = rest.high + rest.low
    return shared + select((rest.count == zero) | (less < zero), zero, less)


cdef inline void screen_vectors(
    int size, const Packed* packed, const index* columns, const floating* values,
    Py_ssize_t n_entries, Py_ssize_t first, float* scores,
) noexcept nogil:
    """Score `size` vectors of 16-bit centres. A 32-bit lane holds an even and an odd one.

    The even one is left in the odd one's low bits, where it adds less than a step.
    """
    cdef batch[float] sums[2 * SCREENED]
    cdef batch[float] x, dots
    cdef batch[int32_t] pairs
    cdef const int16_t* centers
    cdef Py_ssize_t e, at
    cdef int v
    for v in range(2 * size):
        sums[v] = batch[float](0)
    for e in range(n_entries):
        centers = packed.narrow + columns[e] * packed.narrow_step + first
        x = batch[float](<float>(values[e] * packed.scale))
        for v in range(size):
            pairs = load(<const int32_t*>(centers + v * SHORT_LANES))
            sums[2 * v] = fma(to_float(pairs << 16), x, sums[2 * v])
            sums[2 * v + 1] = fma(to_float(pairs), x, sums[2 * v + 1])
    for v in range(2 * size):
        dots = zip_high(sums[v - 1], sums[v]) if v % 2 else zip_low(sums[v], sums[v + 1])
        dots, at = dots * batch[float](2 / 65536.0), first + v * FLOAT_LANES
        fnma(dots, load(packed.steps + at), load(packed.bases + at)).store(scores + at)


cdef inline (double, double) lengths_of(const floating* values, Py_ssize_t n_entries,
                                        double scale) noexcept nogil:
    """|x| and |x|₁, rounded up."""
    cdef batch[floating] squares = batch[floating](0), total = squares, x
    cdef Py_ssize_t lanes = lanes_of(values), v
    for v in range((n_entries + lanes - 1) // lanes):
        x = load_first(values + v * lanes, min(n_entries - v * lanes, lanes))
        x = x * batch[floating](scale)
        squares, total = fma(x, x, squares), total + absolute(x)
    cdef double spare = 1 + (n_entries + 8) / 8388608.0
    return root(reduce_add(squares)) * spare + 1e-18, reduce_add(total) * spare


cdef inline float screen(const Packed* packed, const index* columns, const floating* values,
                         Py_ssize_t n_entries, float* lows) noexcept nogil:
    """Fill in a lower bound on each centre's score, and return an upper bound on the least."""
    cdef Py_ssize_t n_vectors = (packed.n_clusters + SHORT_LANES - 1) // SHORT_LANES, v = 0
    cdef double length, total
    length, total = lengths_of(values, n_entries, packed.scale)
    if not (length + packed.longest < 1e18 and n_entries < 2**22):  # beyond float32
        for v in range(n_vectors * SHORT_LANES):
            lows[v] = 0 if v < packed.n_clusters else INFINITY
        return 0
    while v + SCREENED <= n_vectors:
        screen_vectors(SCREENED, packed, columns, values, n_entries, v * SHORT_LANES, lows)
        v += SCREENED
    if v + 2 <= n_vectors:
        screen_vectors(2, packed, columns, values, n_entries, v * SHORT_LANES, lows)
    if n_vectors % 2:
        screen_vectors(1, packed, columns, values, n_entries, (n_vectors - 1) * SHORT_LANES, lows)
    cdef batch[float] rounding = batch[float]((n_entries + 8) / 8388608.0)
    cdef batch[float] underflow = batch[float](1e-36 * (n_entries + 1) * (1 + packed.longest))
    cdef batch[float] least = batch[float](INFINITY), size, error, score
    for v in range(2 * n_vectors):
        size, score = load(packed.lengths + v * FLOAT_LANES), load(lows + v * FLOAT_LANES)
        error = fma(rounding * size, size + batch[float](2 * length), underflow)
        error = fma(load(packed.steps + v * FLOAT_LANES), batch[float](3 * total), error)
        least = minimum(least, score + error)
        (score - error).store(lows + v * FLOAT_LANES)
    return reduce_min(least)


cdef int32_t nearest_center(const Packed* packed, const index* columns, const floating* values,
                            Py_ssize_t n_entries, float* lows, double* square) noexcept nogil:
    """The label, or -1 if the distances overflow. `square` may be NULL."""
    cdef float bound = screen(packed, columns, values, n_entries, lows)
    cdef Py_ssize_t n_left = 0, label = -1, first = 0, c
    cdef uint64_t left
    while first < packed.n_clusters:
        left = (load(lows + first) <= batch[float](bound)).mask()
        n_left += count_bits(left)
        label = first + lowest_bit(left) if left else label
        first += FLOAT_LANES
    if n_left == 1 and square == NULL:
        return label
    cdef double squares[DOUBLE_LANES]
    cdef double least = INFINITY
    label = first = -1
    for c in range(packed.n_clusters):
        if lows[c] <= bound:
            if first != c - c % DOUBLE_LANES:
                first = c - c % DOUBLE_LANES
                exact_squares(packed, columns, values, n_entries, first).store(squares)
            if squares[c - first] < least:
                label, least = c, squares[c - first]
    if square != NULL:
        square[0] = least / packed.scale / packed.scale
    return label


cdef bint write_distances(const Packed* packed, const index* columns, const floating* values,
                          Py_ssize_t n_entries, floating* out) noexcept nogil:
    cdef double distances[DOUBLE_LANES]
    cdef Py_ssize_t first = 0, c
    cdef bint finite = True
    while first < packed.n_clusters:
        (sqrt(exact_squares(packed, columns, values, n_entries, first))
         * batch[double](1 / packed.scale)).store(distances)
        for c in range(first, min(first + DOUBLE_LANES, packed.n_clusters)):
            out[c] = <floating>distances[c - first]
            finite &= out[c] < INFINITY
        first += DOUBLE_LANES
    return finite


cdef class Panel:
    """Centres, packed. Any number of threads may measure rows against them at once."""
    cdef Packed packed
    cdef double[::1] wide, norms, per_step
    cdef double[:, ::1] partial_norms
    cdef int16_t[::1] narrow
    cdef float[::1] bases, lengths, steps

    def __init__(self, Py_ssize_t n_clusters, Py_ssize_t n_features, double scale):
        """`scale` is a power of two."""
        cdef Py_ssize_t padded = round_up(n_clusters, SHORT_LANES)
        cdef Py_ssize_t wide_step = min(n_clusters, <Py_ssize_t>DOUBLE_LANES)
        cdef Py_ssize_t narrow_step = n_clusters if n_clusters < SHORT_LANES else padded
        cdef Py_ssize_t wide_size = n_features * round_up(n_clusters, wide_step)
        self.wide = aligned_zeros((wide_size + DOUBLE_LANES,), np.float64)
        self.narrow = aligned_zeros((n_features * narrow_step + SHORT_LANES,), np.int16)
        self.norms, self.per_step = np.zeros(NORM_FIELDS * padded), np.zeros(padded)
        self.partial_norms = np.empty(((n_features - 1) // PACKED_COLUMNS + 1, len(self.norms)))
        self.bases = np.full(padded, np.inf, np.float32)
        self.lengths, self.steps = np.zeros((2, padded), np.float32)
        self.packed = Packed(n_clusters, n_features, wide_step, narrow_step, scale, 0,
                             &self.wide[0], &self.narrow[0], &self.norms[0], &self.bases[0],
                             &self.lengths[0], &self.steps[0], &self.per_step[0])

    def move(self, const double[:, ::1] sums, factors, const double[::1] kept, bint rounds,
             int n_threads):
        """Make each centre c into kept c + factor sums, and round it to float32 if asked to.

        Returns the centres' squared movements, and their squared lengths.
        """
        cdef const double[::1] scaled = factors * self.packed.scale
        cdef Move move = Move(&sums[0, 0], &scaled[0], &kept[0], rounds)
        cdef Py_ssize_t part
        with nogil:
            for part in prange(self.partial_norms.shape[0], schedule="static",
                               num_threads=n_threads):
                pack_columns(&self.packed, move, part * PACKED_COLUMNS,
                             &self.partial_norms[part, 0])
            merge_norms(&self.packed, self.partial_norms)
            if self.packed.longest < 1e18:
                for part in prange(self.partial_norms.shape[0], schedule="static",
                                   num_threads=n_threads):
                    round_columns(&self.packed, part * PACKED_COLUMNS)
        fields = np.asarray(self.norms).reshape(-1, NORM_FIELDS, DOUBLE_LANES).swapaxes(0, 1)
        squares = fields[[4, 0]].reshape(2, -1)[:, :self.packed.n_clusters]
        return squares / self.packed.scale / self.packed.scale

    def as_array(self, int n_threads):
        """The centres, one in each row."""
        cdef Py_ssize_t n_features = self.packed.n_features, step = self.packed.wide_step
        cdef double[:, ::1] view = np.empty((self.packed.n_clusters, n_features))
        cdef double unit = 1 / self.packed.scale
        cdef Py_ssize_t group, first, count, c, j
        for group in prange((view.shape[0] + step - 1) // step, nogil=True, num_threads=n_threads):
            first, count = group * step, min(view.shape[0] - group * step, step)
            unpack_rows(wide_at(&self.packed, first, 0), step, count, n_features, &view[first, 0],
                        n_features)
            for c in range(first, first + count):
                for j in range(n_features):
                    view[c, j] *= unit
        return np.asarray(view)

    def nearest(self, const index[::1] ends, const index[::1] columns, const floating[::1] values,
                int32_t[::1] labels, double[::1] squares, float[:, ::1] scratch):
        """Fill the labels, and the squared distances unless None, of the rows between `ends`.

        Each thread's scratch has room for the centres, in whole vectors.
        """
        cdef double* out = <double*>NULL if squares is None else &squares[0]
        cdef int n_threads = scratch.shape[0]
        cdef Py_ssize_t row
        for row in prange(labels.shape[0], nogil=True, schedule="dynamic", chunksize=CHUNK,
                          num_threads=n_threads):
            labels[row] = nearest_center(&self.packed, &columns[0] + ends[row],
                                         &values[0] + ends[row], ends[row + 1] - ends[row],
                                         &scratch[threadid(), 0], out + row if out else out)

    def distances(self, const index[::1] ends, const index[::1] columns,
                  const floating[::1] values, floating[:, ::1] out, int n_threads):
        """out[i, c] = d(row i, centre c). Returns whether all are finite."""
        cdef Py_ssize_t n_bad = 0, row
        for row in prange(out.shape[0], nogil=True, schedule="dynamic", chunksize=CHUNK,
                          num_threads=n_threads):
            n_bad += not write_distances(&self.packed, &columns[0] + ends[row],
                                         &values[0] + ends[row], ends[row + 1] - ends[row],
                                         &out[row, 0])
        return n_bad == 0
