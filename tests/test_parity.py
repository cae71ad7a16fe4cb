"""With the weights held, the identity prior is MNE's minimum norm."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from mne.minimum_norm import apply_inverse, make_inverse_operator

import mne_reml


def ours(head, evoked, **options):
    model = mne_reml.make_inverse_model(
        evoked.info, head.fwd, "identity", noise_cov=head.noise_cov, calibration=None, **options
    )
    return model.apply(evoked, weights={"identity": 1e-18})


def theirs(head, evoked, stc, method="MNE", **options):
    inverse = make_inverse_operator(evoked.info, head.fwd, head.noise_cov, **options)
    pick_ori = "vector" if stc.data.ndim == 3 else None if options.get("fixed") else "normal"
    return apply_inverse(evoked, inverse, stc.fit.lambda2, method, pick_ori=pick_ori)


@pytest.mark.parametrize("sensors", ["eeg", "meg"])
@pytest.mark.parametrize(
    "loose, depth, pick_ori",
    [(0.2, 0.8, "auto"), (0.6, None, "vector"), (1.0, 0.8, "vector"), (0.0, 0.5, "auto")],
)
def test_orientations_and_depth(both, respond, close, sensors, loose, depth, pick_ori):
    evoked = respond(both)[0].pick(sensors)
    stc = ours(both, evoked, loose=loose, depth=depth, pick_ori=pick_ori)
    options = dict(fixed=True) if loose == 0 else dict(loose=loose)
    expected = theirs(both, evoked, stc, depth=depth, **options)
    assert isinstance(stc, type(expected)) and stc.subject == expected.subject
    close(stc.data, expected.data, 1e-6)
    close(stc.times, expected.times)


def test_volume_and_mixed_spaces(volume, mixed, respond, close):
    for head, loose in [(volume, 1.0), (mixed, dict(surface=0.2, volume=1.0))]:
        evoked = respond(head)[0]
        stc = ours(head, evoked)
        close(stc.data, theirs(head, evoked, stc, loose=loose).data, 1e-6)


@pytest.mark.parametrize("options", [dict(surf_ori=True), dict(force_fixed=True)])
def test_a_converted_forward_gives_the_same(small, respond, close, options):
    evoked = respond(small)[0]
    converted = replace(small, fwd=mne.convert_forward_solution(small.fwd, **options))
    loose = 0 if "force_fixed" in options else 0.2
    close(ours(converted, evoked).data, ours(small, evoked, loose=loose).data, 1e-6)


def test_edits_to_the_gain_are_kept(small, respond, close):
    evoked = respond(small)[0]
    for options in (dict(surf_ori=True), dict(force_fixed=True)):
        head = replace(small, fwd=mne.convert_forward_solution(small.fwd, **options))
        before = ours(head, evoked, depth=None).data
        head.fwd["sol"]["data"] *= -1
        close(ours(head, evoked, depth=None).data, -before, 1e-6)


@pytest.mark.parametrize("where", ["inactive", "active", "covariance"])
def test_projectors_and_bads_from_either_input(both, respond, close, where):
    evoked, cov = respond(both)[0].pick("meg"), both.noise_cov.copy()
    projs = mne.compute_proj_evoked(respond(both, [], seed=1)[0], n_grad=2, n_mag=1, n_eeg=0)
    evoked.info["bads"], cov["bads"] = [evoked.ch_names[3]], [evoked.ch_names[7]]
    if where == "covariance":
        cov["projs"] = projs
    else:
        evoked.add_proj(projs)
    if where == "active":
        evoked.apply_proj()
    head = replace(both, noise_cov=cov)
    stc = ours(head, evoked)
    assert stc.fit.rank == 306 - 2 - 3
    close(stc.data, theirs(head, evoked, stc).data, 1e-6)


def test_meg_with_eeg(both, respond, close):
    """MNE ignores the covariance between the two, so they agree only where there is none."""
    evoked, is_eeg = respond(both)[0], np.array(both.info.get_channel_types()) == "eeg"
    apart = both.noise_cov.copy()
    apart["data"] = apart.data * (is_eeg[:, None] == is_eeg)
    head = replace(both, noise_cov=apart)
    stc = ours(head, evoked)
    close(stc.data, theirs(head, evoked, stc).data, 1e-6)

    # With it, the mean is the dense formula on the whole covariance.
    stc = ours(both, evoked, loose=0, depth=None)
    keep = np.eye(len(is_eeg)) - np.outer(is_eeg, is_eeg) / is_eeg.sum()
    keep = (keep / np.sqrt(both.noise_cov.data.diagonal())[:, None])[:-1]
    gain = keep @ mne.convert_forward_solution(both.fwd, force_fixed=True)["sol"]["data"]
    total = 1e-18 * gain @ gain.T + keep @ both.noise_cov.data @ keep.T / evoked.nave
    close(stc.data, 1e-18 * gain.T @ np.linalg.solve(total, keep @ evoked.data), 1e-5)


@pytest.mark.parametrize("nave", [0.4, 1, 150])
def test_variances_follow_the_dense_formula_at_any_nave(small, respond, close, nave):
    evoked = respond(small, nave=nave)[0]
    evoked.nave = nave
    stc = ours(small, evoked, loose=0, depth=None)
    whitener = mne.cov.compute_whitener(small.noise_cov, small.info, pca=True)[0] * nave**0.5
    gain = whitener @ mne.convert_forward_solution(small.fwd, force_fixed=True)["sol"]["data"]
    covariance = np.linalg.inv(gain.T @ gain + np.eye(gain.shape[1]) / 1e-18)
    close(1e-18 - stc.variance[:, 30], 1e-18 - covariance.diagonal(), 1e-5)
    assert stc.fit.nave == nave and stc.fit.baseline_power == pytest.approx(1, abs=0.2)
