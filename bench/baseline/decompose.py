"""NumPy twins of the kernels of PCA and ICA, and of the fits that are built on them."""

import numpy as np


def scatter_sums(X, center, scale):
    Z = (X - center) / scale
    return Z.T @ Z, Z.sum(axis=0)


def square_sums(X, center, scale):
    Z = (X - center) / scale
    return (Z * Z).sum(axis=0), Z.sum(axis=0)


def gram_matrix(X, center, scale):
    Z = (X - center) / scale
    return Z @ Z.T


def weighted_sums(weights, X, center, scale):
    return weights.T @ ((X - center) / scale)


def project(X, center, scale, matrix, out_center, out_scale):
    return (X - center) / scale @ matrix.T * out_scale + out_center


def misfit(truth, *operands):
    return np.square(truth - project(*operands)).mean(axis=1)


def contrast_sums(Z, unmixing, fun):
    Y = Z @ unmixing.T
    if fun == "logcosh":
        g = np.tanh(Y)
        slope = 1 - g * g
    elif fun == "exp":
        bell = np.exp(-Y * Y / 2)
        g, slope = Y * bell, (1 - Y * Y) * bell
    else:
        g, slope = Y * Y * Y, 3 * Y * Y
    return g.T @ Z, slope.sum(axis=0)


def pca(X, n_components=None):
    """Variances and components, from the smaller of the two matrices of products."""
    Z = X - X.mean(axis=0)
    tall = len(Z) > Z.shape[1]
    values, vectors = np.linalg.eigh(Z.T @ Z if tall else Z @ Z.T)
    values, vectors = values[::-1][:n_components], vectors.T[::-1][:n_components]
    if not tall:
        vectors = vectors @ Z
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return values / (len(Z) - 1), vectors


def ica(X, n_components, n_iter, seed):
    """The unmixing matrix after `n_iter` steps of symmetric FastICA."""
    variances, vectors = pca(X, n_components)
    whitening = vectors / np.sqrt(variances)[:, None]
    Z = (X - X.mean(axis=0)) @ whitening.T
    W = np.linalg.qr(np.random.default_rng(seed).standard_normal((n_components,) * 2))[0]
    for _ in range(n_iter):
        products, slopes = contrast_sums(Z, W.astype(Z.dtype), "logcosh")
        left, _, right = np.linalg.svd(products - slopes[:, None] * W)
        W = left @ right
    return W @ whitening
