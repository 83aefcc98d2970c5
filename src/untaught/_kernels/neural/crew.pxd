# Threads that have no pack of their own help with the large products of one that has.
#
# A job of n packs becomes n × size tasks, which must be started in order. The first n lead a crew
# each, and the others are its seats 1 to size - 1. The leader offers each seat the same columns of
# every product, so that their weights stay in that core's cache, and does any share itself that
# nobody has taken. No bit of the result depends on who does which.
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from untaught._kernels.neural.alarm cimport Alarm, has_rung, wait_a_little
from untaught._kernels.simd cimport round_up

cdef enum:
    MOST_SEATS = 8
    SHARED_WORK = 1 << 18  # multiply-adds: a smaller product is over before a helper could start

cdef enum:
    IDLE, OFFERED, TAKEN, DISMISSED

# `product` of dense.pxd, compiled once by the kernel rather than at each of its uses.
ctypedef void (*Product)(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth, const void* a, Py_ssize_t a_row,
    Py_ssize_t a_step, const void* b, Py_ssize_t b_row, const void* start, Py_ssize_t start_row,
    void* out, Py_ssize_t out_row,
) noexcept nogil


cdef struct Order:  # a product, and its arguments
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


cdef struct Seat:
    char gap[124]  # keeps it off the cache lines of the others
    atomic[int] state


cdef struct Crew:
    Order order
    Py_ssize_t size
    Seat seats[MOST_SEATS]


cdef extern from * nogil:
    """
    static thread_local void* own_crew = nullptr;
    """
    void* own_crew  # that this thread leads


cdef inline Crew* new_crews(vector[char]& memory, Py_ssize_t n, Py_ssize_t size) except? NULL:
    """NULL if each pack's thread works alone."""
    memory.resize(n * sizeof(Crew) if size > 1 else 0)
    for i in range(n if size > 1 else 0):
        (<Crew*>memory.data())[i].size = size
    return <Crew*>memory.data() if size > 1 else NULL


cdef inline bint leads(
    Crew* crews, Py_ssize_t number, Py_ssize_t seat, Alarm* alarm,
) noexcept nogil:
    """Start a task. A leader goes on to its pack, and then calls `dismiss`; a helper helps."""
    global own_crew
    if seat:
        help_until_dismissed(crews + number, seat, alarm)
    elif crews:
        own_crew = crews + number
    return seat == 0


cdef inline void dismiss() noexcept nogil:
    global own_crew
    cdef Crew* crew = <Crew*>own_crew
    cdef Py_ssize_t seat
    for seat in range(1, crew.size if crew else 0):
        crew.seats[seat].state.store(DISMISSED)
    own_crew = NULL


cdef inline void help_until_dismissed(Crew* crew, Py_ssize_t seat, Alarm* alarm) noexcept nogil:
    cdef int spins = 0, state = IDLE
    while state != DISMISSED:
        if state == OFFERED and do_if_offered(crew, seat):
            spins = 0
        if (wait_a_little(&spins) or state == OFFERED) and alarm:
            has_rung(alarm)  # this may be the one thread that can see Ctrl-C
        state = crew.seats[seat].state.load()
    crew.seats[seat].state.store(IDLE)


cdef inline bint is_shared(Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth) noexcept nogil:
    """Reading the weights takes as long as multiplying four rows by them."""
    return max(n_rows, 4) * width * depth >= SHARED_WORK and own_crew != NULL


cdef inline void share_out(Order order) noexcept nogil:
    global own_crew
    cdef Crew* crew = <Crew*>own_crew
    cdef Py_ssize_t seat
    cdef int spins = 0
    crew.order, own_crew = order, NULL
    for seat in range(1, crew.size):
        crew.seats[seat].state.store(OFFERED)
    do_share(crew, 0)
    for seat in range(1, crew.size):
        while crew.seats[seat].state.load() != IDLE and not do_if_offered(crew, seat):
            wait_a_little(&spins)
    own_crew = crew


cdef inline bint do_if_offered(Crew* crew, Py_ssize_t seat) noexcept nogil:
    cdef int state = crew.seats[seat].state.load()
    if state != OFFERED or not crew.seats[seat].state.compare_exchange_strong(state, TAKEN):
        return False
    do_share(crew, seat)
    crew.seats[seat].state.store(IDLE)
    return True


cdef inline void do_share(const Crew* crew, Py_ssize_t seat) noexcept nogil:
    cdef const Order* order = &crew.order
    cdef Py_ssize_t share = round_up((order.width + crew.size - 1) // crew.size, 32)
    cdef Py_ssize_t width = min(share, order.width - seat * share)
    cdef Py_ssize_t left = seat * share * order.item_size
    if width > 0:
        order.multiply(order.n_rows, width, order.depth, order.a, order.a_row, order.a_step,
                       order.b + left, order.b_row, order.start + left if order.start else NULL,
                       order.start_row, order.out + left, order.out_row)
