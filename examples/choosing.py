"""Choosing and judging clusters; a map; and a product quantizer."""

from sklearn.datasets import load_digits, load_iris

from untaught import (
    KMeans,
    SelfOrganizingMap,
    VectorQuantizer,
    compare_with_classes,
    scan_clusters,
    silhouette_score,
)

iris = load_iris()
species = iris.target_names[iris.target]

scan = scan_clusters(KMeans(random_state=0), iris.data, range(1, 11))
print(scan)

labels = scan.models[3].labels_
comparison = compare_with_classes(labels, species)
print(f"\nThree clusters have a silhouette of {silhouette_score(iris.data, labels):.3f}.")
print(comparison)

digits = load_digits().data
som = SelfOrganizingMap((8, 10), topology="hexagonal").fit(digits)
print(f"\n{som.summary()}")
print(f"Quantization error {som.quantization_error(digits):.1f}", end=", ")
print(f"topographic error {som.topographic_error(digits):.1%}")

quantizer = VectorQuantizer(64, n_subspaces=8, random_state=0).fit(digits)
print(f"\n{quantizer.summary()}")
print("The first digit's codes:", quantizer.transform(digits)[0])
