# Ctrl-C inside a kernel whose smallest piece of work, one batch or one sequence, may take long.
#
# The calling thread runs Python's signal handlers now and then. If one raises, every thread
# abandons its work, and the kernel passes the exception on with `raise_if_rung`.
from libcpp.atomic cimport atomic
from openmp cimport omp_get_thread_num, omp_get_wtime

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals" ()  # leaves an exception pending

cdef extern from "<thread>" nogil:
    void yield_core "std::this_thread::yield" ()

cdef enum:
    SPINS = 20000  # some 10 µs of looking for work, before the core is offered to others
    LOOKS_PER_SECOND = 10  # each may have to wait for the GIL


cdef struct Alarm:
    double last_look
    atomic[int] rung


cdef inline void set_alarm(Alarm* alarm) noexcept nogil:
    alarm.last_look = omp_get_wtime()
    alarm.rung.store(False)


cdef inline bint has_rung(Alarm* alarm) noexcept nogil:
    if alarm.rung.load():
        return True
    if omp_get_thread_num() == 0 and (omp_get_wtime() - alarm.last_look) * LOOKS_PER_SECOND > 1:
        with gil:
            alarm.rung.store(run_signal_handlers() != 0)
        alarm.last_look = omp_get_wtime()
    return alarm.rung.load()


cdef inline int raise_if_rung(Alarm* alarm) except -1:
    return -1 if alarm.rung.load() else 0


cdef inline bint wait_a_little(int* spins) noexcept nogil:
    """Count a fruitless look for work. Returns whether the wait has become a long one."""
    if spins[0] < SPINS:
        spins[0] += 1
        return False
    yield_core()
    return True
