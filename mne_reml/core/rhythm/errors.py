"""The error of a mean over blocks of data, when there are fewer blocks than values."""

import numpy as np
from scipy.linalg import block_diag

# Rhythms come in bursts, so the best seen fields vary more than Gaussian samples' would. The
# variance may grow with these powers of how well each is seen.
_TILTS = (0.0, 0.125, 0.25, 0.375, 0.5)
_TRUSTS = np.r_[0.0, np.geomspace(0.01, 3, 8)]  # in the blocks' own covariance, beside that
_WILD = 1.5  # times the usual variance over all values, beyond which a block is weighed down


def steady_weights(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Weigh blocks (K, J) of ``counts`` (K,) segments; an artefact's counts for less."""
    spreads = counts * np.mean((values - np.median(values, axis=0)) ** 2, axis=1) + 1e-300
    return counts * np.minimum(_WILD * np.median(spreads) / spreads, 1)


def errors_of_means(
    values: list[np.ndarray], counts: list[np.ndarray], strengths: np.ndarray
) -> list[np.ndarray]:
    """Return the covariance (J, J) of each condition's mean over its blocks (K, J).

    The blocks hold ``counts`` (K,) segments. Gaussian samples would make the values white, and
    ``strengths`` (J,) say how well each is seen. The conditions' errors differ only in size. Their
    shape is the blocks' covariance, shrunk so that it best predicts each block from the others.
    """
    roots = [np.sqrt(own / own.sum()) for own in counts]
    bases = [np.linalg.svd(own[None])[2][1:] for own in roots]  # of the contrasts between blocks
    each = [
        basis @ (root[:, None] * own) for basis, root, own in zip(bases, roots, values, strict=True)
    ]
    # The median over the values, so that a burst in a few of them does not set the size.
    sizes = [max(np.median(np.mean(own**2, axis=0)), 1e-12) for own in each]
    contrasts = np.vstack([own / np.sqrt(size) for own, size in zip(each, sizes, strict=True)])
    # Each block against the mean of the others, which is orthogonal to their contrasts.
    held = block_diag(*(basis / np.linalg.norm(basis, axis=0) for basis in bases))
    count, size = contrasts.shape
    best = -np.inf, np.ones(size), 0.0
    for tilt in _TILTS:
        shape = strengths**tilt
        shape *= max(np.mean(contrasts**2 / shape), 1e-300)
        gram, axes = np.linalg.eigh(contrasts / shape @ contrasts.T)
        loadings, gram = (axes.T @ held) ** 2, np.maximum(gram, 0)
        for trust in _TRUSTS / count:
            inverse = 1 / (1 + trust * gram)
            # The determinant and the misfit without one block follow from those with all.
            kept = inverse @ loadings
            scale = max(np.mean((gram * inverse) @ loadings / kept) / size, 1e-300)
            volume = np.log(shape).sum() - np.log(inverse).sum() + np.log(kept).mean()
            if (score := -volume - size * np.log(scale)) > best[0]:
                best = score, scale * shape, scale * trust
    # The few directions in which whole rhythms wax and wane hardly count in that choice, yet
    # decide most tests. So what stands out of the blocks' covariance is not shrunk.
    _, shape, trust = best
    gram, axes = np.linalg.eigh(contrasts / shape @ contrasts.T)
    trusts = np.maximum(trust, (1 - np.median(gram) / np.maximum(gram, 1e-300)) / count)
    loud = axes.T @ contrasts
    error = np.diag(shape) + loud.T * trusts @ loud
    return [own * error for own in sizes]
