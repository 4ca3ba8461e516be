"""The measures of vessels, on drawings whose true values are known."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ocupipe import Ellipse, Photo
from ocupipe_plugins.vessels.artery_vein import pooled_odds
from ocupipe_plugins.vessels.calibre import hubbard, knudtson
from ocupipe_plugins.vessels.field import find_field
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.measurers import Calibre, Density, FractalDimension, Tortuosity
from ocupipe_plugins.vessels.pattern import box_dimension, occupied_boxes
from ocupipe_plugins.vessels.rim import rim_arcs
from ocupipe_plugins.vessels.synthetic import DISC, drawn_retina, spokes

ARTERY, VEIN = VesselClass.ARTERY, VesselClass.VEIN
MEASURERS = Density(), FractalDimension(), Tortuosity(), Calibre()
ARTERIES, VEINS = [10, 4, 9, 6, 8, 7, 5], [14, 8, 12, 5, 10, 9, 7]


def values(measurer, photo, finding):
    return {each.name: each.value for each in measurer.measure(photo, finding)}


def all_values(photo, finding):
    return {name: value for each in MEASURERS for name, value in values(each, photo, finding).items()}


def sine(amplitude, wavelength, length=600):
    x = np.linspace(0, length, 5 * length)
    return np.column_stack([x, amplitude * np.sin(2 * np.pi * x / wavelength)])


def line(start, end):
    return np.linspace(start, end, 2 * round(math.dist(start, end)))


def test_knudtsons_pairing_as_worked_by_hand():
    # 110 with 60, 100 with 70 and 90 with 80 give 110.26, 107.42 and 105.97. The outer two give 134.58.
    assert knudtson([60, 110, 20, 90, 70, 100, 80], 0.88) == pytest.approx(0.88 * math.hypot(134.58, 107.42), abs=0.01)
    # 10 with 6 and 9 with 7 give 11.079 and 10.832, and 8 waits. 11.079 with 8 gives 12.982.
    assert knudtson([6, 7, 8, 9, 10], 0.95) == pytest.approx(0.95 * math.hypot(12.982, 10.832), abs=0.01)


@pytest.mark.parametrize("scale", [0.6, 1, 2])
def test_the_equivalents_are_those_of_the_drawn_widths_at_any_resolution(scale):
    found = values(Calibre(), *drawn_retina(spokes(ARTERIES, VEINS), scale))
    artery, vein = knudtson(ARTERIES, 0.88), knudtson(VEINS, 0.95)
    true = {"crae_px": artery * scale, "crve_px": vein * scale, "avr": artery / vein}
    true |= {"crae_zone_c_px": artery * scale, "crve_zone_c_px": vein * scale, "avr_zone_c": artery / vein}
    true |= {"crae_disc_ratio": artery / 140, "crve_disc_ratio": vein / 140}
    micrometres = 1850 / 140
    artery = hubbard([width * micrometres for width in ARTERIES], ARTERY) / micrometres
    vein = hubbard([width * micrometres for width in VEINS], VEIN) / micrometres
    for zone in ("", "_zone_c"):
        true |= {f"crae_hubbard{zone}_px": artery * scale, f"crve_hubbard{zone}_px": vein * scale}
        true[f"avr_hubbard{zone}"] = artery / vein
    true |= {f"{kind}_count_zone_{zone}": 7 for kind in ("artery", "vein") for zone in "bc"}
    assert {name: found[name] for name in true} == pytest.approx(true, rel=0.02)


def test_hubbards_formulas_as_worked_by_hand():
    # 0.87 * 6400 + 1.01 * 10000 - 0.22 * 8000 - 10.76, and 0.72 * 6400 + 0.91 * 10000 + 450.05
    assert hubbard([100, 80], ARTERY) == pytest.approx(math.sqrt(13897.24))
    assert hubbard([80, 100], VEIN) == pytest.approx(math.sqrt(14158.05))


def test_only_the_width_in_the_ring_counts():
    strokes = spokes(ARTERIES, VEINS)
    swollen = [(kind, 20, part) for kind, _, points in strokes for part in (points[:35], points[175:])]
    found = values(Calibre(), *drawn_retina(strokes + swollen))
    assert found["crae_px"] == pytest.approx(knudtson(ARTERIES, 0.88), rel=0.02)


def test_an_artery_that_a_vein_cuts_in_two_counts_once():
    strokes = spokes([14, 6, 6, 6, 6, 6], [9] * 6)
    x, y = strokes[0][2][105]
    found = values(Calibre(), *drawn_retina([*strokes, (VEIN, 7, line((x, y - 25), (x, y + 25)))]))
    assert found["crae_px"] == pytest.approx(knudtson([14, 6, 6, 6, 6, 6], 0.88), rel=0.02)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_knudtsons_value_is_withheld_for_fewer_than_six_vessels_and_the_count_says_why(count):
    found = values(Calibre(), *drawn_retina(spokes(ARTERIES[:count], VEINS)))
    assert (found["artery_count_zone_b"], found["vein_count_zone_b"]) == (count, 7)
    assert [found[name] for name in ("crae_px", "crae_disc_ratio", "avr", "crae_zone_c_px", "avr_zone_c")] == [None] * 5
    assert found["crve_px"] == pytest.approx(knudtson(VEINS, 0.95), rel=0.02)


@pytest.mark.parametrize("disc", [None, Ellipse(-400, 2000, 140, 140)])
def test_without_a_disc_in_the_image_only_the_whole_field_is_measured(disc):
    photo, truth = drawn_retina()
    found = all_values(photo, replace(truth, shapes={"disc": disc}))
    given = [name for name, value in found.items() if value is not None]
    assert len(given) == 18
    assert not [name for name in given if "zone" in name or name.startswith(("cr", "avr"))]


def test_a_mask_that_names_no_vessel_has_no_artery_or_vein_measurements():
    photo, truth = drawn_retina()
    found = all_values(photo, replace(truth, mask=(truth.mask > 0) * np.uint8(VesselClass.UNNAMED)))
    given = [name for name, value in found.items() if value is not None]
    assert len(given) == 18
    assert not [name for name in given if name.startswith(("artery", "vein", "cr", "avr"))]


@pytest.mark.parametrize(("rows", "given"), [(590, {"avr"}), (520, set())])
def test_a_ring_that_the_frame_cuts_loses_its_equivalents_and_then_its_ratio(rows, given):
    photo, truth = drawn_retina(spokes([8] * 12, [10] * 12))
    found = values(Calibre(), Photo(photo.pixels[:rows]), replace(truth, mask=truth.mask[:rows]))
    assert {name for name in ("avr", "crae_px", "crve_px", "crae_disc_ratio") if found[name]} == given


@pytest.mark.parametrize("scale", [0.7, 1.5])
def test_density_width_and_dimension_of_straight_vessels_for_each_kind_and_zone(scale):
    found = all_values(*drawn_retina(spokes([7] * 6, [12] * 6), scale))
    for prefix, width, count in (("artery_", 7, 6), ("vein_", 12, 6), ("", 9.5, 12)):
        density = f"{prefix or 'vessel_'}density"
        assert found[density] == pytest.approx(count * width * 400 / (math.pi * 480**2), rel=0.05)
        for zone, outer in (("_zone_b", 210), ("_zone_c", 350)):
            area = math.pi * (outer**2 - 140**2)
            assert found[density + zone] == pytest.approx(count * width * (outer - 140) / area, rel=0.03)
            assert found[f"{prefix}fractal_dimension{zone}"] == pytest.approx(1, abs=0.06)
        for zone in ("", "_zone_b", "_zone_c"):
            assert found[f"{prefix}mean_width{zone}_px"] == pytest.approx(width * scale, rel=0.04)
            assert found[f"{prefix}tortuosity{zone}"] == pytest.approx(1, abs=0.004)
            assert found[f"{prefix}curvature_tortuosity{zone}"] < 10
            assert found[f"{prefix}tortuosity_density{zone}"] < 0.02


def test_circular_arcs_have_their_curvature_and_no_tortuosity_density_in_each_zone():
    def arc(radius):
        angles = np.linspace(0.3, 0.3 + np.pi, 2000)
        return (DISC.x, DISC.y) + radius * np.column_stack([np.cos(angles), np.sin(angles)])

    found = values(Tortuosity(), *drawn_retina([(ARTERY, 8, arc(170)), (VEIN, 8, arc(280))]))
    for zone in ("", "_zone_c"):
        assert found[f"artery_curvature_tortuosity{zone}"] == pytest.approx((960 / 170) ** 2, rel=0.1)
        assert found[f"vein_curvature_tortuosity{zone}"] == pytest.approx((960 / 280) ** 2, rel=0.25)
        assert found[f"vein_tortuosity{zone}"] == pytest.approx(np.pi / 2, abs=0.02)
        assert found[f"tortuosity_density{zone}"] < 0.02
    assert found["curvature_tortuosity_zone_b"] == pytest.approx((960 / 170) ** 2, rel=0.1)
    assert (found["vein_tortuosity_zone_b"], found["vein_curvature_tortuosity_zone_b"]) == (None, None)


@pytest.mark.parametrize(("amplitude", "wavelength"), [(15, 200), (20, 150)])
def test_a_sine_wave_has_its_squared_curvature_and_its_tortuosity_density(amplitude, wavelength):
    points = sine(amplitude, wavelength)
    steps = np.diff(points[:, 0] + 1j * points[:, 1])
    length, turns = np.abs(steps).sum(), 1200 // wavelength
    squared_curvature = (np.diff(np.angle(steps)) ** 2 / np.abs(steps[1:])).sum() / length * 960**2
    density = (turns - 1) * (length / 600 - 1) / length * 960
    found = values(Tortuosity(), *drawn_retina([(VEIN, 7, np.add(points, (200, 300)))]))
    assert found["vein_curvature_tortuosity"] == pytest.approx(squared_curvature, rel=0.1)
    assert found["vein_tortuosity_density"] == pytest.approx(density, rel=0.1)


def test_only_six_of_the_vessel_measurements_reach_the_clinics_pages(shipped):
    found = all_values(*drawn_retina())
    shown = [quantity.name for quantity in shipped.quantity_catalogue.shown(found, "listed")]
    assert shown == ["vessel_density", "fractal_dimension", "tortuosity", "avr", "crae_disc_ratio", "crve_disc_ratio"]
    assert len(found) == 72
    assert found.keys() <= shipped.quantity_catalogue.quantities.keys()


@pytest.mark.parametrize("scale", [0.6, 1.5])
def test_density_is_the_vessels_share_of_the_field_and_not_of_the_frame(scale):
    photo, truth = drawn_retina(spokes([8] * 5, [12] * 5), scale)
    padded = Photo(np.pad(photo.pixels, ((0, 0), (300, 100), (0, 0))))
    found = values(Density(), padded, replace(truth, mask=np.pad(truth.mask, ((0, 0), (300, 100)))))
    area = 5 * sum(400 * width + math.pi * width**2 / 4 for width in (8, 12))
    assert found["vessel_density"] == pytest.approx(area / (math.pi * 480**2), rel=0.025)


def test_straight_vessels_have_no_tortuosity_at_any_slant():
    assert values(Tortuosity(), *drawn_retina())["tortuosity"] == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize(("amplitude", "wavelength"), [(10, 150), (20, 120), (12, 60)])
def test_a_sine_wave_has_its_arc_over_its_chord(amplitude, wavelength):
    points = np.add(sine(amplitude, wavelength), (200, 300))
    true = np.hypot(*np.diff(points, axis=0).T).sum() / 600
    found = values(Tortuosity(), *drawn_retina([(VEIN, 7, points)]))["tortuosity"]
    assert found - 1 == pytest.approx(true - 1, rel=0.1)


def test_a_half_circle_has_a_tortuosity_of_half_pi():
    angles = np.linspace(0, np.pi, 1500)
    points = 500 + 250 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert values(Tortuosity(), *drawn_retina([(ARTERY, 9, points)]))["tortuosity"] == pytest.approx(
        np.pi / 2, abs=0.02
    )


def test_the_fractal_dimension_of_a_line_a_sierpinski_triangle_and_a_plane():
    thick_line = drawn_retina([(VEIN, 16, line((40, 480), (960, 520)))])
    assert values(FractalDimension(), *thick_line)["fractal_dimension"] == pytest.approx(1, abs=0.05)
    rows, columns = np.indices((1024, 1024))
    for lines, dimension in ((rows & columns == 0, math.log2(3)), (rows % 2 == 0, 2)):
        counts = {size: len(centres) for size, centres in occupied_boxes(lines).items()}
        assert box_dimension(counts) == pytest.approx(dimension, abs=0.06)


def test_vessels_that_fill_a_zone_have_a_dimension_of_two_there():
    photo, truth = drawn_retina([], 1)
    stripes = np.zeros_like(truth.mask)
    stripes[150:850:4, 150:850] = stripes[151:850:4, 150:850] = VEIN
    found = values(FractalDimension(), photo, replace(truth, mask=stripes))
    assert [found[f"vein_fractal_dimension_zone_{zone}"] for zone in "bc"] == pytest.approx([2, 2], abs=0.05)


def test_a_mask_without_vessels_has_no_pattern():
    found = {name: value for name, value in all_values(*drawn_retina([])).items() if value is not None}
    assert found == {"vessel_density": 0, "vessel_density_zone_b": 0, "vessel_density_zone_c": 0}


@pytest.mark.parametrize("surround", [0, 25, 255])
def test_the_fields_diameter_is_found_despite_a_flat_top_a_notch_and_a_caption(surround):
    pixels = np.full((1000, 1500, 3), surround, np.uint8)
    cv2.circle(pixels, (760, 500), 600, (190, 90, 40), cv2.FILLED)
    cv2.circle(pixels, (1230, 140), 50, (190, 90, 40), cv2.FILLED)
    cv2.putText(pixels, "Room 1", (5, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.6, (200, 200, 200), 4)
    assert find_field(pixels).diameter == pytest.approx(1200, rel=0.01)


def test_a_misnamed_stretch_follows_its_vessel_through_a_crossing():
    _, truth = drawn_retina([(VEIN, 7, line((500, 300), (500, 700))), (ARTERY, 7, line((200, 500), (580, 500)))])
    odds = np.where(truth.mask == ARTERY, 2, -2).astype(np.float32)
    odds[490:510, 510:] = odds[490:510, 350:380] = -1
    arteries = pooled_odds(truth.mask > 0, odds) > 0
    assert arteries[500, [320, 365, 540]].all()
    assert not arteries[[320, 470, 530, 680], 500].any()


def test_a_camera_that_makes_every_vessel_look_an_artery_is_allowed_for():
    mask = drawn_retina()[1].mask
    odds = np.where(mask == ARTERY, 5, 2) + np.linspace(0, 1, 1000, dtype=np.float32)
    arteries = pooled_odds(mask > 0, odds) > 0
    assert arteries[mask == ARTERY].all()
    assert arteries[mask == VEIN].mean() < 0.3


def test_an_arc_along_the_rim_is_no_vessel_but_those_that_reach_the_rim_are():
    vessels = drawn_retina()[1].mask > 0
    arc = cv2.ellipse(np.zeros((1000, 1000), np.uint8), (500, 500), (455, 455), 0, -30, 40, 1, 7) > 0
    kept = vessels | arc
    kept[rim_arcs(kept, np.array([500, 500]))] = False
    assert kept[arc].mean() < 0.02
    assert kept[vessels].mean() > 0.98
