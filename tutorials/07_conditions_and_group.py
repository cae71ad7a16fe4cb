"""
Conditions, contrasts and a group
=================================

Estimate two conditions under one prior, contrast them with a band, and carry the uncertainty to
the mean over subjects.
"""

# %%
# Simulate a study
# ----------------
# In every subject, attention strengthens a response in the left hemisphere by an amount that
# varies between subjects. A response on the right does not change.

# sphinx_gallery_thumbnail_number = 2
import mne
import numpy as np

import mne_reml
from mne_reml import viz
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi64")
places = np.array([(-0.044, -0.020, 0.046), (0.044, -0.069, 0.006)])
labels = {"Left": head.label(1e3 * places[0], 20), "Right": head.label(1e3 * places[1], 20)}
wave = np.exp(-0.5 * ((np.arange(1, 61) / head.info["sfreq"] - 0.13) / 0.03) ** 2)
rng = np.random.default_rng(0)


def record_subject():
    gains = {"attended": rng.normal(2.0, 0.25), "ignored": 1.0}
    evokeds = {}
    for name, gain in gains.items():
        sources = Patches(at=places, n_dipoles=3, amplitude=40e-9, waveforms=[gain * wave, wave])
        simulator = Simulator(head.info, head.fwd, sources, noise=head.noise_cov, nave=200)
        evokeds[name] = simulator(rng).evoked
    return evokeds


# %%
# One subject
# -----------
# Separate fits would learn separate priors, and their estimates would differ for that reason
# alone. :meth:`~mne_reml.InverseModel.apply_conditions` learns one prior from all conditions.
# As in MNE, the sign of a label's course follows the label's dominant normal.

model = mne_reml.make_inverse_model(head.info, head.fwd, noise_cov=head.noise_cov)
conditions = model.apply_conditions(record_subject())
print(conditions)

fig = viz.plot_time_courses(conditions["ignored"].label_time_course(labels), show=False)
fig.suptitle("Ignored")

# %%
# A contrast is an estimate like any other. Its band allows for what the conditions share, and a
# log Bayes factor above 5 says that they differ somewhere.

contrast = conditions.contrast("attended", "ignored")
print(f"Log Bayes factor of a difference: {contrast.fit.response_log_bf:.0f}")

# %%
# To ask where and when they differ, use simultaneous bands, which hold for all times and labels at
# once. The spans in which they exclude zero need no further correction; there may be none.

difference = contrast.label_time_course(labels)
fig = viz.plot_time_courses(difference, simultaneous=True, show=False)
fig.suptitle("Attended less ignored")
print(difference.spans(0.95))

# %%
# If you chose a window beforehand, its average is the more sensitive test. The interval allows for
# the correlation between its samples.

effect = contrast.time_average(0.10, 0.16).label_time_course(labels)
lower, upper = (1e9 * bound[:, 0] for bound in effect.credible_interval(0.95))
for name, mean, low, high in zip(effect.names, 1e9 * effect.data[:, 0], lower, upper, strict=True):
    print(f"{name}: {mean:.2f} nA·m, 95% interval {low:.2f} to {high:.2f}")

# %%
# The group
# ---------
# :func:`~mne_reml.group_mean` averages separate fits. Its bands hold the spread between subjects,
# each one's own uncertainty, and the bias that they share, which it judges from the first subject's
# calibration. To fit the subjects together, and get regions for the population, see
# :doc:`10_group_without_mri`.
#
# Our subjects share the template's cortex. Real ones are first brought to one subject with
# ``stc.morph(mne.compute_source_morph(fwd["src"], ...))``, which keeps the uncertainty.

contrasts = [
    model.apply_conditions(record_subject()).contrast("attended", "ignored") for _ in range(12)
]
group = mne_reml.group_mean(contrasts)
fig = viz.plot_time_courses(group.label_time_course(labels), simultaneous=True, show=False)
fig.suptitle("Attended less ignored, mean over subjects")

# %%
# The masked map keeps the locations whose interval excludes zero, with no correction for their
# number.

viz.plot_surface(
    group.time_average(0.10, 0.16), "masked", outlines=labels, subjects_dir=head.subjects_dir
)
