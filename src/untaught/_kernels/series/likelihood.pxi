# The exact Gaussian likelihood, with the variance and the regression profiled out.
#
# With S = Σ v v' / F over the columns, generalised least squares leaves the sum of squares that is
# the last pivot of S, and   -2 log L = n log(2π e squares / n) + Σ log F.
#
# Uses filter.pxi, the blocks of steps.pxi and gaps.pxi, and from_angles from polynomials.pxi.

cdef double LARGEST_PARTIAL = 0.99999  # of an AR factor: at 1 the variance is infinite


cdef void add_log_variances(Filter* f, int count, bint complete) noexcept nogil:
    """Weights are at most 1: take the logarithm of their product before it can underflow."""
    cdef Lanes product = splat(1)
    cdef int t
    for t in range(count):
        if complete or first_lane(f.weights[t]) != 0:
            f.n_counted += 1
            product = product * absolute(f.weights[t])
            if any_lane(f.weights[t] < splat(1e-8)):
                # A negative variance, from rounding near unit roots, makes this NaN.
                f.log_variances = f.log_variances - log(product * sign(f.weights[t]))
                product = splat(1)
    f.log_variances = f.log_variances - log(product)


cdef void add_products(Filter* f, int count) noexcept nogil:
    cdef const Lanes* a
    cdef const Lanes* b
    cdef const Lanes* weights = f.weights
    cdef Lanes even, odd
    cdef int i, j, t
    for i in range(f.n_columns):
        for j in range(i + 1):
            a, b, even, odd = f.errors + i * BLOCK, f.errors + j * BLOCK, splat(0), splat(0)
            for t in range(count // 2):
                even = fma(a[2 * t] * weights[2 * t], b[2 * t], even)
                odd = fma(a[2 * t + 1] * weights[2 * t + 1], b[2 * t + 1], odd)
            if count % 2:
                even = fma(a[count - 1] * weights[count - 1], b[count - 1], even)
            f.products[i * f.n_columns + j] = f.products[i * f.n_columns + j] + (even + odd)


cdef void run_filter(Filter* f, Py_ssize_t start, double* errors, double* weights) noexcept nogil:
    """From step `start` on. Unless they are NULL, keep the first lane's v and 1 / F."""
    cdef Py_ssize_t n_steady = 0, free
    cdef bint complete
    cdef int count = BLOCK, t
    while start < f.n_steps and keep_going(
            f, count * (f.size + 8.0 + f.n_columns) * (f.n_columns + 2 + 2 * f.n_corrections)):
        count = min(BLOCK, f.n_steps - start)
        free = next_gap(f) - start if start >= f.corrected_until else 0
        complete = free >= count
        if free and f.steady and not errors and fits_registers(f):
            count, complete = min(free, RUN), True
            sum_steady(f, start, count)
        else:
            if complete:
                run_complete(f, start, count)
            else:
                run_with_gaps(f, start, count)
            add_products(f, count)
        if complete and f.steady:
            n_steady += count
        else:
            add_log_variances(f, count, complete)
            f.steady = f.steady or has_settled(f)
        for t in range(count if errors else 0):
            errors[start + t] = first_lane(f.errors[t])
            weights[start + t] = first_lane(f.weights[t])
        start += count
    if n_steady:
        f.log_variances = fma(splat(n_steady), log(f.F), f.log_variances)
        f.n_counted += n_steady


cdef Lanes eliminate(Filter* f) noexcept nogil:
    """Factor the products in place as U' D U, with a unit U, and return the last pivot."""
    cdef int n = f.n_columns, i, j, k
    cdef Lanes* S = f.products
    cdef Lanes inverse, share
    for k in range(n - 1):
        inverse = splat(1) / S[k * n + k]
        for i in range(k + 1, n):
            share = S[k * n + i] = S[i * n + k] * inverse
            for j in range(k + 1, i + 1):
                S[i * n + j] = fnma(share, S[j * n + k], S[i * n + j])
    return S[n * n - 1]


cdef Lanes profiled_loss(Filter* f) noexcept nogil:
    """-log L / n, apart from a constant, once the filter has run."""
    cdef Lanes share = splat(1.0 / f.n_counted)
    cdef Lanes loss = splat(0.5) * fma(f.log_variances, share, log(eliminate(f) * share))
    return select(f.F > splat(0.99), loss, splat(NAN))  # only rounding can take F below 1


cdef Lanes loss_of_coefs(Filter* f) noexcept nogil:
    start_filter(f)
    start_gaps(f)
    run_filter(f, 0, NULL, NULL)
    return profiled_loss(f)


cdef inline double log_likelihood(double loss, Py_ssize_t n, double unit) noexcept nogil:
    return -n * (loss + logarithm(unit) + 0.5 * (logarithm(2 * M_PI) + 1))


cdef void ar_from_angles(Filter* f) noexcept nogil:
    cdef const Order* o = &f.order
    from_angles(f.coefs, o.p, LARGEST_PARTIAL, 1)
    from_angles(f.coefs + o.p + o.q, o.P, LARGEST_PARTIAL, 1)


cdef void ma_from_angles(Filter* f) noexcept nogil:
    cdef const Order* o = &f.order
    from_angles(f.coefs + o.p, o.q, 1, -1)
    from_angles(f.coefs + o.p + o.q + o.P, o.Q, 1, -1)


cdef void set_coefs(Filter* f, const double* coefs) noexcept nogil:
    cdef int j
    for j in range(count_coefs(&f.order)):
        f.coefs[j] = splat(coefs[j])
