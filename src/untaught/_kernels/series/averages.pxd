# Lines through gaps, and means over stretches of any length, for the kernels of seasons.
#
# Point t covers the stretch from t to t + 1. sums[t] is the total of the points before t.
from libc.math cimport isnan


cdef inline void bridge(double* x, Py_ssize_t n) noexcept nogil:
    """Draw straight lines through the gaps, and level ones at the ends. With no values, zeros."""
    cdef Py_ssize_t t, u, last = -1
    for t in range(n):
        if not isnan(x[t]):
            for u in range(last + 1, t):
                x[u] = x[t] if last < 0 else x[last] + (x[t] - x[last]) * (u - last) / (t - last)
            last = t
    for u in range(last + 1, n):
        x[u] = x[last] if last >= 0 else 0


cdef inline void write_sums(const double* x, Py_ssize_t n, double* sums) noexcept nogil:
    """n + 2 of them, so that `total_to` can reach the very end."""
    cdef Py_ssize_t t
    sums[0] = 0
    for t in range(n):
        sums[t + 1] = sums[t] + x[t]
    sums[n + 1] = sums[n]


cdef inline double total_to(const double* sums, double place) noexcept nogil:
    cdef Py_ssize_t t = <Py_ssize_t>place
    return sums[t] + (place - t) * (sums[t + 1] - sums[t])


cdef inline double mean_over(const double* sums, double start, double length) noexcept nogil:
    return (total_to(sums, start + length) - total_to(sums, start)) / length
