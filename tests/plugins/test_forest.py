import numpy as np
import pytest

from ocupipe_plugins.infrared.edge_matching import average_precision, edge_counts
from ocupipe_plugins.infrared.edges import CannyEdges
from ocupipe_plugins.infrared.edges.detection import _medoids
from ocupipe_plugins.infrared.edges.patches import feature_table, planes_of
from ocupipe_plugins.infrared.edges.thinning import crests
from ocupipe_plugins.infrared.edges.tree import compiled, grow_tree
from ocupipe_plugins.infrared.mask import boundary


def test_23_channels_give_the_papers_12788_features(shipped):
    grey = np.random.default_rng(0).random((41, 50), np.float32)
    assert planes_of(grey, shipped.get("ir-forest").method.channels).shape == (2 * 23, 21 + 16, 25 + 16)
    lookups = feature_table(23)[:, 5] < 0
    assert (lookups.sum(), (~lookups).sum()) == (5888, 6900)


def test_a_tree_splits_by_the_shape_of_the_labels_and_not_by_their_numbers():
    halves = np.indices((16, 16)) >= 8
    shapes = np.array([halves[0], ~halves[0], halves[1], ~halves[1]], np.uint8).reshape(4, 256)
    kinds = np.arange(200) % 4
    # One feature tells a patch from its own negative, which is the same segmentation. The other tells the shape.
    stack = np.column_stack([kinds % 2 * 200, kinds // 2 * 200]).astype(np.uint8).ravel()
    features = np.array([(0, 0, 0, 0, 0, -1), (0, 0, 1, 0, 0, -1)], np.int16)
    chosen, _, children, medoids = grow_tree(
        stack, np.arange(200) * 2, np.zeros(200, int), 2, shapes[kinds], features, 8, 0
    )
    assert (chosen[0], children.tolist()) == (1, [1, 0, 0])
    assert (kinds[medoids[1:]] // 2).tolist() == [0, 1]


def test_the_medoid_across_trees_is_the_label_nearest_the_others():
    pairs = np.array([[0b0000], [0b0011], [0b1111], [0b0111]], np.uint8)
    assert _medoids(np.array([[[0, 2, 1]]], np.int32), pairs).tolist() == [[[1]]]


def test_code_is_compiled_though_there_is_nowhere_to_cache_it():
    without_a_file = eval("lambda value: value + 1")
    assert (compiled()(without_a_file)(1), _medoids.stats.cache_path is None) == (2, False)


def test_boundaries_follow_the_labelled_folder_format():
    mask = np.array([[3, 2, 1, 0, 4, 2, 0, 255, 2]], np.uint8)
    found = {name: np.flatnonzero(boundary(mask, name)).tolist() for name in ("pupil", "limbus", "eyelid", "combined")}
    assert found == {"pupil": [1], "limbus": [2, 5], "eyelid": [3, 6], "combined": [1, 2, 3, 5, 6]}


@pytest.mark.parametrize(("rows", "expected"), [([200], 1), ([202], 1), ([199, 202], 0.5), ([230], 0), ([], 0)])
def test_each_true_edge_pixel_is_matched_once_and_only_nearby(rows, expected):
    truth, strength = np.zeros((400, 400), bool), np.zeros((400, 400), np.uint8)
    truth[200, 50:350], strength[rows, 50:350] = True, 200
    assert average_precision(edge_counts(truth, strength)) == pytest.approx(expected)


def test_thinning_leaves_the_crest_of_a_ridge():
    ridge = np.tile(200 * np.exp(-(((np.arange(41) - 20) / 3) ** 2)), (30, 1)).astype(np.uint8)
    assert np.flatnonzero(crests(ridge)[15] > 20).tolist() == [20]


def test_cannys_sweep_ranks_a_strong_edge_above_a_faint_one():
    grey = np.tile(np.repeat(np.float32([0.1, 0.15, 0.9]), 30), (40, 1))
    strength = CannyEdges().detect(grey, [], {}).combined[20]
    assert strength[50:].max() > strength[:40].max() > 0
