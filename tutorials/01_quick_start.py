"""
Quick start
===========

Estimate the sources of an evoked response, and see how sure the estimate is: of the currents, of
where the sources are, and of the time course in a label.
"""

# %%
# Simulate a recording
# --------------------
# With your own data you need an :class:`mne.Forward` and :class:`mne.Epochs`, which show their own
# noise: ``apply_inverse(epochs, fwd)``. An :class:`mne.Evoked` with an :class:`mne.Covariance`
# serves too. Here those come from a template head with 64 electrodes, in which two patches of
# cortex are active.

# sphinx_gallery_thumbnail_number = 4
import mne
import numpy as np

import mne_reml
from mne_reml import viz
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi64")
subjects_dir = head.subjects_dir

times = np.arange(1, 61) / head.info["sfreq"]  # the samples after the baseline
waveforms = [np.exp(-0.5 * ((times - latency) / 0.025) ** 2) for latency in (0.11, 0.15)]
places = [(-0.044, -0.020, 0.046), (0.050, -0.060, 0.010)]  # MNI coordinates, in metres
sources = Patches(at=places, radius=0.009, amplitude=60e-9, waveforms=waveforms)
simulator = Simulator(head.info, head.fwd, sources, noise=head.noise_cov, nave=150)
evoked, truth, centres = simulator(0)

# %%
# Invert
# ------
# There is no regularisation parameter to choose. The default priors are an unknown number of
# focal patches over a distributed background, and the data decide how much of each there is.

stc = mne_reml.apply_inverse(evoked, head.fwd, noise_cov=head.noise_cov)
print(stc.fit)

# %%
# A log Bayes factor above 5 says that there is a response, and not noise alone.

print(f"Log Bayes factor of a response: {stc.fit.response_log_bf:.0f}")
viz.plot_fit(stc.fit)

# %%
# The mean and its spread
# -----------------------
# ``stc`` is an :class:`mne.SourceEstimate`, so ``stc.plot()`` works. It holds the posterior mean
# of the current along the cortical normal, in A·m. :func:`~mne_reml.viz.plot_brain` opens the same
# viewer in nA·m, and can also show the uncertainty.

brain = viz.plot_brain(stc, "mean", time=0.13, subjects_dir=subjects_dir, time_viewer=False)

# %%
# The SD is largest around the sources, because the data cannot say exactly which of several
# neighbours carries the current.

brain = viz.plot_brain(stc, "sd", time=0.13, subjects_dir=subjects_dir, time_viewer=False)

# %%
# Where are the sources?
# ----------------------
# Each source that was found has a probability of existing, and a region that holds its centre
# with 95% probability. The first region or interval that you ask for takes a while: it is
# calibrated on simulations through your own forward model.

regions = stc.credible_regions(0.95)
for region in regions:
    print(region)
print("True centres (mm):", np.round(1e3 * centres).tolist())

brain = viz.plot_brain(
    stc, "probability", outlines=regions, subjects_dir=subjects_dir, time_viewer=False
)

# %%
# Time courses with bands
# -----------------------
# The mean over a label is known much better than the current at any one location, because the
# errors of neighbours cancel. With ``simultaneous=True`` the bands hold at all times and for both
# labels at once, so the spans in which they exclude zero can be reported. Those are shaded.

labels = [
    head.label(1e3 * centres[0], radius_mm=20, name="Left central"),
    head.label(1e3 * centres[1], radius_mm=20, name="Right temporal"),
]
courses = stc.label_time_course(labels)
true_courses = truth.extract_label_time_course(labels, head.fwd["src"], mode="mean_flip")
viz.plot_time_courses(courses, simultaneous=True, truth=true_courses)

# %%
# A source's own moment does not depend on where a label's border runs. Its peak has intervals too,
# as :doc:`09_trials_to_a_sentence` shows on real trials.

viz.plot_time_courses(regions[0], simultaneous=True)
latency = regions[0].peak_latency()
print(f"Peak at {latency.estimate:.3f} s ({latency.lower:.3f} to {latency.upper:.3f})")

# %%
# ``stc.save("name-stc.h5")`` keeps all of this in one file, and
# :func:`mne_reml.viz.add_to_report` puts it in an :class:`mne.Report`.
