"""The meanings of `random_state`."""

from typing import Any

import numpy as np

from untaught._checks.parameters import check_integer

RandomState = int | np.random.Generator | np.random.RandomState | None


def as_generator(random_state: Any) -> np.random.Generator:
    """Return a generator for one fit. None takes fresh entropy, never NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint32))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_integer("random_state", random_state, 0, 2**128))


def kernel_seed(rng: np.random.Generator) -> int:
    """Draw the 64 bits that start a kernel's own random stream."""
    return int(rng.bit_generator.random_raw())
