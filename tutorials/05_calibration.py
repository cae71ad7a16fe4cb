"""
What calibration does, and the trap of pooled coverage
======================================================

A 95% interval should hold the truth 95% of the time. A model's own intervals do so only if the
model is right. Calibration measures on simulations how often they do, and corrects their width.
"""

# %%
# A wrong model
# -------------
# The identity prior expects a little current everywhere. We give it one to three focal patches,
# seen through a forward model that is slightly off.

import matplotlib.pyplot as plt
import mne
import numpy as np

import mne_reml
from mne_reml import viz
from mne_reml.simulation import Patches, Simulator

mne.set_log_level("warning")
head = mne_reml.datasets.template_head("biosemi64")
error = mne_reml.ForwardError()
simulator = Simulator(head.info, head.fwd, Patches((1, 3)), snr=(0, 10), forward_error=error)
cov = simulator.noise_cov
model = mne_reml.make_inverse_model(head.info, head.fwd, ["identity"], noise_cov=cov)
calibration = mne_reml.calibrate(model, simulator)

# %%
# The trap
# --------
# Pooled over all vertices, the raw intervals look too *wide*, because nearly all vertices are
# silent and easy to cover. At the prominent ones, which are those that anyone reports, they are
# too *narrow* at the high levels that anyone uses.

fig, axes = plt.subplots(2, figsize=(6.6, 6.4), layout="constrained")
viz.plot_calibration(calibration, "vertices", ax=axes[0], show=False)
viz.plot_calibration(calibration, "vertices, prominent", ax=axes[1], show=False)
axes[0].set_title("Pooled over all vertices")
axes[1].set_title("Where the estimate is at least half of its peak")
plt.show()

# %%
# A correction that aimed at the pooled figure would shrink every interval. mne_reml instead
# calibrates separately by how prominent a value is in the estimate.
#
# Check on new simulations
# ------------------------
# We compare three kinds of 95% interval, at the time of the estimate's peak: raw, shrunk by one
# factor until their pooled coverage is right, and calibrated.

model = mne_reml.make_inverse_model(
    head.info, head.fwd, ["identity"], noise_cov=cov, calibration=calibration
)
cases = []
for seed in range(1000, 1100):
    evoked, truth, _ = simulator(seed)
    stc = model.apply(evoked)
    _, time = stc.get_peak()
    stc, truth = stc.crop(time, time), truth.crop(time, time)
    bounds = *stc.credible_interval(0.95, calibrated=False), *stc.credible_interval(0.95)
    cases.append([estimate.data[:, 0] for estimate in (truth, stc, *bounds)])
true, mean, _, raw_upper, lower, upper = np.swapaxes(cases, 0, 1)

misfit = np.abs(true - mean) / (raw_upper - mean)  # up to 1 inside the raw interval
holds = {
    "raw": misfit <= 1,
    "shrunk to the pooled figure": misfit <= np.quantile(misfit, 0.95),
    "calibrated": (lower <= true) & (true <= upper),
}
prominent = np.abs(mean) >= np.abs(mean).max(axis=1, keepdims=True) / 2
print(f"{'coverage at 95%':<30}{'pooled':>8}{'prominent':>11}{'truly active':>14}")
for name, held in holds.items():
    # Each simulation counts equally, however many of its vertices are selected.
    at_peaks, at_sources = (held.mean(axis=1, where=mask).mean() for mask in (prominent, true != 0))
    print(f"{name:<30}{held.mean():8.1%}{at_peaks:11.1%}{at_sources:14.1%}")

# %%
# The last column is one that no method can promise: it selects by the truth, which the user of an
# estimate does not know. A source that the prior misses is not covered, however the intervals are
# calibrated. The remedy for that is a better prior.
#
# Which simulations?
# ------------------
# A calibration holds for the population that it was fitted on. The default, ``calibration="auto"``,
# simulates the kind of activity that your data support. If you know more, pass your own simulator
# to :func:`~mne_reml.calibrate` as above, and keep the result with ``calibration.save``.
# See :doc:`/intervals` for what is promised.

print(calibration)
