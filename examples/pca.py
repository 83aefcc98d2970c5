"""What PCA finds, where a plane is not enough, and how an autoencoder compares."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

from untaught import PCA, Autoencoder, KMeans, plot

rng = np.random.default_rng(0)
figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")

# A long, thin cloud is turned by 45 degrees. PCA finds the turn again.
turn = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
cloud = rng.uniform(-1, 1, (100, 2)) * [15, 1] @ turn
pca = PCA().fit(cloud)
print("The components undo the turn:\n", (pca.components_ @ turn).round(2) + 0)
axes[0].scatter(*cloud.T, s=12)
for direction, spread in zip(pca.components_, np.sqrt(pca.explained_variance_), strict=True):
    axes[0].arrow(*pca.mean_, *(2 * spread * direction), width=0.1, color="black")
axes[0].set(title="A cloud and its principal axes", aspect="equal")

# Points near a plane, and near a bowl. Both have two dimensions, but PCA can only see the plane's.
x, y, noise = rng.uniform(-1, 1, (3, 400))
shapes = {"plane": 2 * x + 3 * y, "bowl": 2 * x**2 + 3 * y**2}
for ax, (name, height) in zip(axes[1:], shapes.items(), strict=True):
    points = np.column_stack([x, y, height + noise / 5])
    errors = [
        model.fit(points).reconstruction_error(points).mean()
        for model in (PCA(2), Autoencoder(2, random_state=0))
    ]
    print(f"A {name} in two numbers: PCA's error {errors[0]:.4f}, an autoencoder's {errors[1]:.4f}")
    plot.codes(PCA(scale=True).fit(points), points, points[:, 2], components=(0, 2), ax=ax)
    ax.set(title=f"The {name} from the side, coloured by height", ylim=(-3, 3))
figure.savefig("pca-shapes.png")

# Four measurements of flowers, seen on a plane.
iris = load_iris(as_frame=True)
X, species = iris.data, iris.target_names[iris.target]
pca = PCA(scale=True).fit(X)
print(f"\n{pca.summary()}\n")
figure, axes = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
plot.scree(pca, ax=axes[0])
plot.biplot(pca, X, species, ax=axes[1])
plot.clusters(KMeans(2, random_state=0).fit(X), X, plane=pca, ax=axes[2])
figure.savefig("pca-iris.png")

# Both models encode and decode. A flower that decodes badly is unlike the others.
figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
for (left, right), model in zip(axes, [PCA(2), Autoencoder(2, random_state=0)], strict=True):
    decoded = model.inverse_transform(model.fit_transform(X))
    name, odd = type(model).__name__, model.anomalies(X, top=1).rows[0]
    print(
        f"{name}: a squared error of {np.mean((X.to_numpy() - decoded) ** 2):.4f} a cell.", end=" "
    )
    print(f"The oddest flower, {X.loc[odd].tolist()}, decodes as {decoded[odd].round(1)}.")
    plot.codes(model, X, species, ax=left).set_title(name)
    plot.reconstruction_errors(model, X, ax=right)
figure.savefig("pca-and-autoencoder.png")
