"""The M step of mini-batch k-means.

A group of rows is a weight, a mean and an inertia about that mean, and cluster c of k keeps its
rows in two groups, its parts c and k + c. Merging two groups adds

    w_a w_b / (w_a + w_b) |mean_a - mean_b|²

to their inertia. When a third group joins a cluster, the cheapest pair of the three is merged.
"""
cimport cython
from libc.math cimport sqrt as root
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from untaught._kernels.simd cimport DOUBLE_LANES, batch, fma, load, load_first, reduce_add

import numpy as np


cdef struct Group:
    double* weight
    double* mean
    double* inertia


cdef inline double sum_of(const double* values, Py_ssize_t size) noexcept nogil:
    cdef batch[double] total = batch[double](0)
    cdef Py_ssize_t j = 0
    while j + DOUBLE_LANES <= size:
        total = total + load(values + j)
        j += DOUBLE_LANES
    return reduce_add(total + load_first(values + j, size - j))


cdef inline double squared_gap(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    """Without b, the squared length of a."""
    cdef batch[double] total = batch[double](0), gap
    cdef Py_ssize_t j = 0
    while j + DOUBLE_LANES <= size:
        gap = load(a + j) - load(b + j) if b else load(a + j)
        total = fma(gap, gap, total)
        j += DOUBLE_LANES
    gap = load_first(a + j, size - j)
    if b:
        gap = gap - load_first(b + j, size - j)
    return reduce_add(fma(gap, gap, total))


cdef inline void add_gaps(double weight, const double* a, const double* b, Py_ssize_t size,
                          double* columns) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        columns[j] += weight * (a[j] - b[j]) * (a[j] - b[j])


cdef inline double merging_cost(Group a, Group b, Py_ssize_t size) noexcept nogil:
    if a.weight[0] == 0 or b.weight[0] == 0:
        return 0
    return a.weight[0] * share_of(b, a) * squared_gap(a.mean, b.mean, size)


cdef inline double share_of(Group a, Group other) noexcept nogil:
    return a.weight[0] / (a.weight[0] + other.weight[0])


cdef inline void pool_means(Group a, Group b, Py_ssize_t size, double* out) noexcept nogil:
    """It starts from the heavier mean, so that rounding follows the lighter's small step."""
    if a.weight[0] < b.weight[0]:
        a, b = b, a
    cdef double share = share_of(b, a)
    cdef Py_ssize_t j
    for j in range(size):
        out[j] = a.mean[j] + share * (b.mean[j] - a.mean[j])


@cython.final
cdef class Parts:
    """The two parts of each cluster, in arrays that it changes in place."""
    cdef double[::1] weights, inertias, columns
    cdef double[:, ::1] means
    cdef Py_ssize_t n_clusters, size

    def __init__(self, weights, means, inertias, column_inertias):
        self.weights, self.means = weights, means
        self.inertias, self.columns = inertias, column_inertias
        self.n_clusters, self.size = self.means.shape[0] // 2, self.means.shape[1]

    cdef inline Group part(self, Py_ssize_t index) noexcept nogil:
        return Group(&self.weights[index], &self.means[index, 0], &self.inertias[index])

    cdef void merge(self, Group into, Group more, double cost) noexcept nogil:
        if more.weight[0] > 0:
            add_gaps(into.weight[0] * share_of(more, into), into.mean, more.mean, self.size,
                     &self.columns[0])
            pool_means(into, more, self.size, into.mean)
            into.weight[0] += more.weight[0]
            into.inertia[0] += more.inertia[0] + cost

    cdef void add(self, Py_ssize_t c, Group new) noexcept nogil:
        cdef Group first = self.part(c), second = self.part(self.n_clusters + c)
        cdef double both = merging_cost(first, second, self.size)
        cdef double to_first = merging_cost(first, new, self.size)
        cdef double to_second = merging_cost(second, new, self.size)
        if to_first < min(both, to_second):
            self.merge(first, new, to_first)
        elif to_second < both:
            self.merge(second, new, to_second)
        else:
            self.merge(first, second, both)
            second.weight[0], second.inertia[0] = new.weight[0], new.inertia[0]
            memcpy(second.mean, new.mean, 8 * self.size)

    def add_groups(self, const int32_t[::1] labels, const double[::1] weights,
                   const double[:, ::1] means, const double[::1] inertias):
        """Add groups whose inertia the columns already count."""
        cdef Py_ssize_t i
        for i in range(labels.shape[0]):
            if weights[i] > 0:
                self.add(labels[i], Group(<double*>&weights[i], <double*>&means[i, 0],
                                          <double*>&inertias[i]))

    cdef double add_rows(self, Py_ssize_t c, const double* center, double unit, double weight,
                         double* offsets, double* squares) noexcept nogil:
        """Add rows by their sums about a centre, which it overwrites. Returns their inertia."""
        if weight == 0:
            return 0
        cdef double* columns = &self.columns[0]
        cdef double about_center = sum_of(squares, self.size) * unit * unit, inertia, step, square
        cdef Py_ssize_t j
        for j in range(self.size):
            step = offsets[j] / weight
            square = squares[j] - offsets[j] * step
            squares[j] = (square if square > 0 else 0) * unit * unit
            columns[j] += squares[j]
            offsets[j] = center[j] + step * unit
        inertia = sum_of(squares, self.size)
        self.add(c, Group(&weight, offsets, &inertia))
        return about_center

    def add_sums(self, const double[:, ::1] centers, const double[:] weights, double[:, :] offsets,
                 double[:, :] squares, double scale):
        """`add_rows` for every cluster. Each row of the sums is contiguous."""
        cdef double inertia = 0
        cdef Py_ssize_t c
        for c in range(self.n_clusters):
            inertia += self.add_rows(c, &centers[c, 0], 1 / scale, weights[c], &offsets[c, 0],
                                     &squares[c, 0])
        return inertia

    def find_centers(self, const double[:, ::1] old, bint spherical, bint rounds):
        """A centre stays at its old place if it has no rows, or if their directions cancel.

        Returns the clusters' weights, their centres, the inertia about those by cluster and by
        column, and the cost of merging each cluster's parts.
        """
        cdef Py_ssize_t k = self.n_clusters, size = self.size, half, c, j
        cdef double[::1] weights = np.empty(k), inertias = np.zeros(k), gaps = np.empty(k)
        cdef double[::1] columns = np.array(self.columns)
        cdef double[:, ::1] centers = np.empty((k, size))
        cdef double* center
        cdef double length
        cdef Group part, first, second
        for c in range(k):
            first, second, center = self.part(c), self.part(k + c), &centers[c, 0]
            length = 0
            weights[c] = first.weight[0] + second.weight[0]
            if weights[c] > 0:
                pool_means(first, second, size, center)
                length = root(squared_gap(center, NULL, size)) if spherical else 1
            if length == 0:
                memcpy(center, &old[c, 0], 8 * size)
            elif spherical:
                for j in range(size):
                    center[j] /= length
            if rounds:
                for j in range(size):
                    center[j] = <float>center[j]
            gaps[c] = merging_cost(first, second, size)
            for half in range(2):
                part = second if half else first
                if part.weight[0] > 0:
                    add_gaps(part.weight[0], part.mean, center, size, &columns[0])
                    inertias[c] += part.weight[0] * squared_gap(part.mean, center, size)
                    inertias[c] += part.inertia[0]
        return weights.base, centers.base, inertias.base, columns.base, gaps.base
