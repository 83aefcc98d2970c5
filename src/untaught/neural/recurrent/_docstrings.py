"""The parts of a docstring that the regressor and the classifier share."""

from inspect import cleandoc
from typing import TypeVar

Model = TypeVar("Model", bound=type)

_PARAMETERS = """cell : {"gru", "lstm", "elman"}, default="gru"
    hidden_size : int, default=32
        Units in each layer and direction.
    n_layers : int, default=1
    bidirectional : bool or "auto", default="auto"
        Read each sequence backwards too, so that a step's result also depends on later steps.
        "auto" does so only where several points make a step.
    points_per_step : int or "auto", default="auto"
        For numbers with a target for each whole sequence. "auto" shortens long curves to about
        16 steps, or to a step for every 8 training sequences; but is 1 if `max_epochs` is given.
    pooling : {"last", "mean", "max"}, default="last"
        Which states a whole sequence's result is read from: the last one, or each unit's mean or
        largest value over all steps. "max" suits the topic of a text.
    n_networks : int or "auto", default="auto"
        Networks whose outputs are averaged. "auto" is 8 for a small set: at most 500 sequences,
        several points to a step, and no `max_epochs` given. Otherwise it is 1.
    categorical : bool, list or None, default=None
        The features that hold tokens: all, none, or those listed by name or position. None takes
        text and categorical columns. Integer ids must be declared.
    embedding_size : int, default=32
        The length of each token's learned vector.
    max_epochs : int or "auto", default="auto"
        "auto" allows about 12,000 steps, or 1,000 for each network of a small set, in 10 to 1,000
        epochs.
    batch_size : int, default=32
    learning_rate : float, default=0.005
        Adam's rate. It holds, then falls to zero over the last 30% of the epochs.
    weight_decay : float, default=0.01
        Decoupled from the gradient, as in AdamW.
    early_stopping : bool or "auto", default="auto"
        Hold some sequences out, stop when their loss no longer falls, and keep the best weights.
        "auto" does so from 24 sequences on, unless it classifies a small set, and holds out up to
        a quarter to get 20 targets.
    validation_fraction : float, default=0.1
    truncation : int, default=500
        The most steps that a gradient goes back, which bounds the memory for long sequences.
    warm_start : bool, default=False
        Make `fit` go on from the last fit's weights, with its units, tokens and classes.
    random_state : int, Generator or None, default=None
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one for long fits in a terminal or notebook."""

_ATTRIBUTES = """n_epochs_, best_epoch_ : int
        The epochs run, and the one whose weights were kept. These and the curves are the first
        network's, in the latest call of `fit`.
    weights_ : dict
        By PyTorch's names, with ``weight_out``, ``bias_out`` and any ``weight_embedding``. For
        several networks, each array has one more axis in front.
    points_per_step_ : int
    categories_ : list of ndarray
        The tokens of each feature that has them, in the order of the embedding's rows from 1 on.
    n_features_in_ : int
        Features at each point."""


def documented(model: Model) -> Model:
    """Fill in the parts of a docstring that both models have. Its indent varies with the Python."""
    text = cleandoc(model.__doc__ or "").replace("(parameters)", cleandoc(_PARAMETERS))
    model.__doc__ = text.replace("(attributes)", cleandoc(_ATTRIBUTES))
    return model
