"""What works with MNE's own objects works with ours."""

import operator

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
from scipy.signal import hilbert

import mne_reml
import mne_reml.viz.report
from mne_reml import viz


def model_of(head, priors="identity", **options):
    options = dict(noise_cov=head.noise_cov, calibration=None) | options
    return mne_reml.make_inverse_model(head.info, head.fwd, priors, **options)


@pytest.fixture(scope="module")
def model(small):
    return model_of(small)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "mul", "truediv"])
def test_ours_as_the_operand_of_a_plain_estimate(small, model, mixed, respond, name):
    evoked, operate = respond(small)[0], getattr(operator, name)
    for stc in (model.apply(evoked), model_of(mixed).apply(evoked)):
        plain = stc.to_mne() * 3
        expected = operate(plain.data.copy(), stc.data)
        result = operate(plain, stc)
        np.testing.assert_array_equal(result.data, expected)
        assert (result is plain) == name.startswith("i") and stc.has_uncertainty
    with pytest.raises(ValueError, match="Cannot combine"):
        operate(model.apply(evoked).to_mne(), stc)


@pytest.mark.parametrize("pick_ori", ["normal", "vector"])
def test_back_to_the_original_source_space(small, respond, remodel, close, tmp_path, pick_ori):
    # A subject with the same cortex, whose vertices are numbered backwards.
    for hemi in ("lh", "rh"):
        for name in (f"{hemi}.white", f"{hemi}.sphere", f"{hemi}.sphere.reg"):
            points, faces = mne.read_surface(small.subjects_dir / small.subject / "surf" / name)
            backwards = points[::-1], len(points) - 1 - faces
            for subject, mesh in ((small.subject, (points, faces)), ("twin", backwards)):
                (tmp_path / subject / "surf").mkdir(parents=True, exist_ok=True)
                mne.write_surface(tmp_path / subject / "surf" / name, *mesh)
    original = mne.setup_source_space(small.subject, "ico2", subjects_dir=tmp_path, add_dist=False)
    src = mne.morph_source_spaces(original, "twin", subjects_dir=tmp_path)
    for part in src:
        part["rr"] = mne.transforms.apply_trans(small.fwd["mri_head_t"], part["rr"])
    stc = model_of(remodel(small, src=src), pick_ori=pick_ori).apply(respond(small)[0])
    back, mean, sd = (
        each.to_original_src(original, subjects_dir=tmp_path)
        for each in (stc, stc.to_mne(), stc.standard_deviation())
    )
    assert back.subject == small.subject and not np.array_equal(back.data, stc.data)
    np.testing.assert_array_equal(back.vertices, mean.vertices)
    close(back.data, mean.data)
    close(back.variance, sd.data**2)
    label = small.label((-45, -20, 45), 30)
    close(
        back.label_time_course(label).data,
        mean.extract_label_time_course(
            label, original, "auto" if pick_ori == "vector" else "mean_flip"
        ),
    )


def test_complex_data_through_a_kernel(small, model, respond, close):
    evoked = respond(small)[0]
    kernel, analytic = model.make_kernel(evoked), hilbert(evoked.data)
    expected = hilbert(kernel.apply(evoked).data)
    close(kernel.apply(mne.EvokedArray(analytic, evoked.info)).data, expected)
    close(next(kernel.apply_epochs(mne.EpochsArray(analytic[None], evoked.info))).data, expected)
    close(next(kernel.apply_raw(mne.io.RawArray(analytic, evoked.info))).data, expected)


def test_conditions_named_by_numbers(small, model, respond, close):
    evokeds = {code: respond(small, seed=code)[0] for code in range(2)}
    conditions = model.apply_conditions(evokeds)
    expected = conditions[1].data - conditions[0].data
    for arguments in [(1, 0), (np.int64(1), np.int64(0)), ({1: 1, 0: -1},)]:
        close(conditions.contrast(*arguments).data, expected)
    assert "0, 1" in repr(conditions)


def test_a_report_with_discrete_sources_beside_the_cortex(
    small, volume, remodel, respond, monkeypatch
):
    monkeypatch.setattr(viz.report, "_CAPTIONS", {"sd": ("Posterior SD", "")})  # one map, for speed
    points = np.array([[0.01, 0.01, 0.04], [-0.01, 0.02, 0.05]])
    discrete = mne.setup_volume_source_space(pos=dict(rr=points, nn=np.eye(3)[:2]))
    discrete[0].update(coord_frame=small.fwd["coord_frame"], subject_his_id=small.subject)
    head, evoked = remodel(small, src=small.fwd["src"] + discrete), respond(small)[0]
    report = mne.Report(subjects_dir=small.subjects_dir)
    viz.add_to_report(report, model_of(head).apply(evoked), "a & b", src=head.fwd["src"])
    assert "Posterior SD" in str(report.html)
    head = remodel(small, src=small.fwd["src"] + volume.fwd["src"] + discrete)
    stc = model_of(head).apply(evoked)
    plt.close(viz.plot_volume(stc, head.fwd["src"], subjects_dir=small.subjects_dir, show=False))
