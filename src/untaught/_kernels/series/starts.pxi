# The best of the optima that several starts lead to.
#
# The start from zero goes first, and the others, which are independent, stop if they come to its
# optimum. On a long series those that meet on its first part are followed only once.
#
# Uses Fit from estimate.pxi, and minimise from optimiser.pxi.

cdef Effort ROUGH = Effort(False, 2e-3, 60)  # enough to rank models and starts
cdef Effort CAREFUL = Effort(True, 1e-4, 150)  # the same, near unit roots
cdef Py_ssize_t PILOT = 2048  # steps at least, and a sixteenth of the series
cdef double CLEARLY_BETTER = 1e-3  # log-likelihood, for a later start to replace an earlier one
cdef double NEAR_FOLD = 0.999, INSIDE_FOLD = 1.3  # a sine, and an angle

# The likelihood has local optima where MA roots lie near the unit circle, or nearly cancel AR
# roots. These are the first two AR and the first two MA angles of starts that lead to the usual
# ones. A model takes a start if it has all the terms that the start sets.
cdef enum:
    N_STARTS = 8
cdef double[N_STARTS][4] STARTS = [
    [0, 0, 0, 0],
    [1.2, 0, 1.0, 0], [-1.2, 0, -1.0, 0],  # a real root
    [0.8, -1.1, 0.8, -1.0], [-0.6, -1.1, -0.6, -1.0], [1.4, -1.2, 1.4, -1.1],  # a cycle
    [1.4, -1.2, 1.2, 0], [0, 0, 1.3, -1.1],  # a slow cycle, and too many differences
]


cdef void list_starts(const Order* o, vector[Descent]* starts) noexcept nogil:
    cdef const double* start
    cdef Descent descent
    cdef int i
    descent.angles.resize(count_coefs(o))
    for i in range(N_STARTS):
        start = STARTS[i]
        if o.p >= (start[0] != 0) + (start[1] != 0) and o.q >= (start[2] != 0) + (start[3] != 0):
            copy_numbers(descent.angles.data(), start, min(o.p, 2))
            copy_numbers(descent.angles.data() + o.p, start + 2, min(o.q, 2))
            starts.push_back(descent)


cdef void minimise_alone(const Filter* like, Descent* descent, Effort effort,
                         const Descent* known) noexcept nogil:
    cdef Filter f
    set_model(&f, like.series, &like.order)
    attach(&f, like.interrupt)
    f.n_steps = like.n_steps
    minimise(&f, descent, effort, known)


cdef void minimise_all(Filter* f, vector[Descent]* starts, Effort effort,
                       int n_threads) noexcept nogil:
    cdef Descent* first = starts.data()
    cdef Py_ssize_t n = starts.size(), i
    minimise(f, first, effort, NULL)
    if n_threads == 1 or n <= 2:
        for i in range(1, n):
            minimise(f, first + i, effort, first)
    else:
        for i in prange(1, n, schedule="dynamic", num_threads=n_threads):
            minimise_alone(f, first + i, effort, first)


cdef void thin_starts(Filter* f, vector[Descent]* starts, Effort effort,
                      int n_threads) noexcept nogil:
    """Keep one start for each optimum of the first part of the series."""
    cdef vector[Descent] pilots = starts[0]
    cdef size_t n_kept = 0, i, j
    f.n_steps = max(PILOT, f.n_steps // 16)
    minimise_all(f, &pilots, effort, n_threads)
    f.n_steps = f.series.n_steps
    for i in range(pilots.size()):
        for j in range(i if isfinite(pilots[i].loss) else 0):
            if are_close(pilots[i].angles.data(), &pilots[j]):
                break
        else:
            starts[0][n_kept] = starts[0][i]
            n_kept += 1
    starts.resize(n_kept)


cdef void keep_better(const Filter* f, Fit* fit, const Descent* descent) noexcept nogil:
    fit.n_iter += descent.n_iter
    if descent.loss < fit.optimum.loss - CLEARLY_BETTER / f.series.n_observed:
        fit.optimum = descent[0]


cdef void try_start(Filter* f, Fit* fit, Descent* descent, Effort effort) noexcept nogil:
    descent.inverse.clear()
    minimise(f, descent, effort, &fit.optimum if isfinite(fit.optimum.loss) else NULL)
    keep_better(f, fit, descent)


cdef void explore(Filter* f, Fit* fit, Effort effort, int n_threads) noexcept nogil:
    """Set the fit's optimum to the best of the rough ones."""
    cdef const Order* o = &f.order
    cdef int k = count_coefs(o), seasonal = o.p + o.q, j
    cdef vector[Descent] starts
    cdef Descent descent = fit.optimum
    fit.optimum.loss = INFINITY
    if effort.central:  # a second attempt must beat the first
        try_start(f, fit, &descent, effort)
    list_starts(o, &starts)
    if starts.size() > 1 and f.n_steps > 4 * PILOT:
        thin_starts(f, &starts, effort, n_threads)
    minimise_all(f, &starts, effort, n_threads)
    for j in range(<int>starts.size()):
        keep_better(f, fit, &starts[j])
    if o.P and o.Q:
        descent = fit.optimum
        for j in range(seasonal, k):
            descent.angles[j] = 0
        descent.angles[seasonal], descent.angles[seasonal + o.P] = STARTS[1][0], STARTS[1][2]
        try_start(f, fit, &descent, effort)
    # At a fold of the sine the gradient vanishes, whether or not the point is an optimum.
    for j in range(k):
        if fabs(scalar_sin(fit.optimum.angles[j])) > NEAR_FOLD:
            descent = fit.optimum
            descent.angles[j] = copysign(INSIDE_FOLD, scalar_sin(descent.angles[j]))
            try_start(f, fit, &descent, effort)
