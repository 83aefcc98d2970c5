# Long work calls back into Python now and then, which shows progress and lets Ctrl-C through.

cdef double WORK_PER_CALL = 3e7  # vector operations, about 20 ms


cdef struct Watch:
    void* call  # a list that holds the callback, and then any exception that it raised
    unsigned long caller
    double work
    Py_ssize_t finished  # items, since the last call
    bint stopped


cdef Watch watch_with(list call):
    return Watch(<void*>call, this_thread(), 0, 0, False)


cdef void call_back(Watch* watch) noexcept with gil:
    cdef list call = <list>watch.call
    cdef Py_ssize_t finished = watch.finished
    add_atomically(&watch.finished, -finished, RELAXED)
    try:
        call[0](finished)
    except BaseException as error:
        call.append(error)
        watch.stopped = True


cdef inline bint keep_going(Watch* watch, double work) noexcept nogil:
    if this_thread() == watch.caller and not watch.stopped:
        watch.work += work
        if watch.work > WORK_PER_CALL:
            watch.work = 0
            call_back(watch)
    return not watch.stopped


cdef inline void count_finished(Watch* watch) noexcept nogil:
    add_atomically(&watch.finished, 1, RELAXED)


cdef finish(Watch* watch):
    """Raise what stopped the work, or report the last items."""
    cdef list call = <list>watch.call
    if watch.stopped:
        raise call.pop()
    if watch.finished:
        call[0](watch.finished)
