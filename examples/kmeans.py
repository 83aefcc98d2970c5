"""k-means: the three kinds of iris, and a photograph in 16 colours."""

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris, load_sample_image

from untaught import KMeans, plot

iris = load_iris(as_frame=True)
model = KMeans(3, random_state=0).fit(iris.data)
print(model.summary())

# Two clusters and three, on two of the columns. Shapes show the species, which k-means never saw.
species = iris.target_names[iris.target]
figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
for ax, fitted in zip(axes[0], [KMeans(2, random_state=0).fit(iris.data), model], strict=True):
    plot.clusters(fitted, iris.data, columns=(0, 3), classes=species, ax=ax)

photograph = load_sample_image("china.jpg")
pixels = photograph.reshape(-1, 3).astype(np.float32)
palette = KMeans(16, random_state=0).fit(pixels)
reduced = palette.cluster_centers_[palette.labels_].reshape(photograph.shape)
error = np.sqrt(np.mean((reduced - photograph) ** 2))
print(f"\n{len(pixels):,} pixels in 16 colours are off by {error:.1f} levels of 255.")
for ax, image, title in zip(
    axes[1], [photograph, reduced], ["Original", "16 colours"], strict=True
):
    ax.imshow(image.astype(np.uint8))
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("kmeans.png")


def numpy_kmeans(X, centers, n_iter):
    for _ in range(n_iter):
        labels = ((centers**2).sum(axis=1) / 2 - X @ centers.T).argmin(axis=1)
        sums = np.column_stack([np.bincount(labels, column, len(centers)) for column in X.T])
        centers = (sums / np.bincount(labels, minlength=len(centers))[:, None]).astype(X.dtype)
    return centers


start = np.random.default_rng(0).permutation(np.unique(pixels[::100], axis=0))[:16]
began = time.perf_counter()
ours = KMeans(16, init=start, max_iter=20, tol=0).fit(pixels).cluster_centers_
halfway = time.perf_counter()
theirs = numpy_kmeans(pixels, start, 20)
our_time, their_time = halfway - began, time.perf_counter() - halfway
print(
    f"20 iterations from one start: untaught {our_time * 1e3:.0f} ms, NumPy "
    f"{their_time * 1e3:.0f} ms ({their_time / our_time:.0f} times as long). "
    f"Their centres differ by at most {np.abs(ours - theirs).max():.2g}."
)
