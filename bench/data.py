"""Benchmark inputs: real photographs where a package bundles them, and generated tables."""

from functools import cache

import numpy as np
from sklearn.datasets import load_iris, load_sample_image


def photograph(name="china.jpg"):
    return load_sample_image(name).astype(np.float32) / 255


@cache
def iris():
    return load_iris().data


@cache
def pixels():
    """273,280 × 3."""
    return photograph().reshape(-1, 3)


@cache
def patches(n_samples=100_000, side=6):
    """Square colour patches of two photographs, each a row of 3 side² values."""
    rng = np.random.default_rng(0)
    photos = np.stack([photograph("china.jpg"), photograph("flower.jpg")])
    windows = np.lib.stride_tricks.sliding_window_view(photos, (side, side), axis=(1, 2))
    where = tuple(rng.integers(size, size=n_samples) for size in windows.shape[:3])
    return windows[where].reshape(n_samples, -1)


@cache
def table(n_samples=500_000, n_features=16, n_groups=30, dtype=np.float64):
    """Overlapping groups of unequal size and spread."""
    rng = np.random.default_rng(0)
    groups = rng.choice(n_groups, n_samples, p=rng.dirichlet(np.full(n_groups, 3)))
    means = 1.2 * rng.standard_normal((n_groups, n_features))
    spreads = rng.uniform(0.6, 1.6, (n_groups, n_features))
    noise = rng.standard_normal((n_samples, n_features))
    return (means[groups] + spreads[groups] * noise).astype(dtype)


@cache
def embeddings(n_samples=50_000, n_features=768, n_topics=300):
    """Unit vectors with a text embedding's traits: topics, a falling spectrum, a common offset."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    spectrum = (np.arange(n_features, dtype=np.float32) + 8) ** -0.6
    topics = normal(n_topics, n_features)[rng.integers(n_topics, size=n_samples)]
    rotation = np.linalg.qr(normal(n_features, n_features))[0]
    X = (0.7 * topics + normal(n_samples, n_features) + 0.5 * normal(n_features)) * spectrum
    X = X @ rotation
    return X / np.linalg.norm(X, axis=1, keepdims=True)
