# The strength of a season: 1 - var(remainder) / var(remainder + seasonal), in the decomposition by
# loess (STL) of Cleveland, Cleveland, McRae and Terpenning (1990).
from libc.math cimport ceil

from untaught._kernels.series.lanes cimport Lanes, dot, lane_numbers, splat, vector
from untaught._kernels.series.moments cimport remove_mean
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, fma, fnma, load_first, maximum, reduce_add, select,
)

cdef enum:
    SEASONAL_WINDOW = 11  # cycles that shape the pattern of one


cdef inline double loess_at(const double* y, Py_ssize_t n, Py_ssize_t at, Py_ssize_t window,
                            bint linear) noexcept nogil:
    """A mean or a line through the `window` points nearest to `at`, with tricube weights."""
    cdef Py_ssize_t left = max(min(at - window // 2, n - window), 0), stop = min(left + window, n)
    cdef double reach = max(at - left, stop - 1 - at) + max(window - n, 0) // 2
    cdef Lanes x, w, value, w0 = splat(0), w1 = splat(0), w2 = splat(0)
    cdef Lanes y0 = splat(0), y1 = splat(0)
    while left < stop:
        x = lane_numbers() + splat(left - at)
        w = absolute(x) * splat(1 / reach)
        w = maximum(fnma(w * w, w, splat(1)), splat(0))
        w = select(x < splat(stop - at), w * w * w, splat(0))
        value = w * load_first(y + left, min(stop - left, <Py_ssize_t>DOUBLE_LANES))
        w0, w1, w2, y0, y1 = w0 + w, fma(w, x, w1), fma(w * x, x, w2), y0 + value, fma(value, x, y1)
        left += DOUBLE_LANES
    cdef double total = reduce_add(w0), mean = reduce_add(y0) / total
    if not linear:
        return mean
    cdef double centre = reduce_add(w1) / total, spread = reduce_add(w2) / total - centre * centre
    if spread < 1e-9:
        return mean
    return mean - centre * (reduce_add(y1) / total - centre * mean) / spread


cdef inline void loess(const double* y, Py_ssize_t n, Py_ssize_t window, bint linear,
                       double* out) noexcept nogil:
    """Smooth at every tenth of a window, and join those points by lines."""
    cdef Py_ssize_t jump = (window + 9) // 10, known = 0, at, t
    out[0] = loess_at(y, n, 0, window, linear)
    while known < n - 1:
        at = min(known + jump, n - 1)
        out[at] = loess_at(y, n, at, window, linear)
        for t in range(known + 1, at):
            out[t] = out[known] + (out[at] - out[known]) * (t - known) / (at - known)
        known = at


cdef inline void smooth_seasons(const double* y, Py_ssize_t n, int period, double* out,
                                double* scratch) noexcept nogil:
    """Smooth each season's own series, and extend it by one cycle at both ends."""
    cdef Py_ssize_t count, i
    cdef int season
    for season in range(period):
        count = (n - season + period - 1) // period
        for i in range(count):
            scratch[i] = y[season + i * period]
        loess(scratch, count, SEASONAL_WINDOW, False, scratch + count)
        for i in range(count):
            out[season + (i + 1) * period] = scratch[count + i]
        out[season] = loess_at(scratch, count, -1, SEASONAL_WINDOW, False)
        out[season + (count + 1) * period] = loess_at(scratch, count, count, SEASONAL_WINDOW, False)


cdef inline void moving_average(const double* y, Py_ssize_t n, int window,
                                double* out) noexcept nogil:
    """The n - window + 1 means. `out` may be `y`."""
    cdef double total = 0, leaving
    cdef Py_ssize_t t
    for t in range(window - 1):
        total += y[t]
    for t in range(n - window + 1):
        total += y[t + window - 1]
        leaving = y[t]
        out[t] = total / window
        total -= leaving


cdef inline double strength_of_season(const double* y, Py_ssize_t n, int period) noexcept nogil:
    cdef Py_ssize_t long = n + 2 * period, t
    cdef Py_ssize_t trend_window = <Py_ssize_t>ceil(1.5 * period / (1 - 1.5 / SEASONAL_WINDOW)) | 1
    cdef vector[double] memory
    memory.resize(5 * long)
    cdef double* trend = memory.data()
    cdef double* seasonal = trend + long
    cdef double* rest = seasonal + long
    cdef double* cycles = rest + long
    cdef double* scratch = cycles + long
    cdef int _
    for _ in range(2):
        for t in range(n):
            rest[t] = y[t] - trend[t]
        smooth_seasons(rest, n, period, cycles, scratch)
        moving_average(cycles, long, period, scratch)
        moving_average(scratch, n + period + 1, period, scratch)
        moving_average(scratch, n + 2, 3, scratch)
        loess(scratch, n, period | 1, True, rest)
        for t in range(n):
            seasonal[t] = cycles[period + t] - rest[t]
            rest[t] = y[t] - seasonal[t]
        loess(rest, n, trend_window, True, trend)
    for t in range(n):
        rest[t], scratch[t] = rest[t] - trend[t], y[t] - trend[t]
    cdef double detrended = remove_mean(scratch, n)
    if detrended <= 1e-20 * dot(y, y, n):
        return 0
    return max(1 - remove_mean(rest, n) / detrended, 0.0)
