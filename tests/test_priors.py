"""Each prior against a dense formula; priors that users write; fMRI maps."""

from dataclasses import dataclass

import mne
import nibabel
import numpy as np
import pytest
from dense import PAPER, PLAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import mne_reml
from mne_reml.priors import (
    FMRI,
    Beamformer,
    Focal,
    Identity,
    Location,
    LowRank,
    Prelocalization,
    Prior,
    Smoothness,
)

LEFT, RIGHT = (-45, -20, 45), (45, -20, 45)
RIGHT_MOTOR = (39, -22, 55)  # the peak of nilearn's map


@dataclass
class Given(Prior):
    """Returns what it is given. As a dataclass it cannot be hashed."""

    value: object
    mask: object = None

    def covariance(self, context):
        return self.value

    def support(self, context):
        return self.mask


class Spy(Prior):
    uses_data = True

    def covariance(self, context):
        self.context = context
        return np.ones(len(context.space))


@pytest.fixture(scope="module")
def head(small):
    return small


@pytest.fixture(scope="module")
def evoked(head, respond):
    return respond(head, [LEFT, RIGHT])[0]


@pytest.fixture(scope="module", params=[PAPER, PLAIN], ids=["stationary", "default"])
def options(request, head):
    return request.param | dict(noise_cov=head.noise_cov)


@pytest.fixture(scope="module")
def invert(head, evoked, options):
    def invert(priors, response=evoked):
        return mne_reml.apply_inverse(response, head.fwd, priors, **options)

    return invert


def context_of(head, evoked, options=PLAIN):
    spy = Spy()
    mne_reml.apply_inverse(evoked, head.fwd, spy, noise_cov=head.noise_cov, **options)
    return spy.context


def assert_posterior(stc, dense, evoked, covariances, tolerance=1e-4):
    """Check the paper's formulas, or else that the currents are such as these priors can give."""
    weights = stc.fit.weights
    if stc.fit.unexplained is not None:
        assert set(weights) == {"noise eeg", "diffuse", *covariances}
        possible = np.hstack([q @ dense.gain.T for q in covariances.values()])
        nearest = possible @ np.linalg.lstsq(possible, stc.data)[0]
        assert_allclose(stc.data, nearest, atol=tolerance * np.abs(stc.data).max())
        assert_array_equal(stc.data.any(axis=1), possible.any(axis=1))
        return
    assert set(weights) == {"noise eeg", *covariances}
    total = sum(weights[name] * q / q.diagonal().max() for name, q in covariances.items())
    mean, variance = dense.posterior(evoked, total, weights["noise eeg"])
    assert_allclose(stc.data, mean, atol=tolerance * np.abs(mean).max())
    assert_allclose(stc.variance[:, -1], variance, atol=tolerance * variance.max())


def in_label(head, label):
    parts = zip(("lh", "rh"), head.fwd["src"], strict=True)
    masks = [np.isin(part["vertno"], label.vertices) & (hemi == label.hemi) for hemi, part in parts]
    return np.concatenate(masks).astype(float)


def gaussian(positions, width):
    return np.exp(-cdist(positions, positions, "sqeuclidean") / (2 * width**2))


def test_identity(invert, dense, evoked):
    assert_posterior(invert(Identity()), dense, evoked, {"identity": np.eye(324)})


@pytest.mark.parametrize(("width", "tolerance"), [(0.008, 1e-4), (0.025, 2e-2)])
def test_smoothness_as_a_kernel_and_as_a_factor(invert, dense, evoked, width, tolerance):
    expected = {"smoothness": gaussian(dense.positions, width)}
    assert_posterior(invert(Smoothness(width)), dense, evoked, expected, tolerance)


def test_geodesic_smoothness_does_not_cross_between_hemispheres(head, evoked):
    context = context_of(head, evoked)
    factor = Smoothness(0.02, "geodesic").covariance(context).factor
    covariance = (factor @ factor.T).toarray()
    assert_allclose(covariance.diagonal(), 1)
    assert covariance[context.graph.nonzero()].mean() > 0.3
    assert not covariance[:162, 162:].any()
    assert gaussian(context.positions, 0.02)[:162, 162:].max() > 0.9


def test_labels_get_a_weight_each(head, invert, dense, evoked):
    labels = [head.label(LEFT, 25, "left"), head.label(RIGHT, 25, "right")]
    expected = {label.name: np.diag(in_label(head, label)) for label in labels}
    assert_posterior(invert(labels), dense, evoked, expected)
    joined = {"both": sum(expected.values())}
    for where in (labels, labels[0] + labels[1], joined["both"].diagonal() > 0):
        assert_posterior(invert(Location(where, name="both")), dense, evoked, joined)


def test_a_map_or_a_source_estimate_gives_the_variances(head, invert, dense, evoked):
    values = np.random.default_rng(0).random(324)
    stc = mne.SourceEstimate(
        np.outer(values, [3, -4]), [s["vertno"] for s in head.fwd["src"]], 0, 1
    )
    for where in (values, stc):
        assert_posterior(invert(Location(where)), dense, evoked, {"location": np.diag(values)})


def test_prelocalization_is_the_affinity_with_the_signal_subspace(head, dense, respond):
    def invert(priors, evoked):
        return mne_reml.apply_inverse(evoked, head.fwd, priors, noise_cov=head.noise_cov, **PAPER)

    evoked, currents = respond(head, [LEFT, RIGHT], snr=300)
    signal = np.linalg.svd(dense.whiten(evoked))[0][:, :2]
    affinity = np.sum((signal.T @ dense.gain) ** 2, axis=0) / np.sum(dense.gain**2, axis=0)
    expected = ((affinity - affinity.min()) / np.ptp(affinity)) ** 2
    assert expected[currents.any(axis=1)].min() > 0.99
    stc = invert("prelocalization", evoked)
    assert_posterior(stc, dense, evoked, {"prelocalization": np.diag(expected)})

    kept = expected >= np.sort(expected)[-50]
    confined = {
        "prelocalization": np.diag(expected * kept),
        "smoothness": gaussian(dense.positions, 0.008) * np.outer(kept, kept),
    }
    stc = invert(["smoothness", Prelocalization(restrict=50)], evoked)
    assert_posterior(stc, dense, evoked, confined)
    assert_array_equal(stc.data.any(axis=1), kept)


@pytest.mark.parametrize("priors", ["prelocalization", "beamformer"])
def test_a_derived_prior_finds_the_source(head, respond, invert, peak_error, priors):
    evoked, currents = respond(head, [LEFT], snr=100)
    assert peak_error(invert(priors, evoked), currents, head.fwd) == 0


def test_a_restriction_confines_every_prior(invert):
    stc = invert(["smoothness", Prelocalization(restrict=50)])
    assert stc.data.any(axis=1).sum() == 50


def test_beamformer_is_the_power_over_the_noise(head, dense, respond):
    evoked, currents = respond(head, [LEFT], n_times=600)
    data = dense.whiten(evoked)
    loaded = data @ data.T / 600 + np.eye(len(data)) / evoked.nave
    expected = np.sum(dense.gain**2, 0) / np.sum(
        dense.gain * np.linalg.solve(loaded, dense.gain), 0
    )
    found = Beamformer().covariance(context_of(head, evoked, PAPER))
    # The prior estimates the noise level that loads the diagonal; here it is the true one.
    assert_allclose(found / found.max(), expected / expected.max(), rtol=0.05)
    assert found.argmax() == currents.any(axis=1).argmax()


@pytest.mark.parametrize("form", ["dense", "sparse", "factor", "sparse factor"])
def test_a_users_covariance_in_any_form_and_scale(invert, dense, evoked, form):
    factor = 1e3 * sparse.random_array((324, 60), density=0.1, rng=0)
    matrix = factor @ factor.T
    forms = {
        "dense": matrix.toarray(),
        "sparse": matrix,
        "factor": LowRank(factor.toarray()),
        "sparse factor": LowRank(factor),
    }
    assert_posterior(invert(Given(forms[form])), dense, evoked, {"given": matrix.toarray()})


def test_a_users_dict_and_repeated_names(invert, dense, evoked):
    left = 1.0 * (dense.positions[:, 0] < 0)
    stc = invert([Given({"left": left, "right": 1 - left}), Given(left**0), Given(left)])
    diagonals = {"given left": left, "given right": 1 - left, "given": left**0, "given 2": left}
    assert_posterior(stc, dense, evoked, {name: np.diag(d) for name, d in diagonals.items()})


@pytest.mark.parametrize("model", [PAPER, PLAIN], ids=["stationary", "default"])
def test_a_prior_sees_whitened_data_that_it_cannot_alter(head, dense, evoked, model):
    context = context_of(head, evoked, model)
    assert_allclose(context.positions, dense.positions, atol=1e-7)
    assert_allclose(context.field_power(), np.sum(dense.gain**2, axis=0), rtol=1e-4)
    if model is PAPER:
        assert np.sum(context.samples**2) == pytest.approx(np.sum(dense.whiten(evoked) ** 2))
    else:  # each cosine is divided by a first guess at its noise, and the last hold only noise
        assert evoked.nave * np.mean(context.samples[:, 30:] ** 2) == pytest.approx(1, rel=0.25)
    with pytest.raises(ValueError, match="read-only"):
        context.samples[0] = 0


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([], "priors is empty"),
        ("smooth", "Unknown prior 'smooth'"),
        (Identity, "an instance such as"),
        (np.ones(324), r"Location\(\.\.\.\)"),
        (["focal", Focal()], "one Focal prior"),
        (Focal(prefer=Beamformer()), "comes from the data"),
        (Location(np.zeros(324)), "outside the source space"),
        (Location(-np.ones(324)), "negative"),
        (Location(np.ones(10)), "324 locations"),
        (mne.Label([0], hemi="lh", subject="other"), "Morph it first"),
        (Given(None), "shape"),
        (Given(np.ones(323)), "324 locations"),
        (Given(LowRank(np.ones(324))), "shape"),
        (Given(np.full(324, np.nan)), "NaN"),
        (Given(np.zeros(324)), "not all zero"),
        (Given(np.cos(np.arange(324))), "non-negative"),
        (Given(np.ones(324, complex)), "complex"),
        (Given(np.tri(324)), "not symmetric"),
        (Given(np.eye(324) + np.eye(324, k=1) + np.eye(324, k=-1)), "negative eigenvalues"),
        (Given(np.ones(324), np.arange(5)), "boolean mask"),
    ],
)
def test_a_bad_prior_is_named(invert, priors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invert(priors)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Smoothness(8), "in metres"),
        (lambda: Prelocalization(0.2), "positive integer"),
        (lambda: FMRI("map.nii", 3.1, max_clusters=0), "positive integer"),
    ],
)
def test_a_bad_option_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.fixture(scope="module")
def motor():
    from nilearn.datasets import load_sample_motor_activation_image

    return FMRI(load_sample_motor_activation_image(), 3.1, tail=0, min_size=100)


@pytest.mark.parametrize("spacing", ["ico3", 15.0])
def test_the_motor_cluster_with_the_source_gets_the_weight(make_head, respond, motor, spacing):
    head = make_head("biosemi64", spacing)
    evoked, currents = respond(head, [RIGHT_MOTOR])
    models = {"alone": "identity", "fused": ["identity", motor]}
    table = mne_reml.compare_priors(evoked, head.fwd, models, noise_cov=head.noise_cov)
    assert table.log_bayes_factor("fused", "alone") > 10
    shares = table.estimate().fit.shares
    clusters = motor.split(head.fwd)
    assert len(clusters) > 1
    holder, *others = (shares[cluster.name] for cluster in clusters)
    assert clusters[0].where[currents.any(axis=1)] > 0
    assert holder > 10 * (sum(others) + shares["identity"] + shares["diffuse"])


def test_clusters_are_location_priors_and_small_ones_share_a_weight(
    head, motor, invert, dense, evoked
):
    first, *rest = (cluster.where for cluster in motor.split(head.fwd))
    few = FMRI(motor.image, 3.1, tail=0, min_size=100, max_clusters=1, name="bold")
    expected = {"bold 1": np.diag(first), "bold rest": np.diag(np.max(rest, axis=0))}
    assert_posterior(invert(few), dense, evoked, expected)


@pytest.mark.parametrize("spacing", ["ico3", 15.0])
def test_a_map_is_a_hint_that_the_data_may_overrule(make_head, respond, motor, spacing):
    head = make_head("biosemi64", spacing)
    priors = [Focal(prefer=motor)]
    model = mne_reml.make_inverse_model(head.info, head.fwd, priors, noise_cov=head.noise_cov)
    trust = []
    for point in (RIGHT_MOTOR, (-20, -90, 10)):
        evoked, currents = respond(head, [point])
        stc = model.apply(evoked)
        peak = np.linalg.norm(stc.data.reshape(len(currents), -1), axis=1).argmax()
        found, true = head.fwd["source_rr"][[peak, currents.any(axis=1).argmax()]]
        assert np.linalg.norm(found - true) < 0.02
        trust.append(stc.fit.hint_trust["fmri 1"])
    assert trust[0] > 1.5 * trust[1]


def test_a_map_that_misses_the_sources_says_so(invert):
    far_away = nibabel.affines.from_matvec(2 * np.eye(3), [300, 0, 0])
    prior = FMRI(nibabel.Nifti1Image(np.full((4, 4, 4), 5.0), far_away), 3.1)
    for priors in (["identity", prior], Focal(prefer=prior)):
        with pytest.raises(ValueError, match="misses the source space"):
            invert(priors)
