"""Linear dimensionality reduction: PCA, ICA and feature selection."""
