"""The orders of an ARIMA model, and their limits."""

from typing import NamedTuple

import numpy as np

from untaught._checks.memory import check_memory

LONGEST_LAG = 20_000  # starting the filter takes time in proportion to its square
MOST_DIFFERENCES = 4
LONGEST_SEASON = 52  # for seasonal terms that are chosen: a longer one is estimated beforehand


class Order(NamedTuple):
    """The numbers of AR terms, differences and MA terms; then the same at multiples of `period`."""

    p: int = 0
    d: int = 0
    q: int = 0
    P: int = 0
    D: int = 0
    Q: int = 0
    period: int = 1
    constant: bool = False

    @property
    def n_coefs(self) -> int:
        return self.p + self.q + self.P + self.Q

    @property
    def n_differenced(self) -> int:
        """The points that differencing uses up, at the least."""
        return max(self.d, 0) + max(self.D, 0) * self.period

    @property
    def constant_name(self) -> str:
        return "drift" if self.d + self.D else "intercept"

    def __str__(self) -> str:
        text = f"ARIMA({self.p},{self.d},{self.q})"
        seasonal = f"({self.P},{self.D},{self.Q})[{self.period}]"
        return text + seasonal if self.P + self.D + self.Q else text


def check_size(order: Order, values: np.ndarray, n_regressors: int = 0) -> None:
    """Refuse a model whose lags are too long, or whose filter would not fit in memory."""
    p, d, q, P, D, Q, period, _ = order
    lag = max(p + abs(d) + (P + abs(D)) * period, q + Q * period)
    if lag > LONGEST_LAG:
        raise ValueError(
            f"With period={period}, the orders reach back {lag:,} points, and the limit is "
            f"{LONGEST_LAG:,}. Lower the orders or the period."
        )
    if lag + n_regressors > 1000 or len(values) > 1e6:
        width = n_regressors + min(int(np.isnan(values).sum()), 2 * lag)
        check_memory(64 * width * (lag + width) + 16 * len(values) * (n_regressors + 4), "The fit")
