"""What all models share: the estimator base, iteration, progress and reports."""
