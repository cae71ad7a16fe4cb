"""The posterior mean of labels' currents under a rhythm's prior, and what leaks into it."""

import numpy as np
from scipy import sparse

from ..core.posterior.unseen import block_diagonal
from ..core.rhythm.contrast import SOURCE
from .rhythm import RhythmFit


def label_filters(
    fit: RhythmFit, rows: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return filters (n_labels, m) for weighted sums (n_labels, n_locations) of the currents.

    Also returned, each (n_labels, n_labels), are the share of each output's power that comes from
    each label, and the outputs' correlation; both under the prior, whose sources are independent.
    """
    lead, axes, size = fit.model.workspace.lead, fit.model.lobes.axes, fit.model.size
    gain, variances, n_outputs = lead.gain[:, :, :size], fit.variances, lead.readout.shape[1]
    outputs = sparse.kron(rows, sparse.eye_array(n_outputs), "csr")
    mixing = block_diagonal(variances[:, None, None] * (lead.readout @ axes @ axes.swapaxes(1, 2)))
    cross = outputs @ mixing @ gain.reshape(-1, size)
    covariance = fit.components[fit.kinds != SOURCE].sum(axis=0)
    patterns = [pair for own in fit.found for pair in own.patterns()]
    for currents, fields in patterns:
        cross += outputs @ currents @ fields.T
        covariance += fields @ fields.T
    filters = np.linalg.solve(covariance, cross.T).T.reshape(rows.shape[0], n_outputs, size)
    main = np.linalg.eigh(filters @ covariance @ filters.swapaxes(1, 2))[1][:, :, -1]
    main *= np.copysign(1, main.sum(axis=1, keepdims=True))
    filters = np.einsum("lo,lom->lm", main, filters)
    seen = (gain.reshape(-1, size) @ filters.T).reshape(len(gain), 3, -1)
    passed = variances[:, None] * np.sum((axes.swapaxes(1, 2) @ seen) ** 2, axis=1)
    for source, (_, fields) in zip(fit.sources, patterns, strict=True):
        passed[source.centres] += np.outer(source.mass, np.sum((filters @ fields) ** 2, axis=1))
    shared = filters @ covariance @ filters.T
    powers = np.maximum(shared.diagonal(), 1e-150)
    leakage = ((rows != 0).astype(float) @ passed).T / powers[:, None]
    return filters, leakage, shared / np.sqrt(np.outer(powers, powers))
