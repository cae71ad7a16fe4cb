"""
Writing your own prior
======================

A prior is a covariance between source locations, known up to a scale. Write one method that
returns it. Its weight, the orientations, depth weighting, intervals and evidence come for free.
"""

# %%
# A prior of mirror symmetry
# --------------------------
# Suppose that activity at one place comes with the same activity at its mirror image. A
# covariance can be given as variances, as a sparse matrix, or as a factor F that stands for F Fᵀ.
# A factor is always a valid covariance, so it is the safest.

# sphinx_gallery_thumbnail_number = 2
import mne
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

import mne_reml
from mne_reml import viz
from mne_reml.priors import LowRank, Prior
from mne_reml.simulation import Patches, Simulator


class Bilateral(Prior):
    """Each location is active together with the one nearest to its mirror image."""

    def covariance(self, context):
        positions = context.positions  # (n_locations, 3), in metres and the MRI frame
        _, twins = KDTree(positions).query(positions * [-1, 1, 1])
        own = sparse.eye_array(len(positions), format="csr")
        return LowRank(own + own[twins].T)  # one column a pair


# %%
# Several weights from one prior
# ------------------------------
# Return a dict, and each entry gets a weight of its own. This prior cuts the brain into slabs
# from back to front, and lets the data say which are active.


class Slabs(Prior):
    """Independent currents, with one variance for each slab."""

    def __init__(self, n_slabs):
        self.n_slabs = n_slabs

    def covariance(self, context):
        order = np.argsort(context.positions[:, 1])
        slabs = np.array_split(order, self.n_slabs)
        locations = np.arange(len(order))
        return {str(i + 1): np.isin(locations, slab) for i, slab in enumerate(slabs)}


# %%
# Let the data judge
# ------------------
# We simulate two mirrored patches with one time course.

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi64")
wave = np.hanning(60)
pair = Patches(at=[(-0.045, -0.070, 0.010), (0.045, -0.070, 0.010)], radius=0.012, waveforms=wave)
evoked, truth, _ = Simulator(head.info, head.fwd, pair, noise=head.noise_cov, nave=200)(0)

models = mne_reml.every_subset([Bilateral(), Slabs(4)], keep=["identity"])
table = mne_reml.compare_priors(evoked, head.fwd, models, noise_cov=head.noise_cov)
viz.plot_evidence(table)

# %%
# Each prior beats the identity alone. Together, the slab that holds both patches takes the weight.

stc = table.estimate("identity + bilateral + slabs")
viz.plot_weights(stc.fit)
viz.plot_surface(stc, subjects_dir=head.subjects_dir)

# %%
# Mistakes are caught
# -------------------
# What a prior returns is checked before any fit.


class Negative(Prior):
    def covariance(self, context):
        return -np.ones(len(context.positions))


try:
    mne_reml.apply_inverse(evoked, head.fwd, [Negative()], noise_cov=head.noise_cov)
except ValueError as error:
    print(error)

# %%
# A prior that looks at the data must set ``uses_data = True`` and read ``context.samples``. It is
# then built on one half of the samples and scored on the other, so that it cannot win a comparison
# by having seen the answer. See :class:`~mne_reml.priors.Prior` and
# :class:`~mne_reml.priors.Context`.
