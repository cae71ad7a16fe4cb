"""
From real trials to a sentence for a paper
==========================================

Go from MEG trials to where a source is, when it peaks and how strong it is, each with an interval.
The first run downloads MNE's sample dataset, which is over a gigabyte.
"""

# %%
# Cut the trials
# --------------
# We take the tones in both ears. The trials show their own noise, so there is no covariance to
# compute. The fewer there are, the wider the intervals below.

# sphinx_gallery_thumbnail_number = 2
import mne
import numpy as np

import mne_reml
from mne_reml import viz

mne.set_log_level("warning")
root = mne.datasets.sample.data_path(update_path=False)
folder, subjects_dir = root / "MEG" / "sample", root / "subjects"
fwd = mne.read_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif")

raw = mne.io.read_raw(folder / "sample_audvis_raw.fif")
events = mne.find_events(raw, "STI 014")
raw.pick("meg").load_data().filter(None, 40)
tones, reject = {"left ear": 1, "right ear": 2}, {"grad": 4000e-13, "mag": 4e-12}
epochs = mne.Epochs(raw, events, tones, -0.2, 0.3, decim=3, reject=reject, preload=True)

# %%
# Is there a response?
# --------------------
# In a study, ``apply_inverse(epochs, fwd, **window)`` is all that it takes. Here we ask for half
# the usual simulations, to keep the tutorial short. They add known sources to the noise of these
# very trials.

window = {"tmin": 0.0, "tmax": 0.25}
model = mne_reml.make_inverse_model(epochs.info, fwd)
calibration = mne_reml.calibrate(model, epochs, n_simulations=30, **window)
stc = mne_reml.apply_inverse(epochs, fwd, calibration=calibration, **window)
print(f"{len(epochs)} trials; log Bayes factor of a response: {stc.fit.response_log_bf:.0f}")

# %%
# Where does it come from?
# ------------------------
# Above 5, there is a response. Each source that might explain it has a probability, and a region
# for its centre. The picture draws doubtful ones faintly, and leaves out the least likely.

regions = stc.credible_regions(0.95)
viz.plot_surface(stc, outlines=regions, views="lateral", subjects_dir=subjects_dir)

# %%
# When, and how strongly?
# -----------------------
# A source's moment is the sum of its currents. It is known better than the current at any one
# location, since it does not matter which neighbour carries it.

strongest = regions[0]
viz.plot_time_courses(strongest)

# %%
# The sentence
# ------------
# Each quantity is an :class:`~mne_reml.Interval`: the estimate and two bounds, in SI units. Name
# the peak that you mean by a window that you chose beforehand, here that of the N100m.


def text(interval, factor, unit):
    estimate, lower, upper = (factor * value for value in interval)
    return f"{estimate:.0f} {unit} ({lower:.0f} to {upper:.0f})"


n100 = {"tmin": 0.06, "tmax": 0.14}
for region in regions:
    if region.probability >= 0.5:
        place = ", ".join(f"{1e3 * x:.0f}" for x in region.peak_position)
        latency = text(region.peak_latency(0.95, **n100), 1e3, "ms")
        moment = text(region.peak_amplitude(0.95, **n100), 1e9, "nAm")
        print(f"A source near ({place}) mm, of probability {region.probability:.2f},")
        print(f"    peaks at {latency} with {moment}.")

# %%
# These are 95% intervals, given that the source exists. The moment's is lopsided: a deeper or wider
# source needs much more current for the same field, and the head model may be wrong too.
#
# Any other quantity
# ------------------
# The intervals come from draws: time courses that could be the true one. Any function of a course
# gets an interval in the same way, such as the time at which it first reaches half of its peak.

inside = (stc.times >= 0.04) & (stc.times <= n100["tmax"])


def half_rise(course):
    size = np.abs(course[inside])
    return stc.times[inside][np.argmax(size >= size.max() / 2)]


print("Half of the peak is reached at", text(strongest.interval_of(half_rise), 1e3, "ms"))

# %%
# Can the probabilities be trusted?
# ---------------------------------
# The calibration also counts how often the sources that it finds in its simulations are really
# there. On the diagonal, a probability means what it says. See :doc:`/intervals` for what is
# promised, and :doc:`07_conditions_and_group` for the spans in which two conditions differ.

viz.plot_reliability(stc.calibration)
