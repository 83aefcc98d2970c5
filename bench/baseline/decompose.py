"""NumPy twins of the kernels of PCA and ICA, and of the fits that are built on them."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh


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


def sparse_product(X, matrix, start):
    return X @ matrix + start


def sparse_pca(X, n_components):
    """Variances and components by ARPACK, with the centring inside the products."""
    mean = np.asarray(X.mean(axis=0)).ravel()

    def times_scatter(vector):
        return X.T @ (X @ vector - mean @ vector)

    scatter = LinearOperator((len(mean),) * 2, times_scatter, dtype=X.dtype)
    values, vectors = eigsh(scatter, n_components)
    return values[::-1] / (X.shape[0] - 1), vectors.T[::-1]


def conditional(X, mean, covariance):
    """Rows with expected values in their gaps, and the sum of the gaps' covariances."""
    filled, unsure = X.copy(), np.zeros_like(covariance)
    patterns, groups = np.unique(np.isnan(X), axis=0, return_inverse=True)
    for group, gaps in enumerate(patterns):
        rows, known = np.flatnonzero(groups.ravel() == group), ~gaps
        slopes = np.linalg.solve(covariance[known][:, known], covariance[known][:, gaps])
        filled[np.ix_(rows, gaps)] = mean[gaps] + (X[rows][:, known] - mean[known]) @ slopes
        left = covariance[gaps][:, gaps] - covariance[gaps][:, known] @ slopes
        unsure[np.ix_(gaps, gaps)] += len(rows) * left
    return filled, unsure


def pca_with_gaps(X, n_components, n_iter):
    """The mean and covariance of probabilistic PCA, after `n_iter` steps of EM."""
    mean, covariance = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(n_iter):
        filled, unsure = conditional(X, mean, covariance)
        mean = filled.mean(axis=0)
        values, vectors = np.linalg.eigh(np.cov(filled.T, ddof=0) + unsure / len(X))
        if n_components < len(values):
            values[:-n_components] = values[:-n_components].mean()
        covariance = vectors * values @ vectors.T
    return mean, covariance


def rank_one_update(vectors, source, a, b, weights):
    new = vectors + np.outer(source @ a, b)
    return new, np.stack([np.square(new).sum(axis=1), np.square(new) @ weights])
