# Polynomials in the backshift operator B, with a different one in each lane.
#
# The model is A(B) w = M(B) e, where A = (1 - φ₁B - ...)(1 - Φ₁Bᵐ - ...) and
# M = (1 + θ₁B + ...)(1 + Θ₁Bᵐ + ...). Coefficients are kept in the order φ, θ, Φ, Θ.
#
# Uses only lanes.pxd and simd.pxd.

# Of an AR process, over its innovations'. Beyond it the filter would lose nearly all its digits.
cdef double LARGEST_VARIANCE = 1e12


cdef struct Order:
    int p, d, q, P, D, Q, period
    bint constant


cdef struct Polynomial:
    Lanes* terms  # degree + 1 of them, from B⁰
    int degree
    vector[int] lags  # the positive powers whose terms can be non-zero, rising


cdef inline int count_coefs(const Order* order) noexcept nogil:
    return order.p + order.q + order.P + order.Q


cdef inline void clear(Lanes* values, Py_ssize_t count) noexcept nogil:
    memset(<void*>values, 0, count * sizeof(Lanes))


cdef inline void shift_and_add(Lanes* state, const Lanes* gain, Lanes by, int size) noexcept nogil:
    cdef int i
    for i in range(size):
        state[i] = fma(gain[i], by, state[i + 1])


cdef void set_lags(Polynomial* poly, int n_plain, int n_seasonal, int period) noexcept nogil:
    cdef int season, lag, last = 0
    poly.degree = n_plain + n_seasonal * period
    poly.lags.clear()
    for season in range(n_seasonal + 1):
        for lag in range(max(season * period, last + 1), season * period + n_plain + 1):
            poly.lags.push_back(lag)
            last = lag


cdef void expand(Polynomial* poly, const Lanes* plain, int n_plain, const Lanes* seasonal,
                 int n_seasonal, int period, double sign) noexcept nogil:
    """Multiply out (1 + sign Σ plain Bʲ)(1 + sign Σ seasonal Bᵐʲ)."""
    cdef Lanes* terms = poly.terms
    cdef Lanes outer
    cdef int season, j, at
    clear(terms, poly.degree + 1)
    for season in range(n_seasonal + 1):
        outer = seasonal[season - 1] * splat(sign) if season else splat(1)
        at = season * period
        terms[at] = terms[at] + outer
        for j in range(n_plain):
            terms[at + j + 1] = fma(outer * splat(sign), plain[j], terms[at + j + 1])


cdef inline void reflect(Lanes* phi, int count, Lanes by, Lanes scale) noexcept nogil:
    """Levinson's step: φ becomes scale (φ + by reversed(φ))."""
    cdef Lanes low, high
    cdef int j
    for j in range((count + 1) // 2):
        low, high = phi[j], phi[count - 1 - j]
        phi[j] = fma(by, high, low) * scale
        phi[count - 1 - j] = fma(by, low, high) * scale


cdef void from_angles(Lanes* coefs, int count, double largest, double sign) noexcept nogil:
    """Read `largest` × the sines as partial autocorrelations: any angles give a stable factor."""
    cdef int k
    for k in range(count):
        coefs[k] = sin(coefs[k]) * splat(largest)
        reflect(coefs, k, -coefs[k], splat(1))
    for k in range(count):
        coefs[k] = coefs[k] * splat(sign)


cdef Lanes to_partials(Lanes* phi, int count) noexcept nogil:
    """Turn AR coefficients into partial autocorrelations. Return the variance; NaN if unstable."""
    cdef Lanes variance = splat(1), growth, left
    cdef int k
    for k in range(count - 1, -1, -1):
        left = fnma(phi[k], phi[k], splat(1))
        growth = splat(1) / select(left > splat(0), left, splat(NAN))
        variance = variance * growth
        reflect(phi, k, phi[k], growth)
    return select(variance < splat(LARGEST_VARIANCE), variance, splat(NAN))


cdef void ar_autocovariances(const Polynomial* ar, Lanes* phi, Lanes* gamma,
                             int last) noexcept nogil:
    """γ₀ to γ_last of 1 / A(B), by Levinson's recursion down and up. `phi` is scratch."""
    cdef int p = ar.degree, k, j, lag
    cdef Lanes total, variance
    for k in range(p):
        phi[k] = -ar.terms[k + 1]
    variance = gamma[0] = to_partials(phi, p)
    for k in range(p):
        total = phi[k] * variance
        for j in range(k - 1, -1, -1):
            total = fma(phi[j], gamma[k - j], total)
        gamma[k + 1] = total
        variance = variance * fnma(phi[k], phi[k], splat(1))
        reflect(phi, k, -phi[k], splat(1))
    for k in range(p + 1, last + 1):
        total = splat(0)
        for j in range(<int>ar.lags.size() - 1, -1, -1):
            lag = ar.lags[j]
            total = fnma(ar.terms[lag], gamma[k - lag], total)
        gamma[k] = total


cdef void multiply(const Polynomial* poly, const Lanes* values, int direction, Lanes* out,
                   int count) noexcept nogil:
    """out[k] = Σⱼ poly[j] values[k + direction j]."""
    cdef int j, k
    cdef const Lanes* shifted
    cdef Lanes term
    for k in range(count):
        out[k] = values[k]
    for j in range(<int>poly.lags.size()):
        term, shifted = poly.terms[poly.lags[j]], values + direction * poly.lags[j]
        for k in range(count):
            out[k] = fma(term, shifted[k], out[k])


cdef Lanes* autocovariances(const Polynomial* ar, const Polynomial* ma, int last,
                            Lanes* scratch) noexcept nogil:
    """γ₀ to γ_last of M(B) / A(B), somewhere in `scratch`, which holds 5 last + 2 vectors."""
    cdef int q = ma.degree, k
    cdef Lanes* gamma = scratch + q
    cdef Lanes* half = gamma + last + q + 1
    ar_autocovariances(ar, half, gamma, last + q)
    for k in range(1, q + 1):
        gamma[-k] = gamma[k]
    multiply(ma, gamma - q, 1, half, last + q + 1)
    multiply(ma, half + q, -1, gamma, last + 1)
    return gamma


cdef bint roots_exceed(const Lanes* coefs, int count, double sign, double modulus,
                       Lanes* scratch) noexcept nogil:
    """Whether all roots of 1 + sign Σ coefs zʲ lie beyond `modulus`, in the first lane."""
    cdef double power = -sign
    cdef int j
    for j in range(count):
        power *= modulus
        scratch[j] = coefs[j] * splat(power)
    return isfinite(first_lane(to_partials(scratch, count)))
