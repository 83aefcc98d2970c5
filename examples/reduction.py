"""Compress handwritten digits, find the odd ones, make new ones, and unmix two signals."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, load_iris

from untaught import ICA, PCA, Autoencoder, FeatureSelector, VariationalAutoencoder, plot

print(FeatureSelector(2).fit(load_iris(as_frame=True).data).summary(), end="\n\n")

digits = load_digits(as_frame=True).data / 16
train, test = digits[:1400], digits[1400:].copy()
for model in [PCA(8), Autoencoder(8, random_state=0)]:
    error = model.fit(train).reconstruction_error(test).mean()
    print(f"{type(model).__name__}: a code of 8 leaves a squared error of {error:.4f} a pixel")

is_torn = np.random.default_rng(0).random(test.shape) < 0.3
error = np.square(model.impute(test.mask(is_torn)) - test).to_numpy()[is_torn].mean()
print(f"It fills in 30% of the pixels with a squared error of {error:.4f}.")

test.iloc[123, [0, 7, 56, 63]] = 1  # ink in the corners
print(model.anomalies(test, top=3), end="\n\n")

new = VariationalAutoencoder(8, random_state=0).fit(train).sample(18, noise=False)
figure, axes = plt.subplots(2, 2, figsize=(12, 7), layout="constrained")
plot.reconstruction_errors(model, test, ax=axes[0, 0]).set_title("The odd digits")
tiles = np.pad(np.reshape(np.asarray(new), (3, 6, 8, 8)), [(0, 0), (0, 0), (1, 1), (1, 1)])
axes[0, 1].imshow(np.block([list(row) for row in tiles]), "Greys", vmin=0, vmax=1)
axes[0, 1].set(title="Digits that nobody wrote", xticks=[], yticks=[])

t = np.linspace(0, 60, 2000)
sources = np.column_stack([np.sin(t), np.sign(np.sin(2.7 * t))])
mixed = sources @ [[3, 2], [1, 2]]
found = ICA(random_state=0).fit_transform(mixed)
matches = np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=0)
print(f"ICA recovers two mixed signals with correlations of {matches.round(4)}")
for ax, signals, title in zip(axes[1], [mixed, found], ["Two mixtures", "Unmixed"], strict=True):
    ax.plot(t[:600], signals[:600])
    ax.set(title=title, xlabel="time")
figure.savefig("reduction.png")
