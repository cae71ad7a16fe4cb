"""
Valid and invalid fMRI priors
=============================

An fMRI map may show places that the EEG does not see, and miss some that it does. Give each
cluster a weight of its own, and the data can tell the valid from the invalid.
"""

# %%
# The clusters of a real map
# --------------------------
# nilearn ships a map of left against right button presses. Its two tails hold the hand areas of
# the two hemispheres.

# sphinx_gallery_thumbnail_number = 3
import mne
import numpy as np
from nilearn.datasets import load_sample_motor_activation_image

import mne_reml
from mne_reml import viz
from mne_reml.priors import FMRI, Focal
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi64")
drawing = {"subjects_dir": head.subjects_dir}

image = load_sample_motor_activation_image()
options = {"threshold": 6.0, "min_size": 100, "subjects_dir": head.subjects_dir}
valid = FMRI(image, tail=1, name="left hand", **options)
invalid = FMRI(image, tail=-1, name="right hand", **options)


def as_label(cluster):
    """Turn a cluster's map, which has one value a source, into a label to outline."""
    left, right = head.fwd["src"]
    in_left, in_right = np.split(cluster.where > 0, [left["nuse"]])
    return mne.BiHemiLabel(
        mne.Label(left["vertno"][in_left], hemi="lh"),
        mne.Label(right["vertno"][in_right], hemi="rh"),
    )


drawing["outlines"] = {
    f"fMRI, {prior.name}": [as_label(cluster) for cluster in prior.split(head.fwd)]
    for prior in (valid, invalid)
}

# %%
# Only the left hand moves in our simulation, so the source is in the right hemisphere.

cov = mne.make_ad_hoc_cov(head.info, std={"eeg": 10e-6})
patch = Patches(at=(0.038, -0.022, 0.055), radius=0.008, waveforms=np.hanning(60))
simulator = Simulator(head.info, head.fwd, patch, noise=cov, nave=100)
evoked, truth, centres = simulator(0)
drawing["time"] = truth.get_peak()[1]
viz.plot_surface(truth, title="Simulated truth, at its peak", **drawing)

# %%
# Which clusters do the data support?
# -----------------------------------
# Always keep a prior that covers the whole brain, such as ``"identity"``, for whatever the fMRI
# missed.

models = mne_reml.every_subset([valid, invalid], keep=["identity"])
table = mne_reml.compare_priors(evoked, head.fwd, models, noise_cov=cov)
viz.plot_evidence(table)

# %%
# With both maps in the model, the estimate follows the one that fits.

both = table.estimate("identity + left hand + right hand")
viz.plot_surface(both, title="Posterior mean with both maps", **drawing)
viz.plot_weights(both.fit)

# %%
# With the invalid map alone, it falls back on the minimum norm.

misled = table.estimate("identity + right hand")
viz.plot_surface(misled, title="Posterior mean with the invalid map alone", **drawing)

near = np.linalg.norm(simulator.positions - centres[0], axis=1) < 0.02
print("Share of the estimate's power within 20 mm of the truth:")
for name in table.names:
    power = np.sum(table.estimate(name).data ** 2, axis=1)
    print(f"  {name:<36}{power[near].sum() / power.sum():4.0%}")

# %%
# As hints to the focal prior
# ---------------------------
# The focal prior takes clusters as hints of where to look. It learns how far to trust each, and
# can still put a source anywhere.

priors = [Focal(prefer=[valid, invalid]), "identity"]
stc = mne_reml.apply_inverse(evoked, head.fwd, priors, noise_cov=cov)
for name, trust in stc.fit.hint_trust.items():
    print(f"Trust in {name}: {trust:.2f}")
viz.plot_surface(stc, "probability", **drawing)
