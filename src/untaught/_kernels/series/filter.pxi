# The exact innovations of an ARMA model, at O(q) a step, with a different model in each lane.
#
# First x = A(B) w, from a start of zeros. With F the variance of the innovation v, and a the part
# of the coming x that is known, the Chandrasekhar recursions (Morf, Sidhu and Kailath 1974) are
#
#     v = x - a₀      aᵢ ← aᵢ₊₁ + Kᵢ v / F
#     α = L₀ / F      Kᵢ ← Kᵢ - α Lᵢ₊₁      Lᵢ ← Lᵢ₊₁ - α Kᵢ      F ← F - α L₀
#
# Filtering by A first takes the AR terms out of them: after p steps only q elements are not zero.
# Once L has died out, K and F are constant. All columns share K, L and F, and have their own a.
#
# Uses Series from series.pxi, and polynomials.pxi.

cdef enum:
    BLOCK = 32  # steps between looks at the steady state and the gaps
    RUN = 4096  # the same, once the state is steady
    UNROLL = 8  # no more than MARGIN
    WORK_PER_LOOK = 100_000  # at the interrupt, which reads the clock


cdef struct Filter:
    const Series* series
    Interrupt* interrupt
    double work  # vector operations since the last look at the interrupt
    Order order
    Polynomial ar, ma
    Py_ssize_t n_steps  # to filter: all of the series, or its first part
    int n_columns
    int size  # of K, L and each a, which all end with one more element, a zero
    int active  # elements of K and L that are not zero
    bint steady
    Lanes F
    Lanes* coefs
    Lanes* K
    Lanes* L
    Lanes* states  # n_columns × (size + 1)
    Lanes* errors  # n_columns × BLOCK: x, and then v
    Lanes* weights  # BLOCK: 1 / F, or 0 for a step that does not count
    Lanes* products  # n_columns × n_columns: Σ v v' / F, in the lower triangle
    Lanes* scratch
    Lanes log_variances  # Σ log F
    Py_ssize_t n_counted
    # For gaps:
    Lanes* integrated  # size: -A(B) Δ(B), from B¹
    Lanes* precisions  # most_corrections
    Lanes* corrections  # most_corrections × (size + 1)
    int n_corrections, most_corrections, n_diffuse
    Py_ssize_t n_passed, corrected_until
    vector[Lanes] memory


cdef inline void attach(Filter* f, Interrupt* interrupt) noexcept nogil:
    f.interrupt, f.work = interrupt, 0


cdef inline Lanes* take(Lanes** free, Py_ssize_t count) noexcept nogil:
    free[0] += count
    return free[0] - count


cdef inline bint keep_going(Filter* f, double work) noexcept nogil:
    f.work += work
    if f.work > WORK_PER_LOOK:
        if interrupted(f.interrupt):
            return False
        f.work = 0
    return True


cdef inline Py_ssize_t state_size(const Order* o, Py_ssize_t n_differenced) noexcept nogil:
    return max(o.p + o.P * o.period + n_differenced, o.q + o.Q * o.period, 1)


cdef void set_model(Filter* f, const Series* series, const Order* order) noexcept nogil:
    allocate(f, series, order, not series.gaps.empty(), series.gaps.size())


cdef void allocate(Filter* f, const Series* series, const Order* order, bint in_levels,
                   Py_ssize_t n_gaps) noexcept nogil:
    """A state `in_levels` includes the differences, as it must to pass a gap or to forecast."""
    f.series, f.order, f.n_columns = series, order[0], series.sources.size()
    f.n_steps = series.n_steps
    set_lags(&f.ar, order.p, order.P, order.period)
    set_lags(&f.ma, order.q, order.Q, order.period)
    cdef Py_ssize_t used = series.delta.size() - 1 if in_levels else 0
    cdef Py_ssize_t size = state_size(order, used), width = f.n_columns
    f.size, f.most_corrections = size, min(n_gaps, size + size // 2 + 1)
    cdef Py_ssize_t n_scratch = 5 * size + 2 + width
    f.memory.resize(count_coefs(order) + (5 + width + f.most_corrections) * (size + 1)
                    + (width + 1) * BLOCK + width * width + n_scratch + f.most_corrections)
    cdef Lanes* free = f.memory.data()
    f.coefs = take(&free, count_coefs(order))
    f.ar.terms, f.ma.terms = take(&free, size + 1), take(&free, size + 1)
    f.K, f.L = take(&free, size + 1), take(&free, size + 1)
    f.states, f.products = take(&free, width * (size + 1)), take(&free, width * width)
    f.errors, f.weights = take(&free, width * BLOCK), take(&free, BLOCK)
    f.scratch, f.integrated = take(&free, n_scratch), take(&free, size + 1)
    f.precisions = take(&free, f.most_corrections)
    f.corrections = free


cdef void expand_factors(Filter* f) noexcept nogil:
    cdef const Order* o = &f.order
    cdef Lanes* seasonal = f.coefs + o.p + o.q
    expand(&f.ar, f.coefs, o.p, seasonal, o.P, o.period, -1)
    expand(&f.ma, f.coefs + o.p, o.q, seasonal + o.P, o.Q, o.period, 1)


cdef void start_filter(Filter* f) noexcept nogil:
    """Start from the stationary distribution of the model in `coefs`."""
    cdef Lanes total
    cdef int i, j
    expand_factors(f)
    f.active = max(f.ar.degree, f.ma.degree)
    if not keep_going(f, 3.0 * f.ar.degree * (f.ar.degree + f.order.q)):
        return
    cdef Lanes* gamma = autocovariances(&f.ar, &f.ma, f.active, f.scratch)
    clear(f.K, f.errors - f.K)  # K, L, the states and the products
    for i in range(f.active):
        total = gamma[i + 1]
        for j in range(<int>f.ar.lags.size()):
            if f.ar.lags[j] > i:
                break
            total = fma(f.ar.terms[f.ar.lags[j]], gamma[i + 1 - f.ar.lags[j]], total)
        f.L[i] = total
        f.K[i] = fma(f.ar.terms[i + 1], gamma[0], total) if i < f.ar.degree else total
    f.F, f.log_variances, f.n_counted, f.steady = gamma[0], splat(0), 0, f.active == 0


cdef void apply_ar(Filter* f, Py_ssize_t start, int count) noexcept nogil:
    """x = A(B) w for a block of each column."""
    cdef Lanes[UNROLL] sums
    cdef Lanes term
    cdef const double* w
    cdef const int* lags = f.ar.lags.data()
    cdef int n_lags = f.ar.lags.size(), c, part, t, j, u
    for c in range(f.n_columns):
        for part in range((count + UNROLL - 1) // UNROLL):
            t = part * UNROLL
            w = column(f.series, c) + start + t
            for u in range(UNROLL):
                sums[u] = splat(w[u])
            for j in range(n_lags):
                if lags[j] >= start + t + UNROLL:
                    break
                term = f.ar.terms[lags[j]]
                for u in range(UNROLL):
                    sums[u] = fma(term, splat((w - lags[j])[u]), sums[u])
            for u in range(UNROLL):
                f.errors[c * BLOCK + t + u] = sums[u]
