# Classical seasonal indices, and gaps filled with their help.
#
# The trend is a centred mean over one cycle. Index j is the weighted mean of what the trend leaves
# at the points t with t % period = j, as a difference or, less 1, as a ratio. All the indices then
# shrink towards 0 by the share of their variance that is noise, so a season needs no test.
from libc.math cimport isnan, pow

from untaught._kernels.series.averages cimport bridge
from untaught._kernels.series.lanes cimport vector


cdef inline double in_season(double level, double index, bint ratios) noexcept nogil:
    return level * (1 + index) if ratios else level + index


cdef inline double out_of_season(double value, double index, bint ratios) noexcept nogil:
    return value / (1 + index) if ratios else value - index


cdef inline void fill_gaps(const double* y, Py_ssize_t n, int period, const double* indices,
                           bint ratios, double* out) noexcept nogil:
    """With lines through the seasonally adjusted series."""
    cdef Py_ssize_t t
    for t in range(n):
        out[t] = out_of_season(y[t], indices[t % period], ratios)
    bridge(out, n)
    for t in range(n):
        out[t] = in_season(out[t], indices[t % period], ratios) if isnan(y[t]) else y[t]


cdef inline void write_trend(const double* y, Py_ssize_t n, int period, double* out) noexcept nogil:
    """Over the half cycle at each end, the trend goes on at its slope over the nearest cycle."""
    cdef Py_ssize_t half = period // 2, last = n - 1 - half, reach = min(period, last - half), t
    cdef double total = 0, ends = 0.5 * (period % 2 == 0)
    for t in range(2 * half):
        total += y[t]
    for t in range(half, last + 1):
        total += y[t + half]
        out[t] = (total - ends * (y[t - half] + y[t + half])) / period
        total -= y[t - half]
    for t in range(1, half + 1):
        out[half - t] = out[half] + t * (out[half] - out[half + reach]) / reach
        out[last + t] = out[last] + t * (out[last] - out[last - reach]) / reach


cdef inline void average_by_phase(const double* y, const double* trend, Py_ssize_t n, int period,
                                  bint ratios, double discount, double caution,
                                  double* out) noexcept nogil:
    cdef vector[double] sums
    sums.resize(4 * period)
    cdef double* weights = sums.data()
    cdef double* squared_weights = weights + period
    cdef double* totals = squared_weights + period
    cdef double* squares = totals + period
    cdef double weight = 1, decay = pow(discount, 1.0 / period), left
    cdef Py_ssize_t t
    cdef int j = (n - 1) % period, n_seen = 0
    for t in range(n - 1, -1, -1):
        if not isnan(y[t]) and (trend[t] > 0 or not ratios):
            left = y[t] / trend[t] - 1 if ratios else y[t] - trend[t]
            weights[j] += weight
            squared_weights[j] += weight * weight
            totals[j] += weight * left
            squares[j] += weight * left * left
        weight, j = weight * decay, j - 1 if j else period - 1
        if weight < 1e-12:
            break
    cdef double mean = 0, noise = 0, n_free = 0, shares = 0, size = 0
    for j in range(period):
        if weights[j]:
            out[j] = totals[j] / weights[j]
            mean, n_seen = mean + out[j], n_seen + 1
            noise += squares[j] - totals[j] * out[j]
            n_free += weights[j] - squared_weights[j] / weights[j]
            shares += squared_weights[j] / weights[j] ** 2
    mean /= max(n_seen, 1)
    for j in range(period):
        out[j] = out_of_season(out[j] + ratios, mean, ratios) - ratios if weights[j] else 0
        size += out[j] * out[j]
    noise *= caution * shares * (n_seen - 1) / (n_seen * n_free * size)
    for j in range(period):
        out[j] *= 1 - max(noise, 0.0) if n_free > 1e-9 and noise < 1 else 0


cdef inline void find_indices(const double* y, Py_ssize_t n, int period, bint gaps, bint ratios,
                              double discount, double caution, double* out) noexcept nogil:
    """`out` starts as zeros, and stays so with under two cycles. Each older cycle counts `discount`
    as much as the next, and the noise counts `caution` times."""
    cdef vector[double] filled, trend
    cdef int _
    if period == 1 or n < 2 * period:
        return
    trend.resize(n)
    filled.assign(<double*>y, <double*>y + n)
    for _ in range(1 + gaps):
        if gaps:
            fill_gaps(y, n, period, out, ratios, filled.data())
        write_trend(filled.data(), n, period, trend.data())
        average_by_phase(y, trend.data(), n, period, ratios, discount, caution, out)
