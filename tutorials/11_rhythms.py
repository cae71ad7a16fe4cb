"""
Rhythms: alpha at rest, and mu and beta in movement
===================================================

Find where alpha rises when the eyes close, and where and when a fist suppresses mu and beta, each
with its uncertainty. No noise covariance is needed.

The recordings are subject 1 of the *EEG Motor Movement/Imagery Dataset* on PhysioNet (Schalk et
al., 2004). Nothing is downloaded. ``mne.datasets.eegbci.load_data`` fetches them: run 1 is rest
with the eyes open, run 2 with them closed, and runs 3, 7 and 11 are fists. Standardise the channel
names, rename the annotations T0, T1 and T2 to ``rest``, ``left`` and ``right``, and save them under
the names below. The environment variable ``MNE_REML_RHYTHM_DATA`` names the folder.
"""

# %%
# Power at rest
# -------------
# Ongoing activity is the signal here, so the model gets no ``noise_cov``. The coarse spacing keeps
# this tutorial short; leave it out in a study.

# sphinx_gallery_thumbnail_number = 2
import os
from pathlib import Path

import mne
import numpy as np

import mne_reml
from mne_reml import viz

mne.set_log_level("warning")
closed, opened, fists = (
    mne.io.read_raw(Path(os.environ["MNE_REML_RHYTHM_DATA"]) / f"S001_{name}_raw.fif")
    for name in ("rest_closed", "rest_open", "fists")
)
head = mne_reml.datasets.template_head(closed.info, "ico3")
model = mne_reml.make_inverse_model(closed.info, head.fwd)

alpha = model.band_power(closed, fmin=8, fmax=13)
print(alpha.fit)
viz.plot_surface(alpha, subjects_dir=head.subjects_dir)

# %%
# Eyes closed over eyes open
# --------------------------
# Conditions in a dict get one prior. Their ratio does not depend on the skull's conductivity, so it
# is far better known than either power. A log Bayes factor above 5 is strong evidence of a change.

rest = model.band_power({"closed": closed, "open": opened}, fmin=8, fmax=13)
ratio = rest.contrast("closed", "open")
print(f"Log Bayes factor: {ratio.fit.response_log_bf:.0f}")
viz.plot_surface(ratio, "masked", subjects_dir=head.subjects_dir)

# %%
# Labels give numbers to report, and spectra.

labels = {
    "occipital": head.label((-15, -90, 0), 25) + head.label((15, -90, 0), 25),
    "left hand": head.label((-42, -18, 55), 20),
    "right hand": head.label((42, -18, 55), 20),
}
print(ratio.label_time_course(labels).to_data_frame().drop(columns="time"))
viz.plot_psd(model.label_psd(closed, labels, fmin=2, fmax=30))

# %%
# A fist against rest
# -------------------
# Beta falls over the hand area of the other hemisphere.

epochs = mne.Epochs(fists, tmin=-2, tmax=4, baseline=None, preload=True)
both = {name: epochs[name] for name in ("right", "rest")}
beta = model.band_power(both, fmin=13, fmax=30, tmin=0.5).contrast("right", "rest")
peak, (lower, upper) = beta.data.argmin(), beta.credible_interval(0.95)
print(
    f"{beta.data[peak, 0]:.2f} of rest, from {lower.data[peak, 0]:.2f} to {upper.data[peak, 0]:.2f}"
)
viz.plot_surface(beta, subjects_dir=head.subjects_dir, views=("lateral", "dorsal"))

# %%
# When does it fall?
# ------------------
# Each cell of this map is compared with the time before the cue, on its own. A cell holds little
# data, so the test of a whole window above is far more sensitive.

freqs, moving = np.array([10, 15, 20, 25]), epochs[["left", "right"]]
maps = model.label_tfr(moving, labels, freqs, n_cycles=freqs * 1.5, decim=120, baseline=(None, -1))
viz.plot_tfr(maps)

# %%
# Courses for connectivity
# ------------------------
# ``courses`` goes straight into mne-connectivity. Leakage alone makes courses correlate, so compare
# any coherence with the second matrix, or use a measure that ignores zero lag.

kernel = model.make_label_kernel(closed, labels, fmin=8, fmax=13)
courses = kernel.apply_epochs(mne.make_fixed_length_epochs(closed, 2.0))
print(courses, kernel.leakage.round(2), kernel.correlation.round(2), sep="\n")
