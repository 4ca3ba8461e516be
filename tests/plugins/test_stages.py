import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocupipe import Disc, DiscView, Ellipse, UsageError
from ocupipe.geometry import outline, radial_offsets
from ocupipe_plugins import ellipses
from ocupipe_plugins.fundus.measurements import fundus_finding
from ocupipe_plugins.fundus.superpixel import cup as superpixel
from ocupipe_plugins.fundus.superpixel import features as maps
from ocupipe_plugins.fundus.superpixel import stages
from ocupipe_plugins.infrared.channels import filters
from support.images import drawn_disc

GRID = np.kron(np.arange(9).reshape(3, 3), np.ones((10, 10), int))


@pytest.fixture(scope="module")
def view():
    return superpixel.crop_disc(drawn_disc(0)[0], Ellipse(80, 80, 100, 100))[1]


def test_the_papers_features_number_211(shipped, view):
    labels, features = superpixel.describe(shipped.get("fundus-superpixel").method.stages(), view)
    assert features.shape == (labels.max() + 1, 211)
    assert 60 <= len(features) <= 140


def test_neighbours_are_left_right_up_and_down():
    assert maps.neighbours(GRID)[[4, 0]].tolist() == [[3, 5, 1, 7], [0, 1, 0, 3]]


def test_distance_is_normalised_by_each_axis_own_extent():
    distances = maps.distances_from_centre(GRID, Ellipse(14.5, 14.5, 40, 20, angle=90))[:, 0]
    assert distances[[4, 5, 7]] == pytest.approx([0, 10 / 20, 10 / 40])


def test_region_statistics_are_those_of_numpy():
    values = np.random.default_rng(0).random((30, 30, 2), np.float32)
    expected = [*values[GRID == 5].mean(axis=0), *values[GRID == 5].var(axis=0)]
    assert maps.region_means_and_variances(values, GRID)[5] == pytest.approx(expected, abs=1e-5)


def test_features_ignore_a_brighter_exposure_and_light_up_in_the_cup(view):
    dim = view.pixels // 2
    for compute, count in ((maps.intensity_maps, 6), (maps.center_surround_maps, 18)):
        assert compute(dim).shape == (256, 256, count)
        assert np.abs(compute(dim + 40) - compute(dim)).max() < 1e-4
        assert compute(dim)[128, 128].sum() > compute(dim)[128, 25].sum()


@pytest.mark.parametrize("plugin", [stages.Slic(), stages.Felzenszwalb(), stages.Watershed()], ids=repr)
def test_superpixels_follow_the_cups_edge(plugin):
    pixels, mask = drawn_disc(0)
    labels = np.unique(plugin.segment(pixels), return_inverse=True)[1].reshape(mask.shape)
    by_majority = maps.region_means((mask == 2)[..., None], labels)[labels, 0] > 0.5
    assert (by_majority != (mask == 2)).sum() < 0.25 * (mask == 2).sum()


@pytest.mark.parametrize("plugin", [stages.LinearSvm(), stages.RbfSvm(), stages.RandomForest(trees=9)], ids=repr)
def test_a_classifier_stored_as_arrays_still_tells_the_classes_apart(plugin):
    features = np.random.default_rng(0).normal(size=(900, 4))
    is_cup = features[:, 0] - features[:, 2] > 0
    weights = plugin.fit(features[:600], is_cup[:600], seed=0)
    assert all(np.asarray(value).dtype != object for value in weights.values())
    assert np.mean((plugin.decide(weights, features[600:]) > 0) == is_cup[600:]) > 0.9


@pytest.mark.parametrize(
    ("plugin", "peak"), [(stages.Mean(), 1 / 400), (stages.Gaussian(), 1 / 226), (stages.NoSmoothing(), 1)]
)
def test_smoothing_spreads_a_spike_and_keeps_its_sum(plugin, peak):
    spike = np.zeros((99, 99), np.float32)
    spike[50, 50] = 1
    assert (plugin.smooth(spike).sum(), plugin.smooth(spike).max()) == pytest.approx((1, peak), rel=0.01)


@given(
    st.builds(Ellipse, st.floats(0, 4000), st.floats(0, 4000), st.floats(60, 100), st.floats(40, 60), st.floats(0, 180))
)
def test_both_fitters_recover_an_ellipse_from_a_partial_arc(ellipse):
    for fitter in (ellipses.Direct(), ellipses.Ransac(trials=5)):
        assert np.abs(radial_offsets(fitter.fit(outline(ellipse)[:120]), outline(ellipse))).max() < 0.2


def test_ransac_ignores_a_glint():
    pupil = Ellipse(100, 100, 80, 70, 30)
    points = np.concatenate([outline(pupil, 100), outline(Ellipse(120, 100, 20, 20), 30)])
    errors = [
        np.abs(radial_offsets(f.fit(points), outline(pupil))).max() for f in (ellipses.Ransac(), ellipses.Direct())
    ]
    assert errors[0] < 0.5 < errors[1]


@pytest.mark.parametrize("points", [np.zeros((0, 2)), np.ones((9, 2)), np.arange(20.0).reshape(10, 2)])
def test_points_without_an_ellipse_give_none(points):
    assert (ellipses.Direct().fit(points), ellipses.Ransac().fit(points)) == (None, None)


def test_diffusion_removes_noise_and_keeps_an_edge():
    step = np.where(np.arange(60) < 30, 0.2, 0.8) + np.random.default_rng(0).normal(0, 0.03, (60, 60))
    smooth = filters.diffuse(step.astype(np.float32), 12, 0.12)
    assert smooth[:, :25].std() < 0.01
    assert (smooth[:, 30] - smooth[:, 29]).min() > 0.5


def test_a_gradient_falls_into_the_bin_of_its_orientation():
    ramp = np.tile(np.linspace(0, 1, 40, dtype=np.float32), (40, 1))
    for image, expected in ((ramp, 0), (ramp[:, ::-1].copy(), 0), (ramp.T.copy(), 2)):
        magnitude, *bins = filters.with_gradients(image)[20, 20, 1:6]
        assert (np.argmax(bins), sum(bins)) == (expected, pytest.approx(magnitude))


def test_ratios_and_rim_of_a_cup_that_is_notched_below():
    finding = fundus_finding((300, 300), Disc(Ellipse(150, 150, 200, 200)), Ellipse(150, 170, 120, 80, 90), 1)
    values = {measurement.name: measurement.value for measurement in finding.measurements}
    expected = {"vcdr": 0.6, "hcdr": 0.4, "area_cdr": 0.24, "rim_06_px": 20, "rim_12_px": 60}
    expected |= {"narrowest_rim_ratio": 0.1, "narrowest_rim_hour": 6, "narrowest_vertical_rim_ratio": 0.1}
    assert {name: values[name] for name in expected} == pytest.approx(expected)
    assert finding.mask[[10, 60, 170], 150].tolist() == [0, 1, 2]


def test_three_o_clock_is_the_images_right():
    finding = fundus_finding((300, 300), Disc(Ellipse(150, 150, 200, 200)), Ellipse(180, 150, 100, 100), 1)
    values = {measurement.name: measurement.value for measurement in finding.measurements}
    assert (values["rim_03_px"], values["rim_09_px"], values["narrowest_rim_hour"]) == pytest.approx((20, 80, 3))


def test_a_features_plugin_of_the_wrong_shape_is_named(shipped, view):
    class Short(type(shipped.get("fundus-superpixel").method.features[2])):
        name = "short"

        def describe(self, view: DiscView, labels):
            return np.zeros((3, 1))

    shipped.registry.admit(Short)
    with pytest.raises(UsageError, match="features plugin short"):
        superpixel.describe(
            shipped.get("fundus-superpixel").method.model_copy(update={"features": (Short(),)}).stages(), view
        )
