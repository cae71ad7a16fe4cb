"""Pictures show the right values, in the right place and unit, and keep users' text as text."""

import os
import re
import sys
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from unittest.mock import Mock

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
from matplotlib.colors import same_color
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mne_reml
from mne_reml import viz
from mne_reml.viz.cortex import Hemisphere, read_hemisphere
from mne_reml.viz.maps import make_map
from mne_reml.viz.surface import _coarsened

HOSTILE = r"<script>alert(1)</script> $\nosuch$"
LATERAL = {"views": "lateral"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def head(make_head):
    return make_head("biosemi32")


@pytest.fixture(scope="module")
def evoked(head, respond):
    return respond(head, [(-55, -20, 30)], snr=40.0)[0]


@pytest.fixture(scope="module")
def stc(head, evoked):
    return mne_reml.apply_inverse(evoked, head.fwd, noise_cov=head.noise_cov, calibration=None)


@pytest.fixture(scope="module")
def label(head):
    return head.label((-55, -20, 30), 20, name=HOSTILE)


@pytest.fixture(scope="module")
def table(head, evoked, label):
    models = {"plain": ["identity"], HOSTILE: ["identity", label]}
    return mne_reml.compare_priors(evoked, head.fwd, models, noise_cov=head.noise_cov)


@pytest.fixture(scope="module")
def calibrated(head, evoked, label):
    model = mne_reml.make_inverse_model(head.info, head.fwd, [label], noise_cov=head.noise_cov)
    simulator = mne_reml.simulation.Simulator(head.info, head.fwd, noise=head.noise_cov, nave=200)
    calibration = mne_reml.calibrate(model, simulator, n_simulations=20)
    options = {"noise_cov": head.noise_cov, "calibration": calibration}
    return mne_reml.apply_inverse(evoked, head.fwd, [label], **options)


@pytest.fixture(scope="module")
def volume(make_head, respond):
    grid = make_head("biosemi32", 15.0)
    evoked = respond(grid, [(45, -15, 30)], snr=40.0)[0]
    return grid, mne_reml.apply_inverse(
        evoked, grid.fwd, noise_cov=grid.noise_cov, calibration=None
    )


def values(stc, kind, part="surface", level=0.9, time=None):
    return make_map(stc, kind, part, time=time, level=level, vmax=None, all_times=True)


def coloured(fig):
    """Count the pixels that are not grey in each of a figure's views."""
    fig.canvas.draw()
    image = np.asarray(fig.canvas.buffer_rgba())[..., :3].astype(int)
    boxes = [ax.get_position(original=True).transformed(fig.transFigure) for ax in fig.axes[:-1]]
    parts = [image[::-1][int(b.y0) : int(b.y1), int(b.x0) : int(b.x1)] for b in boxes]
    return [int(np.sum(np.ptp(part, axis=2) > 40)) for part in parts]


def test_maps_hold_the_estimates_values_in_display_units(stc):
    mean = values(stc, "mean")
    assert_allclose(mean.stc.data, 1e9 * stc.data)
    assert mean.time == stc.get_peak()[1]
    assert 1 <= mean.vmax / np.abs(mean.stc.data).max() <= 1.2
    assert mean.vmin == -mean.vmax
    assert_allclose(values(stc, "sd").stc.data, 1e9 * np.sqrt(stc.variance))
    assert_array_equal(values(stc, "probability").stc.data, stc.probability_map().data)
    region = stc.credible_regions(0.9)[0]
    shown = values(stc, "regions").stc.lh_data[:, 0]
    assert_array_equal(stc.vertices[0][shown == region.probability], region.vertices[0])


@pytest.mark.parametrize("sign", [1, -1])
def test_mask_follows_the_calibrated_interval(calibrated, sign):
    stc = sign * calibrated
    lower, upper = stc.credible_interval(0.3)
    clear = lower.data * upper.data > 0
    assert 0 < clear.sum() < np.count_nonzero(stc.data)
    assert_allclose(values(stc, "masked", level=0.3).stc.data, 1e9 * stc.data * clear)


def test_empty_mask_says_so(stc):
    baseline = stc.copy().crop(stc.tmin, stc.tmin)
    assert "nowhere" in values(baseline, "masked", level=0.9999).title


def test_surface_colours_the_side_of_the_source_and_changes_nothing(head, stc):
    before = stc.data.copy()
    fig = viz.plot_surface(stc, subjects_dir=head.subjects_dir, **LATERAL)
    left, right = coloured(fig)
    assert left > 10 and right == 0
    assert fig.axes[-1].get_ylabel() == "nA·m"
    assert_array_equal(stc.data, before)
    assert stc.has_uncertainty


def test_outlines_are_drawn_only_where_they_can_be_seen(head, stc, label):
    outlines = {"regions": stc.credible_regions(), HOSTILE: label}
    fig = viz.plot_surface(
        0 * stc.to_mne(), outlines=outlines, hemi="lh", subjects_dir=head.subjects_dir
    )
    lateral, medial = coloured(fig)  # the label's outline is green
    assert lateral > 30 and medial == 0
    assert [len(ax.collections) > 2 for ax in fig.axes[:2]] == [True, False]
    assert len(fig.legends[0].texts) == 2


def test_an_unlikely_region_is_faint_or_absent(head, stc, monkeypatch):
    region, options = stc.credible_regions()[0], dict(hemi="lh", subjects_dir=head.subjects_dir)

    def ink(probability):
        outlines = [replace(region, probability=probability)]
        fig = viz.plot_surface(0 * stc.to_mne(), outlines=outlines, **options, **LATERAL)
        fig.canvas.draw()
        image = np.asarray(fig.canvas.buffer_rgba())[:-30, :, :3]  # above the legend
        return np.sum(255 - image), fig.legends[0].texts[0].get_text()

    (full, _), (faint, name), (none, note) = map(ink, (0.9, 0.3, 0.1))
    assert 0.15 < (faint - int(none)) / (full - int(none)) < 0.5
    assert "P = 0.30" in name and note == "Not drawn: 1 region with P < 0.2"
    for probability, alpha in ((0.5, 1), (0.49, 0.35), (0.2, 0.35), (0.19, 0)):
        regions = [replace(region, probability=probability)]
        monkeypatch.setattr(type(stc), "credible_regions", lambda *_, found=regions: found)
        shown = values(stc, "regions")
        assert shown.colormap(shown.stc.data.max())[3] == alpha


def test_restricted_sources_do_not_colour_the_whole_cortex(head, stc, label):
    folder = head.subjects_dir / head.subject / "surf"
    whole = read_hemisphere(folder, "lh", stc)
    assert np.mean(whole.spread(np.ones(len(whole.sources)))) > 0.98
    part = read_hemisphere(folder, "lh", stc.in_label(label))
    assert 0 < np.mean(part.spread(np.ones(len(part.sources)))) < 0.15
    assert not read_hemisphere(folder, "rh", stc.in_label(label)).spread(np.ones(0)).any()


def test_dense_mesh_is_coarsened_without_holes():
    from scipy.spatial import ConvexHull

    points = np.random.default_rng(0).standard_normal((32_000, 3))
    points *= 40 / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = Hemisphere("lh", points, ConvexHull(points).simplices, np.arange(1), np.arange(1))
    kept, triangles = _coarsened(mesh)
    a, b, c = points[kept][triangles].swapaxes(0, 1)
    assert len(kept) < len(points) / 3
    assert_allclose(
        np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2, 4 * np.pi * 40**2, 0.1
    )


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"kind": "variance"}, ValueError, "kind must be one of"),
        ({"time": 120}, ValueError, "outside the estimate"),
        ({"vmax": 0}, ValueError, "vmax must be positive"),
        ({"views": "top"}, ValueError, "views must be from"),
        ({"hemi": "left"}, ValueError, "hemi must be"),
        ({"outlines": ["V1"]}, TypeError, "outlines takes labels"),
        (
            {"outlines": mne.Label([1], hemi="lh", subject="other")},
            ValueError,
            "of subject 'other'",
        ),
        ({"subjects_dir": "nowhere"}, FileNotFoundError, "lh.inflated"),
    ],
)
def test_bad_options_are_refused_before_a_figure_opens(head, stc, options, error, message):
    with pytest.raises(error, match=message):
        viz.plot_surface(stc, **{"subjects_dir": head.subjects_dir} | options)
    assert not plt.get_fignums()


def test_wrong_kind_of_estimate_names_the_remedy(head, stc, volume):
    with pytest.raises(TypeError, match="use plot_volume"):
        viz.plot_surface(volume[1], subjects_dir=head.subjects_dir)
    with pytest.raises(TypeError, match="needs an estimate from mne_reml"):
        viz.plot_surface(stc.to_mne(), "sd", subjects_dir=head.subjects_dir)
    with pytest.raises(TypeError, match=r"stc\.fit"):
        viz.plot_weights(stc)


def test_volume_shows_the_norm_at_the_peak(volume):
    grid, stc = volume
    fig = viz.plot_volume(stc, grid.fwd["src"], subjects_dir=grid.subjects_dir)
    norm = 1e9 * stc.magnitude().data
    assert_allclose(fig.axes[1].lines[0].get_ydata(), norm[norm.max(axis=1).argmax()])
    assert fig.axes[1].get_ylabel() == "nA·m"
    assert_allclose(values(stc, "sd", "volume").stc.data ** 2, 1e18 * stc.variance.sum(axis=1))
    fig = viz.plot_volume(stc, grid.fwd["src"], "regions", subjects_dir=grid.subjects_dir)
    assert not fig.axes[1].get_visible()


def test_mixed_estimate_is_split(stc, volume):
    vertices = [*stc.vertices, *volume[1].vertices]
    data = np.arange(sum(map(len, vertices)), dtype=float)[:, None]
    mixed = mne.MixedSourceEstimate(1e-9 * data, vertices, 0, 1, stc.subject)
    assert_allclose(values(mixed, "mean", "surface").stc.data, data[: len(stc.data)])
    assert_allclose(values(mixed, "mean", "volume").stc.data, data[len(stc.data) :])


@pytest.mark.skipif(
    sys.platform != "linux" or not os.environ.get("DISPLAY"), reason="MNE's viewer needs a display"
)
@pytest.mark.filterwarnings("default")
def test_viewer_renders_the_source_and_its_outline(head, stc, label):
    pytest.importorskip("pyvistaqt")
    options = {"subjects_dir": head.subjects_dir, "time_viewer": False, "colorbar": False}
    brain = viz.plot_brain(stc, "probability", outlines={"": [], "green": label}, **options)
    red, green, _ = brain.screenshot().astype(int).transpose(2, 0, 1)
    brain.close()
    for colour in (red - green > 40, green - red > 40):
        left, right = np.array_split(colour, 2, axis=1)
        assert left.sum() > 30 and not right.any()


def test_the_3d_route_fades_unlikely_regions(head, stc, monkeypatch):
    brain, region = Mock(), stc.credible_regions()[0]
    monkeypatch.setattr(mne.viz, "get_3d_backend", lambda: "pyvistaqt")
    monkeypatch.setattr(mne.SourceEstimate, "plot", lambda *_, **__: brain)
    outlines = [replace(region, probability=probability) for probability in (0.9, 0.1, 0.3)]
    viz.plot_brain(stc, outlines=outlines, subjects_dir=head.subjects_dir)
    full, faint = (call.kwargs["alpha"] for call in brain.add_label.call_args_list)
    assert full == 1 and 0.3 < faint < 0.7


def test_spans_are_shaded_where_the_source_is_active(small, respond):
    (evoked, currents), far = respond(small), small.label((55, -20, 30), 20)
    stc = mne_reml.apply_inverse(evoked, small.fwd, noise_cov=small.noise_cov, calibration=None)
    true = currents.max(axis=0)
    courses = stc.label_time_course({"far": far, "near": currents.any(axis=1)})
    ax = viz.plot_time_courses(courses, simultaneous=True).axes[0]
    shade, bar = ax.patches
    start, end = shade.get_x(), shade.get_x() + shade.get_width()
    shaded = (start < 1e3 * stc.times) & (1e3 * stc.times < end)
    assert shaded[true > 0.5 * true.max()].all() and not shaded[true < 0.01 * true.max()].any()
    (span,) = courses.spans().itertuples()
    assert_allclose(stc.times[shaded][[0, -1]], [span.tmin, span.tmax])
    assert same_color(bar.get_facecolor(), ax.lines[2].get_color())
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert np.ptp(band) > 1e9 * np.ptp(np.array(courses.credible_interval())[:, 1])
    assert not viz.plot_time_courses(courses).axes[0].patches
    ax = viz.plot_time_courses(stc.label_time_course(far), simultaneous=True).axes[0]
    assert not ax.patches and "No span" in ax.get_legend().texts[-1].get_text()


def test_a_region_is_drawn_as_its_moment(head, respond, stc):
    true = 1e9 * respond(head, [(-55, -20, 30)], snr=40.0)[1].max(axis=0)
    ax = viz.plot_time_courses(stc.credible_regions()[0], truth=true / 1e9).axes[0]
    assert ax.get_ylabel() == "Moment (nA·m)"
    assert_allclose(ax.lines[1].get_ydata(), true, atol=0.2 * true.max())
    assert_allclose(ax.lines[2].get_ydata(), true)
    assert ax.collections[0].get_paths()[0].contains_point((1e3 * stc.times[34], true[34]))
    with pytest.raises(TypeError, match="or one Region"):
        viz.plot_time_courses(stc.credible_regions())


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_time_course_band_is_the_interval(calibrated, label, is_calibrated):
    courses, ax = calibrated.label_time_course(label), plt.subplots()[1]
    fig = viz.plot_time_courses(courses, 0.8, calibrated=is_calibrated, ax=ax)
    assert fig is ax.figure
    fig.canvas.draw()  # mathematics in the label's name would fail here
    assert_allclose(ax.lines[1].get_xydata().T, [1e3 * courses.times, 1e9 * courses.data[0]])
    lower, upper = courses.credible_interval(0.8, calibrated=is_calibrated)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [1e9 * lower.min(), 1e9 * upper.max()])


def test_vector_time_average_has_a_bar_for_each_component(volume):
    stc = volume[1]
    courses = stc.time_average().label_time_course({"all": np.ones(len(stc.data), bool)})
    ax = viz.plot_time_courses(courses).axes[0]
    assert [t.get_text() for t in ax.get_legend().texts[:3]] == ["all (x)", "all (y)", "all (z)"]
    assert [len(bars.get_segments()) for bars in ax.collections] == [1, 1, 1]


def test_calibration_curves(calibrated):
    curve = calibrated.calibration.coverage["vertices"]
    _, before, after = viz.plot_calibration(calibrated.calibration, "vertices").axes[0].lines
    assert_array_equal(before.get_ydata(), curve.before)
    assert_array_equal(after.get_ydata(), curve.after)
    with pytest.raises(ValueError, match="the strata are"):
        viz.plot_calibration(calibrated.calibration, "voxels")


def test_reliability_counts_the_sources_of_like_probability(calibrated):
    before, after = np.repeat([[0.1, 0.98, 1.0], [0.05, 0.6, 0.9]], [10, 10, 20], axis=1)
    exists = np.r_[np.zeros(10), np.arange(10) < 6, np.ones(20)] > 0
    sources = mne_reml.Reliability(before, after, exists)
    ax = viz.plot_reliability(replace(calibrated.calibration, reliability=sources)).axes[0]
    assert_allclose(ax.lines[1].get_xydata(), [[0.1, 0], [29.8 / 30, 26 / 30]])
    assert_allclose(ax.lines[2].get_xydata(), [[0.05, 0], [0.6, 0.6], [0.9, 1]])
    exact = [stats.binomtest(*counts).proportion_ci() for counts in ((0, 10), (6, 10), (20, 20))]
    assert_allclose(np.array(ax.collections[1].get_segments())[:, :, 1], exact, atol=1e-9)
    with pytest.raises(ValueError, match="needs a focal prior"):
        viz.plot_reliability(calibrated.calibration)


def test_evidence_and_weights(table, calibrated):
    fig = viz.plot_evidence(table)
    fig.canvas.draw()
    widths = [bar.get_width() for bar in fig.axes[0].patches]
    assert_allclose(widths, [0, table.log_bayes_factor("plain", HOSTILE)])
    fig = viz.plot_weights(calibrated.fit)
    fig.canvas.draw()
    shares = [calibrated.fit.shares[name] for name in calibrated.fit.weights]
    assert_allclose([bar.get_width() for bar in fig.axes[0].patches], shares)


def test_fit_shows_the_data_in_microvolts(stc, evoked):
    ax = viz.plot_fit(stc.fit).axes[0]
    drawn, n_channels = np.array([line.get_ydata() for line in ax.lines]), len(evoked.data)
    assert_allclose(drawn[:n_channels], 1e6 * evoked.copy().apply_proj().data, atol=1e-6)
    assert_allclose(drawn[n_channels:-1], 1e6 * stc.fit.predicted().data)
    with pytest.raises(ValueError, match=r"one of \['eeg'\]"):
        viz.plot_fit(stc.fit, "mag")
    with pytest.raises(RuntimeError, match="no sensor data"):
        viz.plot_fit(replace(stc.fit, sensors=None))


def test_report_has_every_part_and_keeps_names_as_text(head, stc, label, table, tmp_path):
    report = mne.Report(subjects_dir=head.subjects_dir)
    viz.add_to_report(report, stc, HOSTILE, labels=[label], comparison=table)
    assert not plt.get_fignums()
    report.save(tmp_path / "report.html", open_browser=False)
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>alert" not in html and "&lt;script&gt;alert" in html
    for name in (
        "Posterior SD",
        "Masked mean",
        "Probability map",
        "Label time courses",
        "Evidence",
    ):
        assert f'alt="{name}"' in html
    assert "Radius of 95% region" in html
    encoded = re.search(r'alt="Posterior mean"\s+src="data:image/\w+;base64,\s*([^"]+)"', html)[1]
    embedded = plt.imread(BytesIO(b64decode(encoded)))
    fig = viz.plot_surface(stc, subjects_dir=head.subjects_dir)
    fig.savefig(tmp_path / "direct.png", dpi=100)
    assert_array_equal(embedded, plt.imread(tmp_path / "direct.png"))


def test_report_tabulates_sources_and_spans(small, respond, stand_in, monkeypatch):
    monkeypatch.setattr(mne, "get_config", lambda key: None)
    (evoked, currents), report = respond(small), mne.Report()
    options = {"noise_cov": small.noise_cov, "calibration": stand_in(small)}
    stc = mne_reml.apply_inverse(evoked, small.fwd, **options)
    viz.add_to_report(report, stc, labels={HOSTILE: currents.any(axis=1)}, level=0.5)
    html, true = "".join(report.html), currents.max(axis=0)
    latency, size = np.array(re.findall(r">(\S+) \((\S+) to (\S+)\)<", html)[:2], float)
    assert latency[1] <= round(1e3 * stc.times[true.argmax()]) <= latency[2] < latency[1] + 20
    assert 0.5e9 * true.max() < size[1] < 1e9 * true.max() < size[2] < 2e9 * true.max()
    cells = re.search(r"&lt;script.*?</th>(.*?)</tr>", html[html.index("Spans in which") :])[1]
    start, end, at, _ = map(float, re.findall(r">([^<]+)</td>", cells))
    assert 0 < start < at == latency[0] < end < 150
    assert 'alt="Reliability"' in html


def test_report_leaves_out_what_an_estimate_lacks(calibrated, monkeypatch):
    monkeypatch.setattr(mne, "get_config", lambda key: None)
    report = mne.Report()
    viz.add_to_report(report, calibrated)
    html = "".join(report.html)
    assert "There are no maps" in html and 'alt="Calibration"' in html
    assert "Radius of" not in html


def test_failed_report_is_left_as_it_was(calibrated):
    report = mne.Report()
    with pytest.raises(TypeError, match="labels must be"):
        viz.add_to_report(report, calibrated, labels="V1")
    assert not report.html and not plt.get_fignums()
