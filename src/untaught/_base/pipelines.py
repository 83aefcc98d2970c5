"""A model may come as the last step of a scikit-learn pipeline."""

from typing import Any

from sklearn.pipeline import Pipeline


def split_pipeline(model: Any) -> tuple[Pipeline | None, Any]:
    """The steps that prepare the rows, if there are any, and the model itself."""
    if not isinstance(model, Pipeline):
        return None, model
    return model[:-1] if len(model) > 1 else None, model[-1]
