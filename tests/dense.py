"""The paper's equations with dense matrices and MNE's whitener, for tests to compare with."""

import mne
import numpy as np
from scipy import optimize

# The options under which the package has these sources and this noise, and then this very model.
PLAIN = dict(loose=0, depth=None, noise_priors=[], calibration=None)
PAPER = PLAIN | dict(stationary=True)


class Dense:
    """Fixed dipoles, and noise that is the head's covariance times one weight."""

    def __init__(self, head):
        self.whitener = mne.cov.compute_whitener(head.noise_cov, head.info, pca=True)[0]
        fixed = mne.convert_forward_solution(head.fwd, force_fixed=True)
        self.gain = self.whitener @ fixed["sol"]["data"]
        to_mri = mne.transforms.invert_transform(fixed["mri_head_t"])
        self.positions = mne.transforms.apply_trans(to_mri, fixed["source_rr"])

    def whiten(self, evoked):
        return self.whitener @ evoked.data

    def posterior(self, evoked, source_covariance, noise_weight):
        """Return the mean (n_locations, n_times) and the variance (n_locations,)."""
        cross = source_covariance @ self.gain.T
        noise = noise_weight / evoked.nave * np.eye(len(self.gain))
        kernel = cross @ np.linalg.inv(self.gain @ cross + noise)
        return kernel @ self.whiten(evoked), source_covariance.diagonal() - (kernel * cross).sum(1)

    def components(self, source_covariances):
        return [np.eye(len(self.gain)), *(self.gain @ q @ self.gain.T for q in source_covariances)]


def maximum_likelihood(folds):
    """Maximise over shared weights, by SciPy, the likelihood of (samples, components) pairs."""
    power = np.mean(np.hstack([samples for samples, _ in folds]) ** 2)

    def cost(log_weights):
        total = 0.0
        for samples, components in folds:
            shares = zip(np.exp(log_weights), components, strict=True)
            covariance = power * len(samples) * sum(w * q / q.trace() for w, q in shares)
            total += samples.shape[1] * np.linalg.slogdet(2 * np.pi * covariance)[1]
            total += np.sum(samples * np.linalg.solve(covariance, samples))
        return total / 2

    count = len(folds[0][1])
    options = dict(ftol=1e-14, gtol=1e-6)
    return -optimize.minimize(cost, np.zeros(count), bounds=[(-25, 5)] * count, options=options).fun
