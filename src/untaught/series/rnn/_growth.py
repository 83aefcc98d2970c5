"""The scale on which growth by a steady percentage is a line."""

from collections.abc import Iterator

import numpy as np

from untaught.series.arima._estimation import Plan, estimate_each
from untaught.series.arima.order import Order
from untaught.series.arima.process import alone
from untaught.series.transform import Transform

DRIFT = Plan(Order(0, 1, 1, constant=True), max_iter=100, tol=1e-3, must_converge=False)
# The gain in log-likelihood that a logarithm must bring, and its origin too. Real growth tends to
# slow, and on the competitions' series a lower bar made forecasts worse.
EVIDENCE = 25
HEADROOM = 1e9  # times the largest value: growth beyond it goes on as a line, and so stays finite
LEAST_GROWTH = 1.05  # from each quarter of a series to the next: over less, a logarithm is a line
PACE = 0.7  # of the way from a line to steady growth that the last quarter must go


def choose_logarithm(values: np.ndarray) -> Transform | None:
    """For a series that grows steadily, one under which a drift fits clearly better."""
    if not (options := list(_candidates(values))):
        return None
    batches = [alone(values), *(alone(logarithm.apply(values)) for logarithm in options)]
    each = [estimate_each(DRIFT, batch, None).innovations(batch)[0] for batch in batches]
    counted = ~np.isnan(each).any(axis=0)
    costs = [
        counted.sum() * np.log(np.hypot.reduce(errors[counted], initial=0) + 1e-300)
        for errors in each
    ]
    for k, logarithm in enumerate(options, 1):
        ratios = ((values[counted] - logarithm.origin) / logarithm.pivot).clip(1)
        costs[k] += np.log(abs(logarithm.pivot) * ratios).sum()
        costs[k] += EVIDENCE * (1 + bool(logarithm.origin))
    return [None, *options][np.argmin(costs)]


def _candidates(values: np.ndarray) -> Iterator[Transform]:
    """For growth from zero and from another level, if three quarters foretell the last."""
    known = np.trim_zeros(values[~np.isnan(values)], "f")  # counts start late
    if len(known) < 4:
        return
    means = known[len(known) % 4 :].reshape(4, -1).mean(axis=1)
    origins = [0.0] * _grows_steadily(means)
    noise = np.std(np.diff(known[: len(known) // 2])) / np.sqrt(len(known) // 4)  # in a first step
    if _grows_steadily(steps := np.diff(means)) and abs(steps[0]) > 4 * noise:
        origins.append(float(means[0] - steps[0] / (np.sqrt(steps[2] / steps[0]) - 1)))
    for origin in origins:
        sign = np.sign(means[-1] - origin)
        sizes = sign * (known - origin)
        smallest = max(sizes[sizes > 0].min(), sizes.max() * 1e-100)
        yield Transform(
            0.0, float(sign * smallest), origin, float(sizes.max() / smallest * HEADROOM)
        )


def _grows_steadily(means: np.ndarray) -> bool:
    sizes = means * np.sign(means[-1])
    if not (sizes[0] > 0 and (sizes[1:] > LEAST_GROWTH * sizes[:-1]).all()):
        return False
    first, latest, n_steps = sizes[0], sizes[-2], len(sizes) - 2
    line, steady = latest + (latest - first) / n_steps, latest * (latest / first) ** (1 / n_steps)
    return bool(sizes[-1] > line + PACE * (steady - line))
