"""
Credible regions for EEG, on the cortex and in a volume
=======================================================

How well can 32 electrodes and a spherical head model locate a source? A credible region answers
for the recording at hand.
"""

# %%
# On the cortex
# -------------
# The template head's conductor is four concentric spheres. For your own EEG without an MRI, pass
# :func:`mne.make_sphere_model` to :func:`mne.make_forward_solution`. We simulate a strong source
# and a weak one.

# sphinx_gallery_thumbnail_number = 1
import mne
import numpy as np

import mne_reml
from mne_reml import viz
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi32")
subjects_dir = head.subjects_dir

strong = Patches(at=(-0.040, 0.020, 0.040), radius=0.006, amplitude=80e-9)
weak = Patches(at=(0.045, -0.060, 0.035), radius=0.006, amplitude=30e-9)
simulator = Simulator(head.info, head.fwd, [strong, weak], noise=head.noise_cov, nave=150)
evoked, truth, centres = simulator(0)

# %%
# No amount of data removes the error of the head model. Say how large you think it is, and the
# regions allow for it. A sphere and template electrode positions deserve more than the
# default, :meth:`ForwardError.usual <mne_reml.ForwardError.usual>`.

error = mne_reml.ForwardError(shift=0.008, rotation=3.0, amplitude=0.4)
stc = mne_reml.apply_inverse(evoked, head.fwd, noise_cov=head.noise_cov, forward_error=error)

for count, chance in enumerate(stc.fit.n_sources):
    if chance >= 0.01:
        print(f"P({count} sources) = {chance:.2f}")
regions = stc.credible_regions(0.95)
for region in regions:
    print(region)

# %%
# The colours show where the model itself puts the sources. The regions are for their centres, and
# allow for the forward error too.

brain = viz.plot_brain(
    stc, "probability", outlines=regions, subjects_dir=subjects_dir, time_viewer=False
)

# %%
# Regions are nested across levels. A region's level is conditional on its source existing;
# ``region.probability`` is the chance that it does. A region is drawn faintly if that is below
# 0.5, and not at all below 0.2.

outlines = {f"{level:.0%} regions": stc.credible_regions(level) for level in (0.99, 0.5)}
viz.plot_surface(
    (truth**2).mean().sqrt(),
    title="Simulated truth, as its RMS over time",
    outlines=outlines,
    views="lateral",
    subjects_dir=subjects_dir,
)

# %%
# In a volume
# -----------
# On a grid each current has three components, and the estimate is a vector estimate.

grid = mne_reml.datasets.template_head("biosemi32", spacing=10.0)
source = Patches(at=(0.040, -0.020, 0.040), radius=0.004, amplitude=50e-9)
evoked, truth, centres = Simulator(grid.info, grid.fwd, source, noise=grid.noise_cov, nave=100)(0)
stc = mne_reml.apply_inverse(evoked, grid.fwd, noise_cov=grid.noise_cov, forward_error=error)

viz.plot_volume(stc, grid.fwd["src"], "mean", subjects_dir=subjects_dir)

# %%
# The slices through the region meet at the grid point nearest to the true centre.

print(*stc.credible_regions(0.95), sep="\n")
print("True centre (mm):", np.round(1e3 * centres[0]).tolist())
viz.plot_volume(stc, grid.fwd["src"], "regions", initial_pos=centres[0], subjects_dir=subjects_dir)
