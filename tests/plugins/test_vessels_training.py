"""The vessel network's training data: the widths of labels, and the patches."""

import numpy as np
import pytest

from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.vessels.centrelines import skeleton_of
from ocupipe_plugins.vessels.contrast import local_contrast
from ocupipe_plugins.vessels.field import find_field
from ocupipe_plugins.vessels.patches import Patches
from ocupipe_plugins.vessels.synthetic import drawn_retina, spokes
from ocupipe_plugins.vessels.widths import excess_width, widened
from support.images import labelled_folder


def retina_labelled_at(width):
    """A retina whose vessels are 10 pixels wide, and a mask in which they have another width."""
    photo, _ = drawn_retina(spokes([10] * 8, [10] * 8))
    _, labelled = drawn_retina(spokes([width] * 8, [width] * 8))
    return photo.pixels, labelled.mask


@pytest.mark.parametrize("excess", [-2, 0, 2])
def test_the_excess_width_of_a_label_is_measured_against_the_image(excess):
    pixels, mask = retina_labelled_at(10 + excess)
    field = find_field(pixels)
    vessels = field.view((mask > 0).astype(np.uint8) * 255)
    assert excess_width(vessels, local_contrast(field.view(pixels), field.lit)) == pytest.approx(excess, abs=0.5)


@pytest.mark.parametrize("change", [-2, -0.5, 0, 1])
def test_widening_changes_large_vessels_and_keeps_fine_ones(change):
    vessels = np.zeros((40, 40), np.uint8)
    vessels[:, 5:7] = vessels[:, 20:30] = 255
    row = widened(vessels, change)[20] / 255
    assert (row[:12].sum(), row[12:].sum()) == pytest.approx((2, 10 + change), abs=0.02)


def test_patches_for_a_new_camera_have_one_width_whoever_labelled_them(tmp_path, monkeypatch):
    monkeypatch.setattr("ocupipe_plugins.vessels.patches._OWN_CAMERA", 0)

    def mean_width(labelled_width, standard_width):
        folder = tmp_path / f"{labelled_width}-{standard_width}"
        labelled = read_labelled(labelled_folder(folder, lambda _: retina_labelled_at(labelled_width), 1), "train")
        patches = Patches([labelled], standard_width)
        drawn = [patches.draw(np.random.default_rng(seed))[1][..., 0] for seed in range(30)]
        return sum(each.sum() / 255 for each in drawn) / sum(skeleton_of(each > 127).sum() for each in drawn)

    assert mean_width(11.5, False) - mean_width(8.5, False) > 2.5
    assert mean_width(11.5, True) == pytest.approx(mean_width(8.5, True), abs=1)
