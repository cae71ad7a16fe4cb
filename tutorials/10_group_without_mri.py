"""
From a folder of EEG recordings to a group result
=================================================

Go from ten people's trials, with no MRI, to the sources that they share, a table and a methods
paragraph.

The recordings are of people looking at pictures, from Henri Begleiter's *EEG Database* in the UCI
Machine Learning Repository (Zhang et al., 1995). Nothing is downloaded. The repository has a text
file for each trial: gather a subject's in an ``mne.EpochsArray``, in volts, and save that as
``sub-01-epo.fif``. Or use epochs of your own, and change the times below. The environment variable
``MNE_REML_GROUP_DATA`` names the folder.
"""

# %%
# Read the trials
# ---------------
# These start with the picture, so they have no baseline. Nothing has arrived in the cortex in the
# first 50 ms, which we subtract. The trials show their own noise, so there is no covariance to
# compute, and the fit sets spikes and flat channels aside by itself.

# sphinx_gallery_thumbnail_number = 2
import os
from pathlib import Path

import mne

import mne_reml
from mne_reml import viz

mne.set_log_level("warning")
files = sorted(Path(os.environ["MNE_REML_GROUP_DATA"]).glob("sub-*-epo.fif"))
names = [file.name.removesuffix("-epo.fif") for file in files]
trials = [mne.read_epochs(file).crop(0, 0.3).apply_baseline((0, 0.05)) for file in files]

# %%
# A head without an MRI
# ---------------------
# All wore the same cap, so one template head serves. With digitised electrodes, make one for each
# subject and pass the list of their forward models. The coarse spacing keeps this tutorial short;
# leave it out in a study.

head = mne_reml.datasets.template_head(trials[0].info, "ico3")
viz.plot_head(head)

# %%
# Fit the group
# -------------
# Each subject is fitted alone, and then again under a prior from the others. We fit the whole
# response, and ask about its N1 afterwards. To save time we skip the calibration, which leaves the
# intervals too narrow. Leave out ``calibration=`` in a study.

group = mne_reml.apply_group(trials, head.fwd, names=names, tmin=0.05, calibration=None)
print(group.subject_table().to_string(index=False, float_format="{:.2f}".format))

# %%
# Look here for a subject whose fit did not converge, or explains far less than the others', and
# at the channels that were set aside.
#
# The population
# --------------
# Above 5, the log Bayes factor says that the population has a response. Each outline holds the
# place that the subjects' sources scatter about.

mean = group.mean
print(f"Log Bayes factor of a response: {mean.fit.response_log_bf:.1f}")
regions = mean.credible_regions(0.95)
viz.plot_surface(mean, time=0.165, outlines=regions, subjects_dir=head.subjects_dir)

# %%
# The table
# ---------
# A source's moment is the mean over all subjects, and counts as zero in those that do not show it.
# Positions are in millimetres, and the rest in SI units.

n1 = {"tmin": 0.14, "tmax": 0.2}
table = mean.source_table(**n1)
columns = ["mni_x_mm", "mni_y_mm", "mni_z_mm", "probability", "n_subjects", "radius"]
columns += ["peak_latency", "peak_moment"]
print(table[columns].to_string(index=False, float_format="{:.3g}".format))

# %%
# Each subject's values
# ---------------------
# For statistics of your own, take labels and a window that you chose beforehand. Each subject has a
# row for each label, with a standard error.

labels = {
    "left": head.label((-45, -70, -10), 25),
    "right": head.label((45, -70, -10), 25),
}
frame = mean.time_average(**n1).label_time_course(labels).to_data_frame()
print(frame.head(6).to_string(index=False))

# %%
# The methods
# -----------
# Add how the data were recorded and cleaned. :doc:`/groups` goes on to conditions, two groups and
# covariates, and :doc:`mne-reml group </command-line>` does all this without a script.

print(mean.methods_paragraph())
