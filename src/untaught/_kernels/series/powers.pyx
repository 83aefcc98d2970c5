"""The Box-Cox power that makes a series' spread most alike from cycle to cycle (Guerrero 1993).

With the mean m and the standard deviation s of each whole cycle, counted from the end, it is the
power p from 0 to 1 for which s m^(p - 1) has the least coefficient of variation. A negative power
would bound the transformed scale, so that forecasts could be infinite.
"""
from cython.parallel cimport prange
from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport int64_t

from untaught._kernels.series.moments cimport Survey, survey_of

cdef enum:
    N_STEPS = 50
    FIRST_WITH_ZEROS = 25  # a smaller power would turn the zeros into outliers


cdef void add_cycle(const double* x, Py_ssize_t period, double unit, double* sums, double* squares,
                    Py_ssize_t* n_cycles) noexcept nogil:
    """Add its s m^(p - 1) for each power, unless half of it is gaps or zeros."""
    cdef Py_ssize_t t, k, n_known = 0, n_positive = 0
    cdef double mean = 0, variance = 0, ratio, factor
    for t in range(period):
        if x[t] == x[t]:
            mean, n_known, n_positive = mean + x[t] / unit, n_known + 1, n_positive + (x[t] > 0)
    if n_positive <= period // 2:
        return
    mean /= n_known
    for t in range(period):
        if x[t] == x[t]:
            variance += (x[t] / unit - mean) * (x[t] / unit - mean) / n_known
    ratio, factor = sqrt(variance) / mean, pow(mean, 1.0 / N_STEPS)
    for k in range(N_STEPS + 1):
        sums[k] += ratio
        squares[k] += ratio * ratio
        ratio *= factor
    n_cycles[0] += 1


cdef double best_power(const double* x, Py_ssize_t n, Py_ssize_t period, Survey all) noexcept nogil:
    cdef double[N_STEPS + 1] sums, squares
    cdef Py_ssize_t k, cycle, n_cycles = 0, best = N_STEPS
    cdef double variation, least = INFINITY
    for k in range(N_STEPS + 1):
        sums[k] = squares[k] = 0
    for cycle in range(n // period):
        add_cycle(x + n % period + cycle * period, period, all.high, sums, squares, &n_cycles)
    if n_cycles < 2 or not sums[0]:
        return 1
    for k in range(0 if all.low > 0 else FIRST_WITH_ZEROS, N_STEPS + 1):
        variation = squares[k] / (sums[k] * sums[k])
        if variation < least:
            least, best = variation, k
    return <double>best / N_STEPS


def choose(const double[::1] values, const int64_t[::1] starts, const int64_t[::1] periods,
           double[::1] powers, double[::1] means, int n_threads):
    """Write the mean of each series, and its power where that is NaN."""
    cdef Py_ssize_t i, n
    cdef Survey all
    for i in prange(powers.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        n = starts[i + 1] - starts[i]
        all = survey_of(&values[starts[i]], n)
        means[i] = all.mean
        if powers[i] != powers[i]:
            powers[i] = best_power(&values[starts[i]], n, max(periods[i], 2), all)
