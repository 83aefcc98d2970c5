"""One iteration each of fuzzy c-means and of EM for the two mixtures."""

import numpy as np


def squared_distances(X, centers):
    return np.maximum((X * X).sum(1)[:, None] - 2 * X @ centers.T + (centers * centers).sum(1), 0)


def fuzzy_memberships(X, centers, m):
    distances = squared_distances(X, centers) + np.finfo(X.dtype).tiny
    shares = (distances.min(axis=1, keepdims=True) / distances) ** (1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True)


def fuzzy_step(X, weights, centers, m):
    """The new centres."""
    pulls = fuzzy_memberships(X, centers, m) ** m * weights[:, None]
    return pulls.T @ X / pulls.sum(axis=0)[:, None]


def bayes(joint):
    """Posteriors and log-likelihoods, from log joint probabilities."""
    top = joint.max(axis=1, keepdims=True)
    terms = np.exp(joint - top)
    totals = terms.sum(axis=1, keepdims=True)
    return terms / totals, (top + np.log(totals))[:, 0]


def gaussian_posteriors(X, priors, means, covariances):
    """`covariances` holds a matrix, or a row of variances, for each component."""
    if covariances.ndim == 2:
        precisions = 1 / covariances
        squares = (X * X) @ precisions.T - 2 * X @ (means * precisions).T
        squares += (means * means * precisions + np.log(covariances)).sum(axis=1)
    else:
        factors = np.linalg.inv(np.linalg.cholesky(covariances))
        whitened = ((X - mean) @ factor.T for mean, factor in zip(means, factors, strict=True))
        squares = np.column_stack([np.einsum("ij,ij->i", z, z) for z in whitened])
        squares += np.linalg.slogdet(covariances)[1]
    return bayes(np.log(priors) - (squares + X.shape[1] * float(np.log(2 * np.pi))) / 2)


def gaussian_step(X, weights, priors, means, covariances):
    """The new priors, means and covariances."""
    shares = gaussian_posteriors(X, priors, means, covariances)[0] * weights[:, None]
    sizes = shares.sum(axis=0)
    shares /= sizes
    means = shares.T @ X
    if covariances.ndim == 2:
        return sizes / sizes.sum(), means, shares.T @ (X * X) - means * means
    scatter = [((X - mean).T * w) @ (X - mean) for mean, w in zip(means, shares.T, strict=True)]
    return sizes / sizes.sum(), means, np.array(scatter)


def marginal_log_densities(X, means, covariances):
    """Of each row's known cells, in each component. `covariances` holds a matrix for each."""
    densities = np.zeros((len(X), len(means)))
    for known, rows in _patterns(X):
        for c, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            block, deviations = covariance[np.ix_(known, known)], X[rows][:, known] - mean[known]
            squares = (deviations.T * np.linalg.solve(block, deviations.T)).sum(axis=0)
            densities[rows, c] = -(squares + np.linalg.slogdet(2 * np.pi * block)[1]) / 2
    return densities


def conditional_moments(X, shares, mean, covariance):
    """The rows with their gaps' conditional means, and the weighted conditional covariance."""
    filled, lost = X.copy(), np.zeros_like(covariance)
    for known, rows in _patterns(X):
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known])
        filled[rows] = mean + (X[rows][:, known] - mean[known]) @ slopes
        lost += shares[rows].sum() * (covariance - covariance[:, known] @ slopes)
    return filled, lost


def gappy_step(X, shares, means, covariances):
    """The new priors, means and full covariances, from weighted posteriors of rows with gaps."""
    sizes, new_means, new_covariances = shares.sum(axis=0), [], []
    for w, mean, covariance in zip((shares / sizes).T, means, covariances, strict=True):
        filled, lost = conditional_moments(X, w, mean, covariance)
        new_means.append(w @ filled)
        new_covariances.append((filled - w @ filled).T * w @ (filled - w @ filled) + lost)
    return sizes / sizes.sum(), np.array(new_means), np.array(new_covariances)


def _patterns(X):
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    return ((known, np.flatnonzero(which == i)) for i, known in enumerate(patterns))


def one_hot(codes, n_levels):
    """A column for each level of each item. A negative code is a missing cell."""
    items = np.repeat(np.arange(len(n_levels)), n_levels)
    levels = np.concatenate([np.arange(count) for count in n_levels])
    return (codes[:, items] == levels).astype(float)


def latent_posteriors(indicators, priors, probabilities):
    """`probabilities` has a row for each level and a column for each class."""
    return bayes(np.log(priors) + indicators @ np.log(np.maximum(probabilities, 1e-250)))


def latent_step(indicators, n_levels, weights, priors, probabilities, alpha=0):
    """The new priors and probabilities."""
    shares = latent_posteriors(indicators, priors, probabilities)[0] * weights[:, None]
    counts = indicators.T @ shares + alpha
    totals = np.add.reduceat(counts, np.cumsum(n_levels) - n_levels)
    return shares.sum(axis=0) / weights.sum(), counts / np.repeat(totals, n_levels, axis=0)
