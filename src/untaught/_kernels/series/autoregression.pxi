# Partial autocorrelations κ of a centred series, from which an AR model of each order follows.
#
# Levinson's recursion gets them from the autocorrelations. Burg's method takes the κ that
# minimises the squares of the forward and backward errors,  f ← f - κ b  and  b ← b - κ f.


cdef void levinson(const double* correlations, int order, double* partials) noexcept nogil:
    """Once correlations are impossible together, as gaps can make them, the rest are left alone."""
    cdef vector[Lanes] phi
    cdef double variance = 1, unexplained
    cdef int k, j
    phi.resize(order)
    for k in range(order):
        unexplained = correlations[k + 1]
        for j in range(k):
            unexplained -= first_lane(phi[j]) * correlations[k - j]
        if not fabs(unexplained) < variance:
            return
        partials[k] = unexplained / variance
        variance *= 1 - partials[k] * partials[k]
        phi[k] = splat(partials[k])
        reflect(phi.data(), k, -phi[k], splat(1))


cdef double burg_step(double* forward, double* backward, Py_ssize_t count) noexcept nogil:
    """Return the next κ and update the errors. Those that touch a gap are NaN, and are left out."""
    cdef Lanes cross = splat(0), squares = splat(0), f, b
    cdef Py_ssize_t t = 0
    cdef double partial, old
    while t < count:
        f = load_first(forward + t, min(count - t, <Py_ssize_t>DOUBLE_LANES))
        b = load_first(backward + t, min(count - t, <Py_ssize_t>DOUBLE_LANES))
        cross = cross + select(f * b == f * b, f * b, splat(0))
        squares = squares + select(f * b == f * b, fma(f, f, b * b), splat(0))
        t += DOUBLE_LANES
    partial = 2 * reduce_add(cross) / reduce_add(squares) if reduce_add(squares) > 0 else 0
    for t in range(count):
        old = forward[t]
        forward[t] = old - partial * backward[t]
        backward[t] -= partial * old
    return partial
