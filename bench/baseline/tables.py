"""Passes over input."""

import numpy as np


def count_gaps(X):
    """The NaNs in each row and in each column."""
    missing = np.isnan(X)
    return missing.sum(axis=1), missing.sum(axis=0)
