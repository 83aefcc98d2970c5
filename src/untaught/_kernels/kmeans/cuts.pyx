"""The best way to cut sorted numbers into clusters, when each cluster costs a penalty.

With running totals W, S and Q of w, w x and w x², the numbers from i up to j have the inertia

    cost(i, j) = Q[j] - Q[i] - (S[j] - S[i])² / (W[j] - W[i]),

and best[j] = penalty + the least, over i < j, of best[i] + cost(i, j). The cost obeys the
quadrangle inequality: once a later start beats an earlier one, it does so for all later ends. So a
queue holds the starts that can still win, each with the end from which it does (Hirschberg and
Larmore 1987). The Q's add up to the same total for every way to cut, and are left out.
"""
from libc.stdint cimport int32_t

import numpy as np


cdef struct Totals:
    const double* weights
    const double* sums
    double* best


cdef inline double value(Totals totals, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef double total = totals.sums[end] - totals.sums[start]
    return totals.best[start] - total * total / (totals.weights[end] - totals.weights[start])


cdef inline bint beats(Totals totals, Py_ssize_t new, Py_ssize_t old,
                       Py_ssize_t end) noexcept nogil:
    return value(totals, new, end) < value(totals, old, end)


cdef inline Py_ssize_t first_win(Totals totals, Py_ssize_t new, Py_ssize_t old, Py_ssize_t lost,
                                 Py_ssize_t last) noexcept nogil:
    """The first end after `lost` at which the new start wins. It does so at `last`."""
    cdef Py_ssize_t step = 1, middle
    while lost + step < last and not beats(totals, new, old, lost + step):
        lost, step = lost + step, 2 * step
    last = min(lost + step, last)
    while last - lost > 1:
        middle = (lost + last) // 2
        if beats(totals, new, old, middle):
            last = middle
        else:
            lost = middle
    return last


def best_edges(const double[::1] weights, const double[::1] sums, double penalty):
    """The edges of the best clusters, from 0 to n, given W and S at those n + 1 places."""
    cdef Py_ssize_t n = weights.shape[0] - 1, head = 0, tail = 0, end, since
    cdef double[::1] best = np.zeros(n + 1)
    cdef int32_t[::1] previous = np.zeros(n + 1, np.int32)
    cdef int32_t[:, ::1] queue = np.zeros((n + 1, 2), np.int32)  # a start, and when it wins
    cdef Totals totals = Totals(&weights[0], &sums[0], &best[0])
    with nogil:
        for end in range(1, n + 1):
            while head < tail and queue[head + 1, 1] <= end:
                head += 1
            previous[end] = queue[head, 0]
            best[end] = value(totals, previous[end], end) + penalty
            if end == n or not beats(totals, end, queue[tail, 0], n):
                continue
            while True:
                since = max(queue[tail, 1], end + 1)
                if not beats(totals, end, queue[tail, 0], since):
                    since = first_win(totals, end, queue[tail, 0], since, n)
                    tail += 1
                    break
                if tail == head:
                    break
                tail -= 1
            queue[tail, 0], queue[tail, 1] = end, since
    edges = [n]
    while n:
        n = previous[n]
        edges.append(n)
    return np.array(edges[::-1])
