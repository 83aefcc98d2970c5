"""Pictures of training."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from untaught.cluster.mixture.base import BaseMixture
from untaught.neural.autoencoder.base import BaseAutoencoder
from untaught.neural.recurrent.base import RecurrentModel
from untaught.plot import _canvas as canvas
from untaught.plot._canvas import BLUE, GREY, ORANGE

LOG_RANGE = 10  # positive losses that span more than this factor get a logarithmic axis
MARKED_POINTS = 30


def loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a network's loss in each epoch, or a mixture's log-likelihood in each iteration.

    If rows were held out, their loss is drawn too, and the epoch that was kept is marked.

    Parameters
    ----------
    model : fitted autoencoder, recurrent network or mixture
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from untaught import Autoencoder, plot
    >>> plot.loss_curve(Autoencoder(max_epochs=20).fit(load_iris().data)).get_xlabel()
    'epoch'
    """
    canvas.check_model(
        model, BaseAutoencoder | RecurrentModel | BaseMixture, "a network or a mixture"
    )
    ax = canvas.axes(ax)
    canvas.count_along(ax.xaxis)
    if isinstance(model, BaseMixture):
        _curve(ax, model.lower_bounds_, BLUE, "-")
        canvas.label_axes(ax, "iteration", "mean log-likelihood of a row")
        return ax
    training, held_out = model.loss_curve_, model.validation_curve_
    entries = [(_curve(ax, training, BLUE, "-"), "training")]
    if held_out:
        entries.append((_curve(ax, held_out, ORANGE, "--"), "held out"))
    if held_out or model.best_epoch_ != model.n_epochs_:
        kept = ax.axvline(model.best_epoch_, color=GREY, linestyle=":")
        when = f"epoch {model.best_epoch_}" if model.best_epoch_ else "the start, which was best"
        entries.append((kept, f"kept: {when}"))
    losses = [*training, *held_out]
    if 0 < LOG_RANGE * min(losses) < max(losses):
        ax.set_yscale("log")
    canvas.label_axes(ax, "epoch", "loss")
    canvas.legend(ax, entries)
    return ax


def _curve(ax: Axes, values: list[float], color: str, dashes: str) -> Any:
    steps, marker = np.arange(1, len(values) + 1), "." if len(values) <= MARKED_POINTS else ""
    return ax.plot(steps, values, color=color, linestyle=dashes, marker=marker)[0]
