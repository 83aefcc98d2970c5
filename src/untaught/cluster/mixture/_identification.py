"""Whether the shares of all patterns of levels can determine a latent class model."""

import math
from functools import lru_cache

import numpy as np

MOST_PATTERNS = 1024  # with more, and three or more items, counting the parameters is enough


@lru_cache(maxsize=256)
def is_identified(n_levels: tuple[int, ...], n_classes: int) -> bool:
    """Local identifiability, at parameters in general position (Goodman, 1974).

    Counting is not enough: three classes on four binary items have 14 parameters for 15 free
    shares, but the Jacobian of those shares has rank 13.
    """
    sizes = [size for size in n_levels if size > 1]
    n_free, n_patterns = n_classes * (sum(sizes) - len(sizes) + 1), math.prod(sizes)
    if n_classes == 1 or len(sizes) < 3 or n_free > n_patterns:
        return n_classes == 1
    if n_patterns > MOST_PATTERNS:
        return True
    patterns, rng = np.indices(sizes).reshape(len(sizes), -1), np.random.default_rng(0)
    slopes = []
    for _ in range(n_classes):
        factors = [
            rng.standard_normal(size)[item] for size, item in zip(sizes, patterns, strict=True)
        ]
        for j, size in enumerate(sizes):
            others = np.prod(factors[:j] + factors[j + 1 :], axis=0)
            slopes += [others * (patterns[j] == level) for level in range(size)]
    return np.linalg.matrix_rank(np.array(slopes)) == n_free
