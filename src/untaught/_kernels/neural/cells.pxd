# The gate arithmetic, which is all that the cells differ in. With p = W_ih x + b_ih and
# q = W_hh h + b_hh cut into gates, and σ the logistic function:
#
#     Elman   h' = tanh(p + q)
#     GRU     r, z = σ(p + q)     n = tanh(p_n + r q_n)     h' = n + z (h - n)
#     LSTM    i, f, o = σ(p + q)  g = tanh(p_g + q_g)       c' = f c + i g     h' = o tanh c'
#
# Each function does one vector of units of one sequence; a gate's neighbour is `apart` further on.
# Going forwards, `gates` holds p and is overwritten by what the way back needs. Going backwards,
# `deltas` gets the gradients of p and q. These are equal except in the GRU's n, so its rows are
# laid out (n, r, z, q_n): p is the first three, and q the last three.
from cython cimport floating

from untaught._kernels.neural.activations cimport logistic_of, logistic_slope, tanh_of, tanh_slope
from untaught._kernels.simd cimport batch, fma, fnma, load


cdef enum Cell:
    ELMAN, GRU, LSTM


cdef inline void elman_forward(const floating* p, const floating* q, floating* h) noexcept nogil:
    tanh_of(load(p) + load(q), p).store(h)


cdef inline void elman_backward(
    const floating* h, batch[floating] dh, floating* deltas,
) noexcept nogil:
    (dh * tanh_slope(load(h), h)).store(deltas)


cdef inline void gru_open(floating* gates, const floating* q, Py_ssize_t apart) noexcept nogil:
    logistic_of(load(gates + apart) + load(q), q).store(gates + apart)
    logistic_of(load(gates + 2 * apart) + load(q + apart), q).store(gates + 2 * apart)
    load(q + 2 * apart).store(gates + 3 * apart)


cdef inline void gru_forward(
    floating* gates, Py_ssize_t apart, const floating* h_before, floating* h,
) noexcept nogil:
    cdef batch[floating] n = fma(load(gates + apart), load(gates + 3 * apart), load(gates))
    n = tanh_of(n, h)
    n.store(gates)
    fma(load(gates + 2 * apart), load(h_before) - n, n).store(h)


cdef inline void gru_backward(
    const floating* gates, Py_ssize_t apart, const floating* h_before, batch[floating] dh,
    floating* deltas, floating* dh_before,
) noexcept nogil:
    """`dh_before` gets the share that does not pass through W_hh."""
    cdef batch[floating] n = load(gates), r = load(gates + apart), z = load(gates + 2 * apart)
    cdef batch[floating] dn = fnma(dh, z, dh) * tanh_slope(n, gates)
    dn.store(deltas)
    (dn * load(gates + 3 * apart) * logistic_slope(r, gates)).store(deltas + apart)
    (dh * (load(h_before) - n) * logistic_slope(z, gates)).store(deltas + 2 * apart)
    (dn * r).store(deltas + 3 * apart)
    (dh * z).store(dh_before)


cdef inline void lstm_open(floating* gates, const floating* q, Py_ssize_t apart) noexcept nogil:
    logistic_of(load(gates) + load(q), q).store(gates)
    logistic_of(load(gates + apart) + load(q + apart), q).store(gates + apart)
    tanh_of(load(gates + 2 * apart) + load(q + 2 * apart), q).store(gates + 2 * apart)
    logistic_of(load(gates + 3 * apart) + load(q + 3 * apart), q).store(gates + 3 * apart)


cdef inline void lstm_forward(
    const floating* gates, Py_ssize_t apart, const floating* c_before, floating* c, floating* h,
) noexcept nogil:
    cdef batch[floating] memory = load(gates) * load(gates + 2 * apart)
    memory = fma(load(gates + apart), load(c_before), memory)
    memory.store(c)
    (load(gates + 3 * apart) * tanh_of(memory, h)).store(h)


cdef inline void lstm_backward(
    const floating* gates, Py_ssize_t apart, const floating* c_before, const floating* c,
    batch[floating] dh, floating* deltas, floating* dc,
) noexcept nogil:
    """`dc` passes from this step's memory to the one before."""
    cdef batch[floating] i = load(gates), f = load(gates + apart)
    cdef batch[floating] g = load(gates + 2 * apart), o = load(gates + 3 * apart)
    cdef batch[floating] shown = tanh_of(load(c), c)
    cdef batch[floating] d_memory = fma(dh * o, tanh_slope(shown, c), load(dc))
    (d_memory * g * logistic_slope(i, c)).store(deltas)
    (d_memory * load(c_before) * logistic_slope(f, c)).store(deltas + apart)
    (d_memory * i * tanh_slope(g, c)).store(deltas + 2 * apart)
    (dh * shown * logistic_slope(o, c)).store(deltas + 3 * apart)
    (d_memory * f).store(dc)
