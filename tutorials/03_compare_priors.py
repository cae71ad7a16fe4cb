"""
Combining and comparing priors
==============================

Give several priors at once and let ReML weigh them. Then ask which of them the data support.
"""

# %%
# One patch, in MEG
# -----------------

# sphinx_gallery_thumbnail_number = 4
import mne
import numpy as np

import mne_reml
from mne_reml import viz
from mne_reml.priors import Location, Smoothness
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("ctf151")
drawing = {"subjects_dir": head.subjects_dir}

patch = Patches(at=(-0.044, -0.020, 0.046), radius=0.012, waveforms=np.hanning(60))
evoked, truth, centres = Simulator(head.info, head.fwd, patch, noise=head.noise_cov, nave=40)(0)
viz.plot_surface(truth, title="Simulated truth, at its peak", **drawing)

# %%
# Combine
# -------
# A list of priors is a sum of covariances, each with a non-negative weight that maximises the
# evidence. Here one location prior is right, and the other is in the wrong hemisphere.

valid = head.label(1e3 * centres[0], radius_mm=20, name="valid")
invalid = head.label((44, -20, 46), radius_mm=20, name="invalid")
priors = ["identity", Smoothness(0.008), Location(valid), Location(invalid)]

stc = mne_reml.apply_inverse(evoked, head.fwd, priors, noise_cov=head.noise_cov)
viz.plot_weights(stc.fit)

# %%
# A prior that does not help gets a weight near zero, so it does little harm.

viz.plot_surface(stc, outlines=[valid, invalid], **drawing)

# %%
# Compare
# -------
# The evidence is the probability of the data under a model. A model pays for each weight that it
# fits, so a useless prior gains next to nothing. :func:`~mne_reml.every_subset` and
# :func:`~mne_reml.leave_one_out` write such dicts of models for you.

models = {
    "identity": ["identity"],
    "smoothness": ["smoothness"],
    "identity + invalid": ["identity", invalid],
    "identity + valid": ["identity", valid],
    "identity + valid + invalid": ["identity", valid, invalid],
    "identity + focal": ["identity", "focal"],
}
table = mne_reml.compare_priors(evoked, head.fwd, models, noise_cov=head.noise_cov)
print(table)
viz.plot_evidence(table)

# %%
# Any two models can be set against each other.

pair = "identity + valid", "identity + invalid"
print(f"log Bayes factor {table.log_bayes_factor(*pair):.1f}: {table.strength(*pair)}")

# %%
# Average
# -------
# You need not choose. The average over models weighs each by its probability, and its variance
# includes their disagreement.

viz.plot_surface(table.average(), **drawing)
