import io

import cv2
import numpy as np
import pytest
from PIL import Image

from ocupipe.drawing.canvas import overview, panel, png
from ocupipe.geometry import Window


@pytest.mark.parametrize("shape", [(1, 1), (7, 301), (600, 401)])
def test_a_mask_is_read_back_unchanged_by_two_decoders(shape):
    mask = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1, ::-1]
    encoded = png(mask)
    Image.open(io.BytesIO(encoded)).verify()
    assert np.array_equal(Image.open(io.BytesIO(encoded)), mask)
    assert np.array_equal(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED), mask)


@pytest.mark.parametrize(("rows", "columns"), [(600, 901), (901, 600), (3, 2000)])
def test_an_overview_shows_what_the_exact_panel_shows(rows, columns):
    colours = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    image = cv2.resize(colours, (columns, rows))
    view = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / 140, 140, 140)
    assert np.abs(overview(image, view).astype(int) - panel(image, view)).mean() < 2
