"""Mini-batch steps of Adam with decoupled weight decay, for any network (see objective.pxd).

    g = mean gradient, scaled down to a norm of at most max_norm
    m = β₁ m + (1 - β₁) g        v = β₂ v + (1 - β₂) g²
    w = (1 - rate decay) w - rate m̂ / (√v̂ + ε),  where m̂ = m / (1 - β₁ᵗ) and v̂ = v / (1 - β₂ᵗ)

In an embedding, the rows that a batch did not use are left as they are (lazy Adam).

A run of batches is one numbered list of tasks, and one parallel region. There is no barrier: a
thread takes the next task once all that it depends on is done, and holds nothing while it waits.
So when a busy machine takes a thread's core away, the others carry on without it.
Among tasks that may run at once, a thread prefers the same ones in every batch, so that their
weights and Adam's state stay in its core's cache.
"""
from cython.parallel cimport parallel, threadid
from libc.math cimport isfinite, pow, sqrt as scalar_sqrt
from libc.stdint cimport int64_t, uint64_t
from libcpp.atomic cimport atomic

from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.neural.objective cimport (
    Objective, Shard, flush_subnormals, from_capsule, restore_subnormals,
)
from untaught._kernels.neural.team cimport wait_a_little
from untaught._kernels.random cimport random_below, random_bits
from untaught._kernels.simd cimport (
    FLOAT_LANES, any_lane, batch, fma, fnma, load, reduce_add, sqrt,
)

import numpy as np

ctypedef batch[float] vector

cdef double BETA1 = 0.9, BETA2 = 0.999, EPSILON = 1e-8


cdef double sum_of_squares(const float* values, Py_ssize_t size) noexcept nogil:
    """Finite whenever the values are: what overflows float32 is summed again in float64."""
    cdef vector even = vector(0), odd = vector(0), x
    cdef Py_ssize_t i
    for i in range(size // FLOAT_LANES):
        x = load(values + i * FLOAT_LANES)
        even, odd = odd, fma(x, x, even)
    cdef double total = reduce_add(even + odd)
    if not isfinite(total):
        total = 0
        for i in range(size):
            total += <double>values[i] * values[i]
    return total


cdef void adam(
    float* weights, float* means, float* squares, const float* gradient, Py_ssize_t size,
    double scale, double rate, double decay, int64_t step, bint lazy,
) noexcept nogil:
    cdef double root = scalar_sqrt(1 - pow(BETA2, step))
    cdef vector stride = vector(rate * root / (1 - pow(BETA1, step)))
    cdef vector floor = vector(EPSILON * root), kept = vector(max(0.0, 1 - rate * decay))
    cdef vector new1 = vector(1 - BETA1), new2 = vector(1 - BETA2), g, m, v
    cdef Py_ssize_t i, at
    for i in range(size // FLOAT_LANES):
        at = i * FLOAT_LANES
        g = load(gradient + at) * vector(scale)
        if lazy and not any_lane(g != vector(0)):
            continue
        m, v = load(means + at), load(squares + at)
        m, v = fma(new1, g - m, m), fma(new2, g * g - v, v)
        m.store(means + at)
        v.store(squares + at)
        fnma(stride, m / (sqrt(v) + floor), kept * load(weights + at)).store(weights + at)


def shuffle(int64_t[::1] examples, uint64_t seed):
    """Fisher and Yates's shuffle, in place. Returns the next seed."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(examples.shape[0] - 1, 0, -1):
            j = random_below(&seed, i + 1)
            examples[i], examples[j] = examples[j], examples[i]
    return random_bits(&seed)


cdef class Stepper:
    """Adam's state for one network. `state` is zeros: rows for m, v and the gradient."""

    cdef object kernel  # keeps `objective` alive
    cdef Objective* objective
    cdef float[::1] weights
    cdef float[:, ::1] state
    cdef const int64_t[::1] parts
    cdef double[::1] shard_losses, part_squares
    cdef Py_ssize_t n_parts, n_lazy, n_decayed, largest_part, batch_size, shard_size, n_shards
    cdef Py_ssize_t n_calls  # of `propagate` in a batch
    cdef double decay, max_norm
    cdef bint clip_by_part
    cdef int n_threads
    cdef uint64_t seed
    cdef readonly int64_t n_steps, n_skipped

    # The run in progress.
    cdef const int64_t* examples
    cdef Py_ssize_t n_examples, n_batches, n_tasks
    cdef bint learning
    cdef double rate, first_ceiling, last_ceiling
    cdef atomic[int64_t] taken, finished, last_skipped
    cdef int64_t[:, ::1] claims  # a cache line for each task: the last batch in which it was taken
    cdef Interrupt interrupt

    def __init__(self, network, float[:, ::1] state, Py_ssize_t batch_size, double decay,
                 double max_norm, uint64_t seed):
        self.kernel = network.kernel
        self.objective = from_capsule(self.kernel.objective())
        self.weights, self.parts, self.state = network.weights, network.parts, state
        self.n_parts = self.parts.shape[0] - 1
        self.n_lazy, self.n_decayed = network.n_lazy, self.n_parts - network.n_undecayed
        self.largest_part = np.diff(network.parts).max()
        self.batch_size, self.shard_size = batch_size, network.shard_size
        self.n_shards = (batch_size + self.shard_size - 1) // self.shard_size
        self.n_calls = self.n_shards * network.team_size
        self.shard_losses, self.part_squares = np.zeros(self.n_calls), np.zeros(self.n_parts)
        self.claims = np.empty((self.n_calls + 2 * self.n_parts, 8), np.int64)
        self.decay, self.max_norm, self.seed = decay, max_norm, seed
        self.clip_by_part, self.n_threads = network.clip_by_part, network.n_threads
        self.refresh()

    def refresh(self):
        """Tell the network that its weights were changed from outside."""
        for part in range(self.n_parts):
            self.objective.refresh(self.objective.network, part)

    def learn(self, const int64_t[::1] examples, double rate, double first, double last):
        """Take a step for each batch, and return the sum of the losses.

        The rate is held under a ceiling that moves in a line from `first` to `last`.
        """
        self.learning, self.rate, self.first_ceiling, self.last_ceiling = True, rate, first, last
        self.n_tasks = self.n_calls + self.n_parts * (1 if self.clip_by_part else 2)
        loss = self.run(examples)
        self.n_steps += self.n_batches
        return loss

    def evaluate(self, const int64_t[::1] examples):
        """The sum of the examples' losses."""
        self.learning, self.n_tasks = False, self.n_calls
        return self.run(examples)

    cdef double run(self, const int64_t[::1] examples) except? -1:
        cdef double loss = 0
        cdef Py_ssize_t shard
        self.examples, self.n_examples = &examples[0], examples.shape[0]
        self.n_batches = (self.n_examples + self.batch_size - 1) // self.batch_size
        self.taken.store(0)
        self.finished.store(0)
        self.last_skipped.store(-1)
        self.claims[:, 0] = -1
        notes = listen(&self.interrupt, None)
        if self.n_threads == 1:
            with nogil:
                self.work(0)
        else:
            with nogil, parallel(num_threads=self.n_threads):
                self.work(threadid())
        finish(&self.interrupt, notes)
        for shard in range(self.n_shards):
            loss += self.shard_losses[shard]
            self.shard_losses[shard] = 0
        return loss

    cdef void work(self, int thread) noexcept nogil:
        cdef unsigned mode = flush_subnormals()
        cdef int64_t ticket = self.taken.load(), total = self.n_batches * self.n_tasks, task, rank
        cdef int spins = 0
        while self.finished.load() < total:
            task = ticket % self.n_tasks
            rank = task if task < self.n_calls else (task - self.n_calls) % self.n_parts
            if ticket == total or self.finished.load() < ticket - rank:
                if wait_a_little(&spins) and interrupted(&self.interrupt):
                    break
            elif self.taken.compare_exchange_strong(ticket, ticket + 1):
                # A team's leader must start before its helpers.
                if self.n_threads > 1 and (task >= self.n_calls or self.n_calls == self.n_shards):
                    task = self.claim(ticket // self.n_tasks, task - rank, thread)
                self.perform(ticket // self.n_tasks, task, thread)
                self.finished.fetch_add(1)
                spins = 0
                if interrupted(&self.interrupt):
                    break
            ticket = self.taken.load()
        restore_subnormals(mode)

    cdef Py_ssize_t claim(self, int64_t number, Py_ssize_t first, int thread) noexcept nogil:
        """A free task of the stage that starts at `first`. Pairs of threads work towards each
        other from the ends of their share, so that only the tasks in the middle change hands."""
        cdef Py_ssize_t count = self.n_parts if first else self.n_calls, odd = thread & 1
        cdef Py_ssize_t place = (thread + odd) * count // self.n_threads - odd
        cdef atomic[int64_t]* latest
        while True:
            place = (place + count) % count
            latest = <atomic[int64_t]*>&self.claims[first + place, 0]
            if latest.load() != number and latest.exchange(number) != number:
                return first + place
            place += 1 - 2 * odd

    cdef void perform(self, Py_ssize_t number, Py_ssize_t task, int thread) noexcept nogil:
        """One task of the batch with this number."""
        cdef Py_ssize_t count = min(self.batch_size, self.n_examples - number * self.batch_size)
        cdef Py_ssize_t part = (task - self.n_calls) % self.n_parts, other
        cdef double squares = 0
        cdef float* gradient
        if task < self.n_calls:
            self.propagate(number, count, task, thread)
        elif self.clip_by_part:  # the gradient never leaves this thread's cache
            gradient = &self.state[2, thread * self.largest_part]
            self.step(number, count, part, gradient, self.gather(count, part, gradient))
        elif task < self.n_calls + self.n_parts:
            self.part_squares[part] = self.gather(count, part, &self.state[2, self.parts[part]])
        else:
            for other in range(self.n_parts):
                squares += self.part_squares[other]
            self.step(number, count, part, &self.state[2, self.parts[part]], squares)

    cdef void propagate(
        self, Py_ssize_t number, Py_ssize_t count, Py_ssize_t call, int thread,
    ) noexcept nogil:
        cdef Py_ssize_t index = call % self.n_shards, first = index * self.shard_size
        if first >= count:
            return
        cdef uint64_t stream = self.seed + index + self.n_shards * (
            self.n_steps + number if self.learning else -1 - number
        )
        cdef Shard shard = Shard(
            self.examples + number * self.batch_size + first, min(self.shard_size, count - first),
            index, call // self.n_shards, thread, self.learning, random_bits(&stream),
            &self.interrupt,
        )
        self.shard_losses[call] += self.objective.propagate(self.objective.network, &shard)

    cdef double gather(self, Py_ssize_t count, Py_ssize_t part, float* gradient) noexcept nogil:
        self.objective.gather(self.objective.network, part, count, gradient)
        return sum_of_squares(gradient, self.parts[part + 1] - self.parts[part])

    cdef void step(
        self, Py_ssize_t number, Py_ssize_t count, Py_ssize_t part, const float* gradient,
        double squares,
    ) noexcept nogil:
        """Move one part of the weights, unless the gradient overflowed."""
        if not isfinite(squares):
            if self.last_skipped.exchange(number) != number:
                self.n_skipped += 1
            return
        cdef Py_ssize_t at = self.parts[part]
        cdef double progress = (number + 0.5) / self.n_batches
        cdef double ceiling = (1 - progress) * self.first_ceiling + progress * self.last_ceiling
        adam(&self.weights[at], &self.state[0, at], &self.state[1, at], gradient,
             self.parts[part + 1] - at,
             1 / max(<double>count, scalar_sqrt(squares) / self.max_norm),
             min(self.rate, ceiling),
             self.decay if part < self.n_decayed else 0, self.n_steps + number + 1,
             part < self.n_lazy)
        self.objective.refresh(self.objective.network, part)
