"""Outliers of a series: values so far out that they would dominate a fit.

A value's height is its distance from the median of the five around it. A short run of one value
counts as a single point. The tallest values are suspects if they are few, and FAR times as tall as
every other and as most steps of the series. Suspects are outliers unless they recur, lie among
zeros, begin a new level or are a steep start. Nothing excuses an absurd one: negative where no
other value is, or ABSURD times the size of them all. Outliers can hide others, so the search is
repeated without them.

A code for missing values can be too common for that rule. It shows as one value, repeated, which is
FAR² times the size of all others, or alone negative and farther from zero than they are apart.
"""
from cython.parallel cimport prange
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t, uint8_t

from untaught._kernels.series.lanes cimport Lanes, splat, vector
from untaught._kernels.series.moments cimport Survey, load_padded, survey_of
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, load, maximum, minimum, reduce_add, reduce_max, reduce_min, select,
)

cdef enum:
    FAR = 5
    ABSURD = 1000
    RARE = 10  # at most one value in so many is a suspect, or else two
    FEWEST_VALUES = 10
    MOST_CHANCE_PEAKS = 4  # more peaks, of different heights, are a part of the process
    ROUNDS = 8
    PAD = 8  # a whole vector at either end


cdef struct Known:
    # The values that are neither gaps nor outliers, padded by reflection.
    double* x
    double* heights
    Py_ssize_t* times
    Py_ssize_t n


cdef inline Lanes median_of_five(const double* x) noexcept nogil:
    cdef Lanes a = load(x - 2), b = load(x - 1), c = load(x + 1), d = load(x + 2), e = load(x)
    cdef Lanes low = maximum(minimum(a, b), minimum(c, d))
    cdef Lanes high = minimum(maximum(a, b), maximum(c, d))
    return maximum(minimum(low, high), minimum(maximum(low, high), e))


cdef double write_heights(Known* s, Py_ssize_t most) noexcept nogil:
    """Returns the greatest."""
    cdef double* x = s.x
    cdef double before, after, height
    cdef Py_ssize_t n = s.n, t = 0, start, u
    cdef Lanes tallest = splat(0), repeats = splat(0)
    cdef double* pad = x - 2
    pad[0], pad[1], x[n], x[n + 1] = x[3], x[2], x[n - 3], x[n - 4]
    while t < n:
        absolute(load(x + t) - median_of_five(x + t)).store(s.heights + t)
        repeats = select(load(x + t) == load(x + t - 1), splat(1), repeats)
        t += DOUBLE_LANES
    for t in range(n, n + PAD):
        s.heights[t] = 0
    start = 0
    for t in range(1, n + 1 if reduce_max(repeats) else 0):
        if t < n and x[t] == x[start]:
            continue
        if 2 < t - start <= most:
            before = x[start] - x[start - 1 if start else t]
            after = x[start] - x[t if t < n else start - 1]
            height = min(fabs(before), fabs(after)) if (before > 0) == (after > 0) else 0
            for u in range(start, t):
                s.heights[u] = height
        start = t
    t = 0
    while t < n:
        tallest = maximum(tallest, load(s.heights + t))
        t += DOUBLE_LANES
    return reduce_max(tallest)


cdef double least_suspect(Known* s) noexcept nogil:
    """The height from which values are suspects, or 0 if none is."""
    cdef Py_ssize_t most = max(s.n // RARE, 2), t, n_steps = 0
    cdef double least = write_heights(s, most), previous = INFINITY
    cdef Lanes lowest, count, height
    while 0 < least < previous:
        previous, lowest, count, t = least, splat(least), splat(0), 0
        while t < s.n:
            height = load(s.heights + t)
            count = count + select(height * splat(FAR) >= splat(least), splat(1), splat(0))
            lowest = select(height * splat(FAR) >= splat(least), minimum(lowest, height), lowest)
            t += DOUBLE_LANES
        if reduce_add(count) > most:
            return 0
        least = reduce_min(lowest)
    for t in range(1, s.n):
        n_steps += fabs(s.x[t] - s.x[t - 1]) * FAR >= least
    return least if 2 * n_steps < s.n else 0


cdef double repeated_code(Known* s) noexcept nogil:
    """The least or the greatest value, if it repeats and is out of all proportion; or else NaN."""
    cdef Survey all = survey_of(s.x, s.n)
    cdef Lanes zero = splat(0), one = splat(1), low = splat(all.low), high = splat(all.high), x
    cdef Lanes n_low = zero, n_high = zero, n_zeros = zero, next_low = high, next_high = low
    cdef Py_ssize_t t = 0
    while t < s.n:
        x = load_padded(s.x + t, s.n - t)
        n_low, n_high = n_low + select(x == low, one, zero), n_high + select(x == high, one, zero)
        n_zeros = n_zeros + select(x == zero, one, zero)
        next_low = minimum(next_low, select(x > low, x, high))
        next_high = maximum(next_high, select(x < high, x, low))
        t += DOUBLE_LANES
    cdef double above = reduce_min(next_low), below = reduce_max(next_high)
    if above == all.high or 2 * reduce_add(n_zeros) >= s.n:
        return NAN
    if 1 < reduce_add(n_high) < s.n / 2.0 and all.high > FAR * FAR * max(below, -all.low):
        return all.high
    if 1 < reduce_add(n_low) < s.n / 2.0 and (-all.low > FAR * FAR * max(all.high, -above)
                                              or all.low < above - all.high < 0 <= above):
        return all.low
    return NAN


cdef bint recur(Known* s, vector[Py_ssize_t]& suspects, const double* cycles,
                Py_ssize_t n_cycles) noexcept nogil:
    """Whether they are many and varied, evenly spaced, or mostly a cycle from one another."""
    cdef vector[Py_ssize_t] peaks
    cdef Py_ssize_t i, j, k, n_even = 0, n_paired = 0, n_peaks
    cdef bint varied = False, paired
    cdef double apart
    for i in range(<Py_ssize_t>suspects.size()):
        varied |= s.x[suspects[i]] != s.x[suspects[0]]
        if i == 0 or suspects[i] > suspects[i - 1] + 1:
            peaks.push_back(s.times[suspects[i]])
    n_peaks = peaks.size()
    for i in range(2, n_peaks):
        apart = peaks[i] - peaks[i - 1]
        n_even += fabs(apart - (peaks[i - 1] - peaks[i - 2])) <= 0.1 * apart
    if n_peaks > MOST_CHANCE_PEAKS:
        return varied or 2 * n_even > n_peaks - 2
    for i in range(n_peaks):
        paired = False
        for j in range(n_peaks):
            for k in range(n_cycles):
                paired |= fabs(fabs(<double>(peaks[i] - peaks[j])) - cycles[k]) <= 0.1 * cycles[k]
        n_paired += paired
    return 2 * n_paired > n_peaks or 2 * n_even > max(n_peaks - 2, 0)


cdef Py_ssize_t judge(Known* s, double least, const double* cycles, Py_ssize_t n_cycles,
                      uint8_t* wild) noexcept nogil:
    """Mark the suspects that are outliers, and return their number."""
    cdef vector[Py_ssize_t] suspects
    cdef double low = INFINITY, high = -INFINITY, size, value
    cdef Py_ssize_t t, i, n_zeros = 0, n_flat = 0, n_wild = 0, new_level = s.n
    for t in range(s.n):
        if s.heights[t] < least:
            low, high = min(low, s.x[t]), max(high, s.x[t])
        else:
            suspects.push_back(t)
        n_zeros += s.x[t] == 0
        n_flat += s.x[t] == s.x[t - 1]
    size = max(-low, high)
    for i in range(<Py_ssize_t>suspects.size()):
        value = s.x[suspects[i]]
        if value < 0 <= low or fabs(value) > ABSURD * size > 0:
            wild[s.times[suspects[i]]] = True
            n_wild += 1
    if n_wild or 2 * n_zeros >= s.n or recur(s, suspects, cycles, n_cycles):
        return n_wild
    while s.heights[new_level - 1] >= least:
        new_level -= 1
    if s.heights[0] >= least and (s.x[0] - s.x[1]) * (s.x[1] - s.x[2]) > 0 and (
            fabs(s.x[1] - s.x[2]) * FAR > fabs(s.x[0] - s.x[1])):
        return 0  # a steep start, as of a decay
    for i in range(<Py_ssize_t>suspects.size()):
        t = suspects[i]
        if t >= new_level and new_level < s.n - 1:
            break
        # Nothing yet shows the last value to be isolated, and on a flat series any blip is tall.
        if s.heights[t] > FAR * size or (t < new_level and 2 * n_flat < s.n):
            wild[s.times[t]] = True
            n_wild += 1
    return n_wild


cdef Py_ssize_t mark(const double* values, Py_ssize_t n, Py_ssize_t stride, const double* cycles,
                     Py_ssize_t n_cycles, uint8_t* wild) noexcept nogil:
    cdef vector[double] work
    cdef vector[Py_ssize_t] times
    cdef Py_ssize_t t, _, n_wild = 0, n_new, count
    cdef double least, value
    work.reserve(2 * n + 4 * PAD)
    cdef double* x = work.data() + PAD
    cdef Known s = Known(x, x + n + 2 * PAD, NULL, 0)
    for _ in range(ROUNDS):
        count = 0
        for t in range(n):
            x[count] = value = values[t * stride]
            count += (value == value) & (not wild[t])
        for t in range(count, count + 2 * PAD):
            x[t] = 0
        s.n = count
        if count < FEWEST_VALUES:
            break
        value = repeated_code(&s)
        if value == value:
            for t in range(n):
                n_wild += values[t * stride] == value
                wild[t] |= values[t * stride] == value
            continue
        least = least_suspect(&s)
        if not least:
            break
        times.clear()
        for t in range(n):
            if values[t * stride] == values[t * stride] and not wild[t]:
                times.push_back(t)
        s.times = times.data()
        n_new = judge(&s, least, cycles, n_cycles, wild)
        if not n_new:
            break
        n_wild += n_new
    return n_wild


def find(const double[:, :] table, tuple cycles):
    """The (row, column) of each outlier of each column. Peaks may recur at any of the `cycles`."""
    cdef vector[double] distances
    cdef vector[uint8_t] wild
    cdef Py_ssize_t n = table.shape[0], stride = table.strides[0] // 8, n_wild, t, j
    cdef list found = []
    for cycle in cycles:
        distances.push_back(cycle)
    for j in range(table.shape[1]):
        with nogil:
            wild.assign(n, 0)
            n_wild = mark(&table[0, j], n, stride, distances.data(), distances.size(), wild.data())
        for t in range(n if n_wild else 0):
            if wild[t]:
                found.append((t, j))
    return found


def find_each(const double[::1] values, const int64_t[::1] starts, const int64_t[::1] rows,
              tuple cycles, uint8_t[::1] wild, int n_threads):
    """Mark the outliers of the series that `rows` names in `wild`, which starts as zeros."""
    cdef vector[double] distances
    cdef Py_ssize_t i, start
    for cycle in cycles:
        distances.push_back(cycle)
    for i in prange(rows.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        start = starts[rows[i]]
        mark(&values[start], starts[rows[i] + 1] - start, 1, distances.data(), distances.size(),
             &wild[start])
