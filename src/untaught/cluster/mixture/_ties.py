"""What Gaussian components gain from tied values, so that fits to such data can be compared."""

import numpy as np

from untaught.cluster.mixture._covariance import diagonals, n_within

# The variance of the blur, in squared steps. It is twice that of rounding, with which a component
# for each value of a lopsided flag would still gain.
BLUR = 1 / 6
SPIKE = 0.1  # the least share of the rows in a spike


def find_ties(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns that have a spike, and of those that have few values.

    A spike is a common value that makes most of its column's ties, as in a flag or a column of
    amounts that are often zero.
    """
    spiked, coarse = np.zeros((2, values.shape[1]), bool)
    for j, column in enumerate(values.T):
        counts = np.unique(known := column[~np.isnan(column)], return_counts=True)[1]
        n_ties, most = len(known) - len(counts), counts.max(initial=0) - 1
        spiked[j], coarse[j] = most > max(n_ties / 2, SPIKE * len(known)), n_ties >= len(counts)
    return spiked, coarse


def cost_of_blur(
    steps: np.ndarray,
    weights: np.ndarray,
    covariances: np.ndarray,
    floor: np.ndarray,
    collapsed: bool,
) -> float:
    """What the mean log-likelihood loses if each column is blurred by its step.

    It is infinite if a component has `collapsed`, and that does not lift all off the floor.
    """
    blurred = covariances.astype(np.float64)
    diagonals(blurred)[:] += BLUR * steps**2
    if collapsed and n_within(blurred, 2 * floor).any():
        return np.inf
    if not steps.any():
        return 0
    # In a direction on the floor, the rows had no distance from the mean to pay for.
    costs = _log_dets(blurred) - _log_dets(covariances) + n_within(covariances, 1.01 * floor)
    return float((weights * costs).sum()) / 2


def _log_dets(covariances: np.ndarray) -> np.ndarray:
    if covariances.shape[1] == 1:
        return np.log(covariances).sum(axis=(1, 2))
    return np.linalg.slogdet(covariances)[1]
