# Threads that have no pack of their own help with the large products of one that has.
#
# A call on n packs becomes n × size tasks, which must be started in order. The first n lead a team
# each, and the others are its workers 1 to size - 1. The leader offers each worker the same columns
# of every product, so that their weights stay in that core's cache, and does any share itself that
# nobody has taken. No bit of the result depends on who does which.
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from untaught._kernels.interrupt cimport Interrupt, interrupted
from untaught._kernels.simd cimport round_up

cdef extern from "<thread>" nogil:
    void yield_core "std::this_thread::yield" ()

cdef enum:
    SPINS = 20000  # some 10 µs of looking for work, before the core is offered to others
    MOST_WORKERS = 8
    SHARED_WORK = 1 << 18  # multiply-adds: a smaller product is over before a helper could start

cdef enum:
    IDLE, OFFERED, TAKEN, DISMISSED

# `product` of dense.pxd, compiled once by the kernel rather than at each of its uses.
ctypedef void (*Product)(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth, const void* a, Py_ssize_t a_row,
    Py_ssize_t a_step, const void* b, Py_ssize_t b_row, const void* start, Py_ssize_t start_row,
    void* out, Py_ssize_t out_row,
) noexcept nogil


cdef struct Job:  # a product, and its arguments
    Product multiply
    Py_ssize_t item_size, n_rows, width, depth
    const void* a
    Py_ssize_t a_row, a_step
    const char* b
    Py_ssize_t b_row
    const char* start
    Py_ssize_t start_row
    char* out
    Py_ssize_t out_row


cdef struct Worker:
    char gap[124]  # keeps it off the cache lines of the others
    atomic[int] state


cdef struct Team:
    Job job
    Py_ssize_t size
    Worker workers[MOST_WORKERS]


cdef extern from * nogil:
    """
    static thread_local void* own_team = nullptr;
    """
    void* own_team  # that this thread leads


cdef inline bint wait_a_little(int* spins) noexcept nogil:
    """Count a fruitless look for work. Returns whether the wait has become a long one."""
    if spins[0] < SPINS:
        spins[0] += 1
        return False
    yield_core()
    return True


cdef inline Team* new_teams(vector[char]& memory, Py_ssize_t n, Py_ssize_t size) except? NULL:
    """NULL if each pack's thread works alone."""
    memory.resize(n * sizeof(Team) if size > 1 else 0)
    for i in range(n if size > 1 else 0):
        (<Team*>memory.data())[i].size = size
    return <Team*>memory.data() if size > 1 else NULL


cdef inline bint leads(
    Team* teams, Py_ssize_t number, Py_ssize_t worker, Interrupt* interrupt,
) noexcept nogil:
    """Start a task. A leader goes on to its pack, and then calls `dismiss`; a helper helps."""
    global own_team
    if worker:
        help_until_dismissed(teams + number, worker, interrupt)
    elif teams:
        own_team = teams + number
    return worker == 0


cdef inline void dismiss() noexcept nogil:
    global own_team
    cdef Team* team = <Team*>own_team
    cdef Py_ssize_t worker
    for worker in range(1, team.size if team else 0):
        team.workers[worker].state.store(DISMISSED)
    own_team = NULL


cdef inline void help_until_dismissed(
    Team* team, Py_ssize_t worker, Interrupt* interrupt,
) noexcept nogil:
    cdef int spins = 0, state = IDLE
    while state != DISMISSED:
        if state == OFFERED and do_if_offered(team, worker):
            spins = 0
        if (wait_a_little(&spins) or state == OFFERED) and interrupt:
            interrupted(interrupt)  # this may be the one thread that can see Ctrl-C
        state = team.workers[worker].state.load()
    team.workers[worker].state.store(IDLE)


cdef inline bint is_shared(Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth) noexcept nogil:
    """Reading the weights takes as long as multiplying four rows by them."""
    return max(n_rows, 4) * width * depth >= SHARED_WORK and own_team != NULL


cdef inline void share_out(Job job) noexcept nogil:
    global own_team
    cdef Team* team = <Team*>own_team
    cdef Py_ssize_t worker
    cdef int spins = 0
    team.job, own_team = job, NULL
    for worker in range(1, team.size):
        team.workers[worker].state.store(OFFERED)
    do_share(team, 0)
    for worker in range(1, team.size):
        while team.workers[worker].state.load() != IDLE and not do_if_offered(team, worker):
            wait_a_little(&spins)
    own_team = team


cdef inline bint do_if_offered(Team* team, Py_ssize_t worker) noexcept nogil:
    cdef int state = team.workers[worker].state.load()
    if state != OFFERED or not team.workers[worker].state.compare_exchange_strong(state, TAKEN):
        return False
    do_share(team, worker)
    team.workers[worker].state.store(IDLE)
    return True


cdef inline void do_share(const Team* team, Py_ssize_t worker) noexcept nogil:
    cdef const Job* job = &team.job
    cdef Py_ssize_t share = round_up((job.width + team.size - 1) // team.size, 32)
    cdef Py_ssize_t width = min(share, job.width - worker * share)
    cdef Py_ssize_t left = worker * share * job.item_size
    if width > 0:
        job.multiply(job.n_rows, width, job.depth, job.a, job.a_row, job.a_step,
                     job.b + left, job.b_row, job.start + left if job.start else NULL,
                     job.start_row, job.out + left, job.out_row)
