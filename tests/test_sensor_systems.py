"""Sensor arrays, references and cleaning, as people use them."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from mne.io.constants import FIFF

import mne_reml

CENTRE = (0.0, 0.012, 0.042)


def invert(head, evoked, priors=None, **options):
    options = {"noise_cov": head.noise_cov, "calibration": None} | options
    return mne_reml.apply_inverse(evoked, head.fwd, priors, **options)


def n_found(stc):
    return sum(region.probability > 0.5 for region in stc.credible_regions())


def with_white_noise(head):
    variances = mne.make_ad_hoc_cov(head.info)
    return replace(
        head, noise_cov=mne.Covariance(np.diag(variances.data), variances.ch_names, [], [], 0)
    )


def cleaned_covariance(head, clean):
    """Pass the noise through a linear cleaning of Evoked objects."""
    root = mne.EvokedArray(np.linalg.cholesky(head.noise_cov.data), head.info)
    root = clean(root).data - clean(mne.EvokedArray(0 * head.noise_cov.data, head.info)).data
    return mne.Covariance(root @ root.T, head.info.ch_names, [], [], 100_000)


@pytest.mark.parametrize("sensors", ["biosemi16", "biosemi256", "ctf275"])
def test_arrays_from_sparse_to_dense(make_head, respond, peak_error, sensors):
    head = make_head(sensors, "ico2")
    evoked, currents = respond(head)
    assert peak_error(invert(head, evoked), currents, head.fwd) < 20


@pytest.mark.parametrize("picks", ["mag", "grad", "meg", "eeg", ["meg", "eeg"]])
def test_any_choice_of_sensor_types(both, respond, peak_error, picks):
    evoked, currents = respond(both, snr=60)
    stc = invert(both, evoked.pick(picks))
    assert peak_error(stc, currents, both.fwd) < 10
    for kind in set(evoked.get_channel_types()):
        assert stc.fit.weights[f"noise {kind}"] == pytest.approx(1, abs=0.35)


def test_unused_channels_are_not_checked(both, respond, close):
    evoked = respond(both)[0]
    head = replace(both, fwd=mne.pick_types_forward(both.fwd, meg=True))
    expected = invert(head, evoked.copy().pick("meg"), "identity")
    derived = mne.set_bipolar_reference(evoked.del_proj(), "Cz", "Pz")
    derived.data[derived.ch_names.index("Fz")] = np.nan
    with pytest.warns(RuntimeWarning, match="31 channels are not in the forward"):
        close(invert(head, derived, "identity").data, expected.data)


@pytest.mark.parametrize("covariance", ["filtered", "regularised", "ad hoc", None])
def test_maxwell_filtered_data(make_head, respond, peak_error, covariance, caplog):
    head = make_head("neuromag", "ico2")
    evoked, currents = respond(head, snr=60)
    root = np.linalg.cholesky(head.noise_cov.data)
    raw = mne.io.RawArray(np.hstack([evoked.data, root]), head.info)
    raw = mne.preprocessing.maxwell_filter(raw, origin=CENTRE, verbose="error")
    data, root = np.split(raw.get_data(), [60], axis=1)
    evoked = mne.EvokedArray(data, raw.info, evoked.tmin, nave=evoked.nave)
    cov = mne.Covariance(root @ root.T, raw.ch_names, [], [], 100_000)
    if covariance == "regularised":
        cov = mne.cov.regularize(cov, raw.info, rank="full")
    cov = {"ad hoc": mne.make_ad_hoc_cov(raw.info), None: None}.get(covariance, cov)
    stc = invert(head, evoked, noise_cov=cov)
    assert stc.fit.rank == mne.compute_rank(raw, "info")["meg"] < 100
    assert stc.fit.weights["noise mag"] + stc.fit.weights.get("white mag", 0) > 0
    assert peak_error(stc, currents, head.fwd) < 10
    assert "no projector accounts for" not in caplog.text


def test_opm_with_homogeneous_field_correction(small, remodel, respond, peak_error, close):
    scalp = np.array([channel["loc"][:3] for channel in small.info["chs"]])
    radial = (scalp - CENTRE) / np.linalg.norm(scalp - CENTRE, axis=1, keepdims=True)
    info = mne.create_info(3 * len(scalp), 200.0, "mag")
    info["dev_head_t"] = mne.Transform("meg", "head")
    for i, channel in enumerate(info["chs"]):  # three axes at each site
        axes = np.roll(np.linalg.svd(radial[[i // 3]])[2], i % 3, axis=0)
        channel["loc"] = np.r_[scalp[i // 3] + 0.006 * radial[i // 3], axes.ravel()]
        channel["coil_type"] = FIFF.FIFFV_COIL_QUSPIN_ZFOPM_MAG2
    head = with_white_noise(remodel(small, info=info))
    quiet, currents = respond(head)
    uniform = np.array([channel["loc"][9:] for channel in info["chs"]])
    loud = quiet.copy()
    loud.data += 1e-12 * uniform @ np.random.default_rng(0).standard_normal((3, 60))
    projs = mne.preprocessing.compute_proj_hfc(info, order=1)
    stc = invert(head, loud.copy().add_proj(projs).apply_proj())
    assert stc.fit.rank == 96 - 3 and peak_error(stc, currents, head.fwd) < 10
    inactive = invert(head, loud.add_proj(projs), "identity")
    close(inactive.data, invert(head, quiet.add_proj(projs), "identity").data, 1e-4)


def test_kit_with_reference_channels(make_head, remodel, respond, peak_error):
    head = make_head("ctf151", "ico2")
    info = head.info.copy()
    for channel in info["chs"]:
        channel["coil_type"] = FIFF.FIFFV_COIL_KIT_GRAD
    head = with_white_noise(remodel(head, info=info))
    evoked, currents = respond(head)
    references = mne.create_info(["R1", "R2", "R3"], 200.0, "ref_meg")
    loud = 1e-9 * np.random.default_rng(0).standard_normal((3, 60))
    evoked.add_channels([mne.EvokedArray(loud, references, evoked.tmin)], force_update_info=True)
    stc = invert(head, evoked, noise_cov=mne.make_ad_hoc_cov(evoked.info))
    assert stc.fit.rank == 151 and peak_error(stc, currents, head.fwd) < 10


def test_ctf_compensation(real_data, close):
    raw = mne.io.read_raw_fif(real_data / "ctf_comp_raw.fif", preload=True)
    src = mne.setup_volume_source_space(pos=25.0, sphere=(0, 0, 0.04, 0.07))
    sphere = mne.make_sphere_model((0, 0, 0.04), None)
    evoked = mne.EvokedArray(raw.apply_gradient_compensation(3).get_data(), raw.info)
    fwd = mne.make_forward_solution(raw.info, None, src, sphere, eeg=False)
    cov = mne.make_ad_hoc_cov(raw.info)
    model = mne_reml.make_inverse_model(raw.info, fwd, "identity", noise_cov=cov)
    assert len(model.ch_names) == 274
    stc = model.apply(evoked, weights={"identity": 1e-17})
    inverse = mne.minimum_norm.make_inverse_operator(raw.info, fwd, cov)
    expected = mne.minimum_norm.apply_inverse(evoked, inverse, stc.fit.lambda2, "MNE", "vector")
    close(stc.data, expected.data, 1e-6)
    assert stc.fit.residual().compensation_grade == 3

    other = mne.EvokedArray(raw.apply_gradient_compensation(0).get_data(), raw.info)
    with pytest.raises(ValueError, match="grade 0 and the forward has 3"):
        mne_reml.apply_inverse(other, fwd, noise_cov=cov)
    with pytest.raises(ValueError, match="compensation grade"):
        model.apply(other)
    with pytest.warns(RuntimeWarning, match="no reference channels"):
        mne_reml.make_inverse_model(evoked.pick("mag").info, fwd, "identity", noise_cov=cov)


@pytest.fixture(scope="module", params=["average", ["Cz"]])
def after_ica(request, eeg, respond):
    """A response and a covariance from which ICA removed six components, in some reference."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(eeg.noise_cov.data)
    raw = mne.io.RawArray(root @ rng.laplace(size=(64, 1500)), eeg.info).del_proj()
    ica = mne.preprocessing.ICA(10, method="infomax", max_iter=5, random_state=0)
    ica.fit(raw.set_eeg_reference(request.param), verbose="error").exclude = list(range(6))

    def clean(evoked):
        return ica.apply(evoked.del_proj().set_eeg_reference(request.param))

    evoked, currents = respond(eeg, snr=60)
    return ica, clean(evoked).apply_baseline(), cleaned_covariance(eeg, clean), currents


def test_ica_is_applied_to_the_gain(eeg, after_ica, tmp_path, caplog):
    ica, evoked, cov, currents = after_ica
    cov.save(tmp_path / "ica-cov.fif")
    evoked.save(tmp_path / "ica-ave.fif")
    cov, evoked = (
        mne.read_cov(tmp_path / "ica-cov.fif"),
        mne.read_evokeds(tmp_path / "ica-ave.fif")[0],
    )

    def error(stc):
        """Return the relative error of the strongest source's moment."""
        return abs(np.abs(stc.credible_regions()[0].time_course).max() / currents.max() - 1)

    informed = invert(eeg, evoked, noise_cov=cov, cleaning=ica)
    assert "cleaning=ica" not in caplog.text
    unaware = invert(eeg, evoked, noise_cov=cov)
    assert "cleaning=ica" in caplog.text and unaware.fit.rank == 63 - 6
    assert n_found(informed) == 1 and error(informed) < 0.15
    assert np.linalg.norm(informed.data - currents) < np.linalg.norm(unaware.data - currents)
    # The operator also tells a covariance from before the ICA what is gone.
    earlier = invert(eeg, evoked, cleaning=ica)
    assert earlier.fit.rank in (56, 57) and n_found(earlier) == 1 and error(earlier) < 0.15


def test_interpolation_as_a_function_equals_leaving_the_channels_out(eeg, respond, close, tmp_path):
    def interpolate(evoked):
        evoked.info["bads"] = ["C3", "CP3", "F4"]
        return evoked.interpolate_bads(origin=CENTRE)

    marked = respond(eeg)[0]
    marked.info["bads"] = ["C3", "CP3", "F4"]
    interpolate(marked.copy()).save(tmp_path / "filled-ave.fif")
    cleaned_covariance(eeg, interpolate).save(tmp_path / "filled-cov.fif")
    evoked, cov = (
        mne.read_evokeds(tmp_path / "filled-ave.fif")[0],
        mne.read_cov(tmp_path / "filled-cov.fif"),
    )
    assert invert(eeg, evoked, "identity", noise_cov=cov).fit.rank == 60

    def held(data, **options):
        model = mne_reml.make_inverse_model(data.info, eeg.fwd, "identity", depth=None, **options)
        return model.apply(data, weights={"identity": 1e-18}).data

    close(
        held(evoked, noise_cov=cov, cleaning=interpolate),
        held(marked, noise_cov=eeg.noise_cov),
        1e-4,
    )


def test_a_cleaning_that_cannot_be_modelled_is_refused(small, respond):
    evoked = respond(small)[0]
    for cleaning, error, message in [
        ("ica", TypeError, "fitted ICA"),
        (lambda e: None, TypeError, "must return the Evoked"),
        (lambda e: e.apply_function(np.abs), ValueError, "one linear map"),
        (lambda e: e.savgol_filter(20), ValueError, "Leave filters"),
    ]:
        with pytest.raises(error, match=message):
            invert(small, evoked, cleaning=cleaning)
