"""Compress handwritten digits, find the odd ones, make new ones, and unmix two signals."""

import numpy as np
from sklearn.datasets import load_digits, load_iris

from untaught import ICA, PCA, Autoencoder, FeatureSelector, VariationalAutoencoder

iris = load_iris().data
print(PCA(scale=True).fit(iris).summary(), end="\n\n")
print(FeatureSelector(2).fit(iris).summary(), end="\n\n")

digits = load_digits().data / 16
train, test = digits[:1400], digits[1400:]
for model in [PCA(8), Autoencoder(8, random_state=0)]:
    error = model.fit(train).reconstruction_error(test).mean()
    print(f"{type(model).__name__}: a code of 8 leaves a squared error of {error:.4f} a pixel")

test[123, [0, 7, 56, 63]] = 1  # ink in the corners
print(model.anomalies(test, top=3), end="\n\n")

new = VariationalAutoencoder(8, random_state=0).fit(train).sample(8, noise=False)
shades = np.array(list(" .:*#"))[np.digitize(new, [0.15, 0.35, 0.55, 0.75])]
for line in shades.reshape(8, 8, 8).transpose(1, 0, 2):
    print("  ".join(map("".join, line)))

t = np.linspace(0, 60, 2000)
sources = np.column_stack([np.sin(t), np.sign(np.sin(2.7 * t))])
found = ICA(random_state=0).fit_transform(sources @ [[3, 2], [1, 2]])
matches = np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=0)
print(f"\nICA recovers two mixed signals with correlations of {matches.round(4)}")
