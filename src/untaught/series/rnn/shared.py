"""Networks that learn from all the series of a panel, and give quantiles of many steps at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtri

from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Loss, Stack, saved_stack
from untaught.series.distribution import Distribution
from untaught.series.prepared import Batch
from untaught.series.rnn._adjusted import Adjusted, joined
from untaught.storage.fields import FLAG, Field, Known, List, Record, whole

LEVELS = np.array([0.025, 0.1, 0.5, 0.9, 0.975])  # saved networks depend on these
MEDIAN, N_EXTRA_INPUTS = 2, 3
MEAN_LESS_MEDIAN = 0, 0.3, -0.6, 0.3, 0  # the weight of each level, by Swanson's rule
N_WINDOWS, WINDOWS_PER_ORIGIN = 40_000, 8  # to learn from: longer training was worse
N_NETWORKS = 5
LONGEST_STEP, LEAST_HORIZON = 52, 8
FEWEST_SERIES, FEWEST_ORIGINS = 100, 2000  # with fewer, it seldom helps, and its quantiles err
WEIGHT, LONG_SERIES = 0.4, 6  # on a series of over so many windows, its own model gains weight
LARGEST_CHANGE = 12  # as asinh of a number of scales

Train = Callable[[Sequences, Loss, int], list[Stack]]  # from data, a loss and a number of networks


@dataclass(slots=True)
class Quantiles(Distribution):
    """Between and beyond the `LEVELS`, quantiles are linear in those of the normal distribution."""

    margins: np.ndarray | None = None  # from the mean, with the levels along a last axis

    def quantile(self, q: float) -> np.ndarray:
        assert self.margins is not None
        right = int(np.clip(LEVELS.searchsorted(q), 1, len(LEVELS) - 1))
        low, high = ndtri(LEVELS[right - 1 : right + 1])
        share = (ndtri(q) - low) / (high - low)
        return self.mean + self.margins[..., right - 1 : right + 1] @ [1 - share, share]

    def __getitem__(self, index: int | slice | np.ndarray) -> Self:
        assert self.margins is not None
        parts = {name: getattr(self, name)[index] for name in ("mean", "scale", "margins")}
        return replace(self, **parts)


@dataclass(frozen=True)
class SharedNetwork:
    """It reads `n_steps` steps of `step` points each, and predicts `horizon` points.

    Its forecasts are averaged with each series' own. With `own_intervals`, so are its quantiles.
    """

    step: int
    n_steps: int
    horizon: int
    own_intervals: bool
    stacks: list[Stack]

    saved: ClassVar[Field]

    @classmethod
    def fit(
        cls,
        batches: Sequence[Batch],
        train: Train,
        rng: np.random.Generator,
        window: int | None,
        own_intervals: bool,
        only_if_useful: bool,
    ) -> Self | None:
        """Each series is drawn from equally often.

        None if there is nothing to learn from, or with `only_if_useful`, too little to help. Only
        a large panel gets `own_intervals`.
        """
        series = Adjusted.of(joined(batches))
        usable = (series.scales > 0) & np.append(series.known[1:], False)
        usable[series.batch.starts[1:] - 1] = False
        counts = np.add.reduceat(usable, series.batch.starts[:-1], dtype=int)
        (members,) = counts.nonzero()
        is_large = len(members) >= FEWEST_SERIES and counts.sum() >= FEWEST_ORIGINS
        if not (is_large if only_if_useful else len(members)):
            return None
        owners = rng.choice(members, min(N_WINDOWS, WINDOWS_PER_ORIGIN * counts.sum()))
        origins = np.flatnonzero(usable)[
            (counts.cumsum() - counts)[owners] + rng.integers(counts[owners])
        ]

        step = min(int(np.bincount(series.batch.periods[members]).argmax()), LONGEST_STEP)
        n_steps = -(-(window or min(12 * step, max(24, 4 * step))) // step)
        shape = cls(step, n_steps, max(LEAST_HORIZON, 2 * step), own_intervals and is_large, [])
        past, scales = series.past(owners, origins, step * n_steps), series.scales[origins, None]
        changes = (series.future(owners, origins, shape.horizon) - past[:, -1:]) / scales
        loss = Loss("pinball", np.arcsinh(changes).astype("f4"), levels=LEVELS.astype("f4"))
        data = shape._inputs(past, scales, series.batch.periods[owners])
        return replace(shape, stacks=train(data, loss, N_NETWORKS))

    def _inputs(self, past: np.ndarray, scales: np.ndarray, periods: np.ndarray) -> Sequences:
        """With each step's known share, the scale against the level, and the period."""
        rows = np.empty((len(past), self.n_steps, self.step + N_EXTRA_INPUTS), np.float32)
        changes = ((past - past[:, -1:]) / (2 * scales)).reshape(len(past), self.n_steps, -1)
        absent = np.isnan(changes)
        rows[..., : self.step] = 2 * np.arcsinh(np.where(absent, 0, changes).astype("f4"))
        rows[..., -3] = 1 - absent.mean(axis=2)
        rows[..., -2] = 1 - np.log1p(np.abs(past[:, -1:]) / scales) / 2
        rows[..., -1] = np.log(periods / self.step)[:, None] / 2
        return Sequences.joined(rows.reshape(-1, rows.shape[2]), np.full(len(past), self.n_steps))

    def _quantiles(self, series: Adjusted, owners: np.ndarray, steps: int) -> np.ndarray:
        """As levels × series × steps. Past its horizon, the network reads its own medians."""
        origins = series.batch.starts[owners + 1] - 1
        past, scales = (
            series.past(owners, origins, self.step * self.n_steps),
            series.scales[origins, None],
        )
        blocks, reached = [], np.zeros((len(LEVELS), len(owners), 1))
        for _ in range(0, steps, self.horizon):
            data = self._inputs(past, scales, series.batch.periods[owners])
            scores = np.mean([stack.predict(data, dtype=float) for stack in self.stacks], axis=0)
            scores = np.sort(scores.reshape(len(owners), len(LEVELS), -1).swapaxes(0, 1), axis=0)
            changes = np.sinh(scores.clip(-LARGEST_CHANGE, LARGEST_CHANGE)) * scales
            margins = np.copysign(
                np.hypot(changes - changes[MEDIAN], reached), LEVELS[:, None, None] - 0.5
            )
            medians, reached = past[:, -1:] + changes[MEDIAN], margins[..., -1:]
            blocks.append(medians + margins)
            past = np.hstack([past, medians])[:, self.horizon :]
        return np.concatenate(blocks, axis=2)[..., :steps]

    def adjust(self, batch: Batch, found: Distribution, X: np.ndarray | None) -> Distribution:
        """Average the network into the forecasts of any series, even new ones.

        It leaves alone a series that is very short, constant or intermittent, or ends in a gap.
        """
        series = Adjusted.of(batch)
        (owners,) = series.scales[batch.starts[1:] - 1].nonzero()
        if not len(owners):
            return found
        ours = self._quantiles(series, owners, found.mean.shape[1])
        # Medians of noisy sales add up to too little. The next point shows how the noise is skewed.
        centres = ours[MEDIAN] + sum(map(np.multiply, MEAN_LESS_MEDIAN, ours[..., :1]))
        ours, centres = (series.restore(part, owners, X) for part in (ours, centres))
        mean = found.mean.copy()
        n_windows = np.diff(batch.starts)[owners, None] / (self.step * self.n_steps)
        weights = WEIGHT / np.maximum(n_windows / LONG_SERIES, 1)
        mean[owners] += weights * (centres - mean[owners])
        if not self.own_intervals:
            return replace(found, mean=mean)
        margins = np.array([found.quantile(q) for q in LEVELS]) - found.mean
        margins[:, owners] += weights * (ours - ours[MEDIAN] - margins[:, owners])
        scale = (margins[-1] - margins[0]) / (2 * ndtri(LEVELS[-1]))
        return Quantiles(mean, scale, margins=np.moveaxis(margins, 0, -1))


def _ends(known: Known) -> dict[str, int]:
    return {"n_inputs": known["step"] + N_EXTRA_INPUTS, "n_outputs": known["horizon"] * len(LEVELS)}


SharedNetwork.saved = Record(
    SharedNetwork,
    step=whole(1, LONGEST_STEP),
    n_steps=whole(1, 2**12),
    horizon=whole(1, 2**12),
    own_intervals=FLAG,
    stacks=List(saved_stack(_ends)).where(
        lambda stacks, _: stacks and all(stack.layout.pooling for stack in stacks),
        "has no network.",
    ),
)
