"""Clustering: k-means, soft clusters, maps, quantization and validation."""
