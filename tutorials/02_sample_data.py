"""
MNE's sample data beside dSPM
=============================

Localise the response to a tone in the right ear, first with dSPM and then with ReML. The first
run downloads MNE's sample dataset, which is over a gigabyte.
"""

# %%
# Load the recording
# ------------------

# sphinx_gallery_thumbnail_number = 2
import mne

import mne_reml
from mne_reml import viz

mne.set_log_level("warning")
root = mne.datasets.sample.data_path(update_path=False)
folder, subjects_dir = root / "MEG" / "sample", root / "subjects"

evoked = mne.read_evokeds(folder / "sample_audvis-ave.fif", "Right Auditory", baseline=(None, 0))
evoked.pick("meg")
fwd = mne.read_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif")
cov = mne.read_cov(folder / "sample_audvis-cov.fif")
print(evoked)

# %%
# dSPM
# ----
# dSPM divides a minimum-norm estimate by its noise level. The map says where the signal stands
# out from noise. Its width is mostly that of the method's blur, and says little about how large
# the source is or how well it is located.

operator = mne.minimum_norm.make_inverse_operator(evoked.info, fwd, cov)
dspm = mne.minimum_norm.apply_inverse(evoked, operator, lambda2=1 / 9, method="dSPM")
_, latency = dspm.get_peak(hemi="lh", tmin=0.06, tmax=0.15)
peak = dspm.copy().crop(latency, latency).data.max()

brain = dspm.plot(
    subjects_dir=subjects_dir,
    hemi="split",
    initial_time=latency,
    time_label=lambda time: f"{1e3 * time:.1f} ms",
    clim={"kind": "value", "lims": [0.4 * peak, 0.6 * peak, peak]},
    size=(900, 420),
    background="white",
    cortex=["#E6E6E6", "#B8B8B8"],
    colormap="YlOrRd",
    time_viewer=False,
    add_data_kwargs={"colorbar_kwargs": {"n_labels": 3, "fmt": "%.1f"}, "time_label_size": 10},
)
brain.add_text(0.02, 0.92, "dSPM, in units of the noise", font_size=9)
brain.show_view(distance=480)

# %%
# ReML
# ----
# The inputs are the same, and there is no ``lambda2``. We fit the window of the response; the
# baseline still informs the noise model.
#
# By default the calibration runs by itself when it is first needed. Asking for it explicitly lets
# us use fewer simulations, to keep this tutorial short. Leave out ``calibration=`` in a study.

window = {"tmin": 0.05, "tmax": 0.15}
model = mne_reml.make_inverse_model(evoked.info, fwd, noise_cov=cov)
calibration = mne_reml.calibrate(model, evoked, n_simulations=40, **window)
stc = mne_reml.apply_inverse(evoked, fwd, noise_cov=cov, calibration=calibration, **window)
print(stc.fit)

regions = [region for region in stc.credible_regions(0.95) if region.probability >= 0.5]
for region in regions:
    print(region)

brain = viz.plot_brain(
    stc, time=latency, outlines=regions, subjects_dir=subjects_dir, time_viewer=False
)

# %%
# The colours are currents, and their sign is the direction through the cortex. Each outline holds
# the centre of one source with 95% probability. A region may come in pieces, since places that
# face each other across a fold are far apart on the inflated surface.
#
# Does the estimate explain the data?
# -----------------------------------
# The residual should be about as large as the noise. If it swells with the response, a source is
# missing or the forward model is wrong.

viz.plot_fit(stc.fit, "grad")
