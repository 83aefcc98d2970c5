# The filter's steps through complete data: while the gains change, and once they are steady.
#
# Uses Filter and apply_ar from filter.pxi, and observe from gaps.pxi.

cdef enum:
    SMALL = 5  # terms that stay in registers

cdef double SETTLED = 1e-14  # Σ L² / F², which bounds the next change in K / F


cdef void advance_gains(Filter* f) noexcept nogil:
    """One step of K, L and F alone."""
    cdef Lanes* K = f.K
    cdef Lanes* L = f.L
    cdef Lanes alpha = L[0] / f.F, gain
    cdef int i
    f.F = fnma(alpha, L[0], f.F)
    for i in range(f.active):
        gain = K[i]
        K[i], L[i] = fnma(alpha, L[i + 1], gain), fnma(alpha, gain, L[i + 1])
    if f.active > f.ma.degree:
        f.active -= 1
        K[f.active] = L[f.active] = splat(0)


cdef struct Pair:  # of steps
    Lanes alpha[2]
    Lanes weight[2]


cdef inline void step_twice(Lanes* K, Lanes* L, int active, const Pair* pair, Lanes* states,
                            Py_ssize_t stride, Lanes* errors, int n_columns,
                            bint move_gains) noexcept nogil:
    """Two steps of one or two columns in one sweep, since stores are what limits the speed."""
    cdef Lanes[2] first, second
    cdef Lanes gain = fnma(pair.alpha[0], L[1], K[0]), old, change
    cdef Lanes* a
    cdef int i, c
    for c in range(n_columns):
        a = states + c * stride
        errors[c * BLOCK] = errors[c * BLOCK] - a[0]
        first[c] = errors[c * BLOCK] * pair.weight[0]
        errors[c * BLOCK + 1] = errors[c * BLOCK + 1] - fma(K[0], first[c], a[1])
        second[c] = errors[c * BLOCK + 1] * pair.weight[1]
    for i in range(active - 1):  # `gain` is Kᵢ and `change` is Lᵢ₊₁, after the first step
        old = K[i + 1]
        for c in range(n_columns):
            a = states + c * stride
            a[i] = fma(gain, second[c], fma(old, first[c], a[i + 2]))
        if move_gains:
            change = fnma(pair.alpha[0], old, L[i + 2])
            K[i], L[i] = fnma(pair.alpha[1], change, gain), fnma(pair.alpha[1], gain, change)
        gain = fnma(pair.alpha[0], L[i + 2], old)
    for c in range(n_columns):
        states[c * stride + active - 1] = gain * second[c]
    if move_gains:
        K[active - 1], L[active - 1] = gain, -pair.alpha[1] * gain


cdef inline void run_changing(Filter* f, int n_pairs, int n_columns) noexcept nogil:
    """A block of the full recursions. The last two columns share the sweep over K and L."""
    cdef Lanes* K = f.K
    cdef Lanes* L = f.L
    cdef Lanes* errors = f.errors
    cdef Lanes* states = f.states
    cdef Py_ssize_t stride = f.size + 1
    cdef int active = f.active, q = f.ma.degree, n_alone = max(n_columns - 2, 0), t, j, c
    cdef Lanes F = f.F, lead
    cdef Pair pair
    for t in range(0, 2 * n_pairs, 2):
        for j in range(2):
            lead = fnma(pair.alpha[0], K[0], L[1]) if j else L[0]
            pair.weight[j] = f.weights[t + j] = splat(1) / F
            pair.alpha[j] = lead * pair.weight[j]
            F = fnma(lead * lead, pair.weight[j], F)
        for c in range(n_alone):
            step_twice(K, L, max(active, 1), &pair, states + c * stride, stride,
                       errors + c * BLOCK + t, 1, False)
        step_twice(K, L, max(active, 1), &pair, states + n_alone * stride, stride,
                   errors + n_alone * BLOCK + t, min(n_columns, 2), True)
        for j in range(min(active - q, 2)):
            active -= 1
            K[active] = L[active] = splat(0)
            for c in range(n_columns):
                states[c * stride + active] = splat(0)
    f.F, f.active = F, active


cdef inline void sum_in_registers(Filter* f, Py_ssize_t start, Py_ssize_t count, int n_columns,
                                  int size) noexcept nogil:
    """Steady steps and their products, for up to two columns and `size` AR and MA terms."""
    cdef Lanes[2][SMALL + 1] a
    cdef Lanes[SMALL] gains, ar
    cdef Lanes[2] v
    cdef Lanes[3] sums
    cdef Lanes weight = splat(1) / f.F, x
    cdef const double* w
    cdef Py_ssize_t t
    cdef int c, i
    sums[0] = sums[1] = sums[2] = v[0] = v[1] = splat(0)
    for i in range(size):
        gains[i] = f.K[i] * weight if i < f.active else splat(0)
        ar[i] = f.ar.terms[i + 1] if i < f.ar.degree else splat(0)
        for c in range(n_columns):
            a[c][i] = f.states[c * (f.size + 1) + i] if i < f.active else splat(0)
    for t in range(start, start + count):  # `a` lags one v behind, so v waits for one product only
        for c in range(n_columns):
            w = column(f.series, c) + t
            x = splat(w[0])
            for i in range(size):
                x = fma(ar[i], splat(w[-1 - i]), x)
            x = fnma(gains[0], v[c], x - a[c][0])
            for i in range(size - 1):
                a[c][i] = fma(gains[i + 1], v[c], a[c][i + 1])
            a[c][size - 1], v[c] = splat(0), x
            sums[2 * c] = fma(x, x, sums[2 * c])
        if n_columns == 2:
            sums[1] = fma(v[0], v[1], sums[1])
    for i in range(size):
        for c in range(n_columns if i < f.active else 0):
            f.states[c * (f.size + 1) + i] = fma(gains[i], v[c], a[c][i])
    for i in range(2 * n_columns - 1):
        f.products[i + (i > 0)] = fma(sums[i], weight, f.products[i + (i > 0)])


cdef inline bint fits_registers(const Filter* f) noexcept nogil:
    return f.n_columns <= 2 and max(f.ar.degree, f.active) <= SMALL


cdef void sum_steady(Filter* f, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    if max(f.ar.degree, f.active) <= 2:
        if f.n_columns == 1:
            sum_in_registers(f, start, count, 1, 2)
        else:
            sum_in_registers(f, start, count, 2, 2)
    elif f.n_columns == 1:
        sum_in_registers(f, start, count, 1, SMALL)
    else:
        sum_in_registers(f, start, count, 2, SMALL)


cdef inline void steady_in_registers(Filter* f, Lanes* state, Lanes* errors,
                                     int count) noexcept nogil:
    cdef Lanes[SMALL + 1] a, gains
    cdef int t, i
    for i in range(SMALL + 1):
        a[i] = state[i] if i < f.active else splat(0)
        gains[i] = f.scratch[i] if i < f.active else splat(0)
    for t in range(count):
        errors[t] = errors[t] - a[0]
        shift_and_add(a, gains, errors[t], SMALL)
    for i in range(SMALL):
        if i < f.active:
            state[i] = a[i]


cdef void run_steady(Filter* f, int count) noexcept nogil:
    """A block with constant gains."""
    cdef Lanes weight = splat(1) / f.F
    cdef Lanes* state
    cdef Lanes* errors
    cdef int q = f.active, t, c
    for t in range(q):
        f.scratch[t] = f.K[t] * weight
    for t in range(count):
        f.weights[t] = weight
    for c in range(f.n_columns if q else 0):
        state, errors = f.states + c * (f.size + 1), f.errors + c * BLOCK
        if q <= SMALL:
            steady_in_registers(f, state, errors, count)
        else:
            for t in range(count):
                errors[t] = errors[t] - state[0]
                shift_and_add(state, f.scratch, errors[t], q)


cdef void run_complete(Filter* f, Py_ssize_t start, int count) noexcept nogil:
    """A block that no gap affects."""
    apply_ar(f, start, count)
    if f.steady:
        run_steady(f, count)
        return
    if f.n_columns == 1:
        run_changing(f, count // 2, 1)
    elif f.n_columns == 2:
        run_changing(f, count // 2, 2)
    else:
        run_changing(f, count // 2, f.n_columns)
    if count % 2:  # the series' last step, by the general route
        observe(f, count - 1)
        advance_gains(f)


cdef inline Lanes sum_of_squares(const Lanes* values, int count) noexcept nogil:
    cdef Lanes total = splat(0)
    cdef int i
    for i in range(count):
        total = fma(values[i], values[i], total)
    return total


cdef bint has_settled(const Filter* f) noexcept nogil:
    return (f.active == f.ma.degree
            and not any_lane(sum_of_squares(f.L, f.active) > splat(SETTLED) * f.F * f.F))
