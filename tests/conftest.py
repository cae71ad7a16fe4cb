"""Small heads and responses that the tests share."""

import os
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pytest
from dense import Dense

import mne_reml
from mne_reml.calibration.tally import PARCEL_COUNTS
from mne_reml.core.posterior.parcels import cut_parcels
from mne_reml.datasets import template_head

os.environ.setdefault("MPLBACKEND", "Agg")
mne.set_log_level("WARNING")

REAL_DATA = Path(
    os.environ.get("MNE_REML_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
)


@pytest.fixture(scope="session")
def real_data():
    if not (REAL_DATA / "sample").is_dir():
        pytest.skip("the real recordings are absent; MNE_REML_TEST_DATA names their folder")
    return REAL_DATA


@pytest.fixture(scope="session")
def make_head(tmp_path_factory):
    """Return template_head with a cache. Copy a head's parts before changing them."""
    folder, heads = tmp_path_factory.getbasetemp() / "template-subjects", {}

    def make(sensors="biosemi64", spacing="ico3"):
        if (sensors, spacing) not in heads:
            heads[sensors, spacing] = template_head(sensors, spacing, subjects_dir=folder)
        return heads[sensors, spacing]

    return make


@pytest.fixture(scope="session")
def fit_head(tmp_path_factory):
    """Return template_head for an Info. Its layers are coarse for the rest of the session."""
    folder = tmp_path_factory.getbasetemp() / "template-subjects"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mne_reml.datasets.layers.N_VERTICES", 200)
        yield lambda info, spacing="ico2": template_head(info, spacing, subjects_dir=folder)


@pytest.fixture(scope="session")
def eeg(make_head):
    return make_head("biosemi64")


@pytest.fixture(scope="session")
def meg(make_head):
    return make_head("ctf151")


@pytest.fixture(scope="session")
def respond():
    """Return a function that records dipoles at the locations nearest to points in mm.

    It uses MNE alone, and returns the Evoked and the true currents (n_locations, n_times).
    """

    def respond(head, points_mm=((-45, -20, 45),), *, snr=25.0, nave=40, seed=0, n_times=60):
        rng = np.random.default_rng(seed)
        times = (np.arange(n_times) - n_times // 3) / head.info["sfreq"]
        fwd = head.fwd
        if fwd["src"].kind == "surface":
            gain = mne.convert_forward_solution(fwd, force_fixed=True)["sol"]["data"]
        else:
            gain = fwd["sol"]["data"][:, 1::3]
        gain = gain[[fwd["sol"]["row_names"].index(name) for name in head.info.ch_names]]
        to_mri = mne.transforms.invert_transform(fwd["mri_head_t"])
        positions = 1e3 * mne.transforms.apply_trans(to_mri, fwd["source_rr"])
        whitener = mne.cov.compute_whitener(head.noise_cov, head.info, pca=True)[0]
        currents = np.zeros((gain.shape[1], n_times))
        for k, point in enumerate(points_mm):
            at = np.linalg.norm(positions - point, axis=1).argmin()
            wave = np.exp(-0.5 * ((times - times[-1] * (0.35 + 0.2 * k)) / (times[-1] / 10)) ** 2)
            currents[at] = wave * snr / np.sqrt(nave) / np.linalg.norm(whitener @ gain[:, at])
        noise = np.linalg.cholesky(head.noise_cov.data) @ rng.standard_normal((len(gain), n_times))
        data = gain @ currents + noise / np.sqrt(nave)
        return mne.EvokedArray(data, head.info, tmin=times[0], nave=nave), currents

    return respond


@pytest.fixture(scope="session")
def small(make_head):
    """The quickest head: 32 electrodes and 324 sources."""
    return make_head("biosemi32", "ico2")


@pytest.fixture(scope="session")
def dense(small):
    """The dense formulas for the quickest head."""
    return Dense(small)


@pytest.fixture(scope="session")
def both(make_head):
    return make_head(("neuromag", "biosemi32"), "ico2")


@pytest.fixture(scope="session")
def volume(make_head):
    return make_head("biosemi32", 20.0)


@pytest.fixture(scope="session")
def remodel():
    """Return a function that gives a head another source space or other sensors."""
    radii = (0.90, 0.92, 0.97, 1.0)
    sphere = mne.make_sphere_model((-0.0011, 0.0121, 0.0424), 0.097, relative_radii=radii)

    def remodel(head, *, src=None, info=None, **options):
        src, info = head.fwd["src"] if src is None else src, info or head.info
        fwd = mne.make_forward_solution(info, None, src, sphere, **options)
        fwd["mri_head_t"]["trans"] = head.fwd["mri_head_t"]["trans"].copy()
        return replace(head, info=info, fwd=fwd)

    return remodel


@pytest.fixture(scope="session")
def mixed(small, volume, remodel):
    return remodel(small, src=small.fwd["src"] + volume.fwd["src"])


@pytest.fixture(scope="session")
def small_calibration(small, respond):
    """A quick calibration of the default model of the quickest head."""
    model = mne_reml.make_inverse_model(small.info, small.fwd, noise_cov=small.noise_cov)
    return mne_reml.calibrate(model, respond(small)[0], n_simulations=10)


@pytest.fixture(scope="session")
def stand_in(small_calibration):
    """Return that calibration as any model of a head accepts it, where coverage is not measured."""

    def stand_in(head):
        parcels = cut_parcels(PARCEL_COUNTS, head.fwd["source_rr"])
        maps = replace(small_calibration.maps, parcels=parcels)
        return replace(small_calibration, maps=maps, model={})

    return stand_in


@pytest.fixture
def falls_short(request):
    """Return a function that marks this case as a known fault of the model."""

    def falls_short(reason):
        request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True, reason=reason))

    return falls_short


@pytest.fixture(scope="session")
def close():
    """Return an assertion that arrays agree to a share of the expected peak."""

    def close(actual, expected, tolerance=1e-8):
        peak = np.abs(expected).max()
        assert peak > 0 and np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * peak)

    return close


@pytest.fixture(scope="session")
def peak_error():
    """Return a function giving the distance (mm) from an estimate's peak to the truth's."""

    def peak_error(stc, currents, fwd):
        found, true = (
            np.sum(values.reshape(len(values), -1) ** 2, axis=1).argmax()
            for values in (stc.data, currents)
        )
        return 1e3 * np.linalg.norm(fwd["source_rr"][found] - fwd["source_rr"][true])

    return peak_error
