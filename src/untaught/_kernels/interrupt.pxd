# Ctrl-C and progress inside a kernel that runs for long without returning to Python.
#
# Any thread may ask `interrupted`, as often as every few microseconds. Now and then the thread that
# called the kernel takes the GIL, runs the signal handlers and reports progress. If either raises,
# every thread is told to abandon its work, and `finish` passes the exception on.
from cpython.exc cimport PyErr_CheckSignals
from libcpp.atomic cimport atomic
from openmp cimport omp_get_wtime

cdef extern from "pythread.h" nogil:
    unsigned long this_thread "PyThread_get_thread_ident" ()

cdef enum:
    LOOKS_PER_SECOND = 20  # each may have to wait for the GIL


cdef struct Interrupt:
    void* notes  # a Python list: the progress callback or None, and then what was raised
    unsigned long caller
    double last_look
    atomic[Py_ssize_t] n_done  # items of work, since the last report
    atomic[int] stopped


cdef inline list listen(Interrupt* interrupt, progress):
    """Start. `progress(n_done)` may be None. Keep the result, and give it to `finish`."""
    cdef list notes = [progress]
    interrupt.notes, interrupt.caller = <void*>notes, this_thread()
    interrupt.last_look = omp_get_wtime()
    interrupt.n_done.store(0)
    interrupt.stopped.store(False)
    return notes


cdef inline void count_done(Interrupt* interrupt, Py_ssize_t n_items) noexcept nogil:
    interrupt.n_done.fetch_add(n_items)


cdef inline bint interrupted(Interrupt* interrupt) noexcept nogil:
    if (not interrupt.stopped.load() and this_thread() == interrupt.caller
            and (omp_get_wtime() - interrupt.last_look) * LOOKS_PER_SECOND > 1):
        _look(interrupt)
    return interrupt.stopped.load()


cdef inline int finish(Interrupt* interrupt, list notes) except -1:
    """Raise what stopped the work, or else report its last items."""
    if interrupt.stopped.load():
        raise notes.pop()
    return _report(interrupt, notes[0])


cdef inline int _report(Interrupt* interrupt, progress) except -1:
    if progress is not None and interrupt.n_done.load():
        progress(interrupt.n_done.exchange(0))
    return 0


cdef inline void _look(Interrupt* interrupt) noexcept with gil:
    cdef list notes = <list>interrupt.notes
    try:
        from untaught._kernels.stopping import check_stop
        PyErr_CheckSignals()
        check_stop()
        _report(interrupt, notes[0])
    except BaseException as error:
        notes.append(error)
        interrupt.stopped.store(True)
    interrupt.last_look = omp_get_wtime()
