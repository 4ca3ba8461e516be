"""Train the network that names other modalities and finds the fovea. Needs the `train` extra.

    python scripts/train_overview.py DATA MODEL

Only IDRiD has labelled foveas. A first round learns from those, and then labels the other sets for a second round.
Each other modality comes from one or two devices, so its frame, colour and scale are varied, and imitated too.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from public_images import FUNDUS_SETS, HOLD_OUT, PublicImage, is_wide_field, match_colours, train_images

from ocupipe import Ellipse, Photo, Point, model_folder
from ocupipe.geometry import Window, filled, paint
from ocupipe_plugins.fundus import artefacts
from ocupipe_plugins.fundus.overview import IMAGE_OUTPUTS, OTHER_MODALITIES, Landmark, overview
from ocupipe_plugins.networks import SHIPPED, augment, negative_samples, segmenter_training, views
from ocupipe_plugins.networks.negative_samples import as_rgb
from ocupipe_plugins.networks.runtime import NETWORK_FILE
from ocupipe_plugins.networks.tasks import Sample, Task

SIZE, SOURCE_SIZE, RATE = views.LOCATOR_SIZE, 288, 0.0012
CLOSE_UP_SETS = ("refuge-zeiss", "swollen")
INFRARED_SETS = ("casia-interval", "iitd", "mmu")
TRUE_COLOUR = "mexico-wide-field"
BACKGROUND_OR_FOVEA = 3
"""A mask value for an image whose fovea has no label."""
DISTANCE = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE / 2))


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray
    source: str
    """The name of the set or, for an image of another modality, the name of that modality."""
    disc: Ellipse | None = None
    fovea: Point | None = None
    eye: str | None = None
    swollen: bool = False

    def mask(self) -> np.ndarray:
        if self.disc is None:
            return np.full(self.pixels.shape[:2], augment.UNKNOWN, np.uint8)
        is_complete = self.fovea is not None or self.source in CLOSE_UP_SETS
        mask = np.full(self.pixels.shape[:2], 0 if is_complete else BACKGROUND_OR_FOVEA, np.uint8)
        if self.fovea:
            paint(mask, Ellipse(self.fovea.x, self.fovea.y, self.disc.diameter, self.disc.diameter), Landmark.FOVEA)
        paint(mask, self.disc, Landmark.DISC)
        return mask


def as_frame(image: PublicImage, source: str) -> Frame:
    window = Window.whole(image.pixels.shape, max(1, max(image.pixels.shape[:2]) / SOURCE_SIZE))
    labels, disc, fovea = image.labels, image.disc, None
    if "fovea_x" in labels:
        fovea = window.from_image(Point(float(labels["fovea_x"]), float(labels["fovea_y"])))
        diameter = 0.12 * image.pixels.shape[1]  # the usual size in IDRiD, which labels only the disc's centre
        disc = Ellipse(float(labels["disc_x"]), float(labels["disc_y"]), diameter, diameter)
    disc = window.from_image(disc) if disc else None
    return Frame(window.cut(image.pixels), source, disc, fovea, labels.get("eye"), labels.get("swollen") == "1")


def read_frames(data: Path) -> list[Frame]:
    frames = []
    for name in FUNDUS_SETS:
        for image in train_images(data / "fundus" / name):
            wide_field = is_wide_field(image) if name == "mexico" else False
            if not image.held_out and wide_field is not None:
                frames.append(as_frame(image, TRUE_COLOUR if wide_field else name))
    for name in INFRARED_SETS:
        frames += [as_frame(each, "ir") for each in train_images(data / "ir" / name, every=15)]
    others = train_images(data / "other/modalities")
    return frames + [as_frame(each, each.labels["modality"]) for each in others if not each.held_out]


def with_model_labelled_fovea(frame: Frame, model: Path) -> Frame:
    """The model's fovea is kept only where anatomy allows it: beside the disc, and on the right side for the eye."""
    if frame.fovea or frame.disc is None or frame.source not in FUNDUS_SETS or frame.source in CLOSE_UP_SETS:
        return frame
    if (fovea := overview(Photo(frame.pixels), model).fovea) is None:
        return frame
    across, down = (fovea.x - frame.disc.x) / frame.disc.diameter, (fovea.y - frame.disc.y) / frame.disc.diameter
    is_on_wrong_side = frame.eye == ("OD" if across > 0 else "OS")
    return replace(frame, fovea=fovea) if 1.7 < abs(across) < 4 and abs(down) < 1.3 and not is_on_wrong_side else frame


class OverviewTask(Task):
    classes = len(Landmark)
    meanings: ClassVar = {0: (0,), 1: (1,), 2: (2,), BACKGROUND_OR_FOVEA: (0, 2)}
    regions = ((1,), (2,))
    faults = IMAGE_OUTPUTS
    batch = 16
    keeps_early_layers = True

    def __init__(self, frames: list[Frame]) -> None:
        self.frames: dict[str, list[Frame]] = {}
        for frame in frames:
            self.frames.setdefault(frame.source, []).append(frame)
        self.frames["with fovea"] = [frame for frame in frames if frame.fovea]
        self.frames["swollen discs"] = [frame for frame in frames if frame.swollen and frame.disc]

    def prepare(self, example, subject):
        raise NotImplementedError("the frames are prepared by `read_frames`")

    def pick(self, rng: Generator, *sources: str) -> Frame:
        frames = self.frames[sources[rng.integers(len(sources))]]
        return frames[rng.integers(len(frames))]

    def draw(self, rng: Generator) -> Sample:
        choice = rng.random()
        if choice < 0.07:
            return finish(rng, negative_sample(rng), None)
        if choice < 0.11:
            pixels = reframed(rng, self.pick(rng, "ir"), 0.9, 1.6).pixels
            if rng.random() < 0.5:  # a closed eye, whose lashes must not pass for the layers of an OCT scan
                opening = Ellipse(
                    *rng.normal(SIZE / 2, 8, 2), SIZE * rng.uniform(0.8, 1.4), SIZE * rng.uniform(0.4, 0.6)
                )
                pixels = augment.blot_out(rng, pixels, filled(opening, pixels.shape))
                centre, axes = (int(opening.x), int(opening.y)), (int(opening.major / 2), int(rng.integers(3, 25)))
                cv2.ellipse(
                    pixels, centre, axes, rng.normal(0, 5), 0, 180, [rng.uniform(10, 70)] * 3, int(rng.integers(1, 6))
                )
            return finish(rng, pixels, "ir")
        if choice < 0.37:
            return self.other_modality(rng, OTHER_MODALITIES[rng.choice(4, p=(0.36, 0.22, 0.29, 0.13))])
        if choice < 0.49:
            return self.fundus(rng, self.pick(rng, "idrid-fovea"))
        if choice < 0.69:
            return self.fundus(rng, self.pick(rng, "with fovea"))
        return self.fundus(rng, self.pick(rng, *FUNDUS_SETS, "odir", "odir", "odir", "mexico", "palm", "origa"))

    def fundus(self, rng: Generator, frame: Frame) -> Sample:
        is_cropped = frame.disc is not None and frame.source not in CLOSE_UP_SETS and rng.random() < 0.25
        view = reframed(rng, frame, 1.3, 2.6) if is_cropped else reframed(rng, frame, 0.75, 1.3)
        pixels, mask = view.pixels, np.where(view.covered, view.mask, 0).astype(np.uint8)
        disc_area = np.count_nonzero(mask == Landmark.DISC)
        if 50 < disc_area < 1500:
            pixels = self.diseased(rng, pixels, mask)
        if rng.random() < 0.15:
            pixels = artefacts.veil(rng, pixels, rng.uniform(0.2, 0.7)) * (pixels.max(axis=2, keepdims=True) > 8)
        if rng.random() < 0.15:
            field = SIZE * rng.uniform(0.4, 0.52) > DISTANCE
            pixels, mask = pixels * field[..., None], mask * field
        if rng.random() < 0.1:  # a red-free photograph, which is not a scanning-laser image
            pixels = as_rgb(cv2.convertScaleAbs(pixels[..., 1], alpha=rng.uniform(1, 1.7)))
        covered = random_frame(rng)
        sample = finish(rng, augment.recolour(rng, pixels), "fundus", covered=covered, mask=mask * covered)
        visible = np.count_nonzero(sample.mask == Landmark.DISC)
        if frame.disc is None or 0 < visible < 100:
            return sample
        return replace(sample, faults={**sample.faults, "disc_out_of_view": visible == 0})

    def diseased(self, rng: Generator, pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Sometimes with the disc swollen, or a landmark hidden. Its label stays, since the vessels show its place."""
        choice = rng.random()
        landmark = Landmark.FOVEA if choice > 0.88 and (mask == Landmark.FOVEA).any() else Landmark.DISC
        rows, columns = np.nonzero(mask == landmark)
        diameter = 2 * np.sqrt(len(rows) / np.pi)
        place = Ellipse(columns.mean(), rows.mean(), diameter, diameter)
        if choice < 0.08:
            swollen = self.pick(rng, "swollen discs")
            step = swollen.disc.diameter / diameter / rng.uniform(1, 1.4)
            window = Window(swollen.disc.x - step * place.x, swollen.disc.y - step * place.y, step, SIZE, SIZE)
            inside = filled(replace(place, major=2.2 * diameter, minor=2.2 * diameter), mask.shape)
            inside &= window.covered(swollen.pixels.shape) & (pixels.max(axis=2) > 15)
            surroundings = Window.around(place.x, place.y, 1, int(3 * diameter), int(3 * diameter)).cut(pixels)
            pasted = window.cut(match_colours(swollen.pixels, surroundings, 0))
            return artefacts.blend(pixels, augment.soften(inside, 2), pasted)
        if choice < 0.11:
            return artefacts.shade_over(rng, pixels, place)
        if choice < 0.17 or choice > 0.88:
            x, y = rng.normal((place.x, place.y), 0.4 * diameter)
            size = diameter * rng.uniform(0.8, 3)
            return artefacts.add_lesion(rng, pixels, Ellipse(x, y, size, size))
        return pixels

    def other_modality(self, rng: Generator, modality: str) -> Sample:
        if modality == "wide-field" and rng.random() < 0.45:
            pixels = reframed(rng, self.pick(rng, TRUE_COLOUR), 0.8, 1.1).pixels
            return finish(rng, augment.recolour(rng, pixels), None, modality)
        is_imitated = modality in ("angiogram", "scanning-laser") and rng.random() < 0.3
        frame = self.pick(rng, "with fovea" if is_imitated else modality)
        view = reframed(rng, frame, 0.85, 1.5 if modality == "wide-field" or is_imitated else 1.9)
        pixels, covered = view.pixels, view.covered if rng.random() < 0.6 else random_frame(rng)
        if modality == "wide-field":
            if rng.random() < 0.3:  # in true colour
                pixels = match_colours(pixels, self.pick(rng, "odir").pixels)
            pixels = augment.recolour(rng, pixels)
        elif modality == "oct":
            pixels = varied_oct(rng, pixels, reframed(rng, self.pick(rng, "scanning-laser"), 1, 1.2).pixels)
        elif is_imitated and modality == "angiogram":
            pixels = imitated_angiogram(rng, pixels, view.mask == Landmark.DISC)
        elif is_imitated and (view.mask == Landmark.DISC).sum() > 100:
            pixels = imitated_scanning_laser(rng, pixels, view.mask == Landmark.DISC)
        elif is_imitated:
            return self.other_modality(rng, modality)
        if modality != "oct" and rng.random() < 0.35:
            pixels = pixels * (SIZE * rng.uniform(0.42, 0.55) > DISTANCE)[..., None]
        return finish(rng, pixels, None, modality, covered)


def negative_sample(rng: Generator) -> np.ndarray:
    choice, centre = rng.random(), rng.uniform(0.2, 0.8, 2) * SIZE
    if choice < 0.3:  # a failed exposure, which must lead to a retake
        level = rng.choice([0, 255, rng.uniform(0, 30), rng.uniform(0, 255)])
        shading = rng.choice([0, 3, 20]) * augment.smooth_noise(rng, (SIZE, SIZE), 3)
        plane = np.clip(level + shading + rng.normal(0, rng.choice([0, 0, 2, 20]), (SIZE, SIZE)), 0, 255)
        return as_rgb((plane * (SIZE * rng.choice([0.48, 1]) > DISTANCE)).astype(np.uint8))
    if choice < 0.4:
        return negative_samples.round_object(rng, SIZE, centre, rng.uniform(10, 40))
    return negative_samples.unrelated_image(rng, SIZE)


def reframed(rng: Generator, frame: Frame, least_zoom: float, most_zoom: float) -> augment.View:
    rows, columns = frame.pixels.shape[:2]
    zoom = augment.log_uniform(rng, least_zoom, most_zoom)
    centre = np.array([columns, rows]) * (0.5 + rng.uniform(-1, 1, 2) * max(0.04, 0.5 - 0.5 / zoom))
    zoom *= SIZE / max(rows, columns)
    quarters = int(rng.choice(4, p=(0.88, 0.02, 0.08, 0.02)))
    view = augment.reframe(rng, frame.pixels, frame.mask(), tuple(centre), zoom, (SIZE, SIZE), 16, quarters)
    return replace(view, pixels=view.pixels * view.covered[..., None])


def random_frame(rng: Generator) -> np.ndarray:
    height = SIZE * rng.choice([1, 1, 1, 0.875, 0.75, 0.667])
    return augment.box((SIZE, SIZE), 0, (SIZE - height) / 2, SIZE, (SIZE + height) / 2)


def imitated_angiogram(rng: Generator, pixels: np.ndarray, disc: np.ndarray) -> np.ndarray:
    """Bright vessels on a grey ground, with a bright or a dark disc."""
    green = pixels[..., 1].astype(np.float32)
    ground = augment.soften(cv2.morphologyEx(green, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)), 1) + 5
    vessels = np.maximum(1 - (green + 5) / ground, 0)
    vessels = np.minimum(vessels / (np.percentile(vessels[green > 15], 98) + 0.01), 1.3) if (green > 15).any() else 0
    ground *= rng.uniform(40, 110) / ground.mean() * (1 + rng.uniform(-0.6, 0.4) * augment.soften(disc, 1.5))
    return as_rgb(np.clip(ground + rng.uniform(70, 160) * vessels * (green > 15), 0, 255).astype(np.uint8))


def imitated_scanning_laser(rng: Generator, pixels: np.ndarray, disc: np.ndarray) -> np.ndarray:
    """Autofluorescence: a black disc and dark vessels on a grainy ground."""
    green = pixels[..., 1].astype(np.float32)
    ground = augment.soften(green, 8) + 5
    grey = rng.uniform(90, 170) * np.minimum(green / ground, 1.15) ** rng.uniform(1.5, 4) * (green > 10)
    grey *= 1 - rng.uniform(0.55, 0.95) * np.minimum(1.5 * augment.soften(disc, rng.uniform(0.7, 2)), 1)
    return as_rgb(np.clip(grey * rng.normal(1, rng.uniform(0, 0.06), grey.shape), 0, 255).astype(np.uint8))


def varied_oct(rng: Generator, pixels: np.ndarray, scanning_laser: np.ndarray) -> np.ndarray:
    """As other devices export it: taller, in false colour or inverted, or beside the image that shows its place."""
    if rng.random() < 0.4:
        margin = int(SIZE * rng.uniform(0.1, 0.3))
        pixels = cv2.resize(pixels[margin:-margin], (SIZE, SIZE))
    choice = rng.random()
    if choice < 0.15:
        pixels = 255 - pixels
    elif choice < 0.35:
        pixels = cv2.applyColorMap(pixels, cv2.COLORMAP_JET)[..., ::-1] * (pixels > rng.uniform(0, 60))
    if rng.random() < 0.2:
        side = int(SIZE * rng.uniform(0.3, 0.45))
        pixels = pixels.copy()
        pixels[(SIZE - side) // 2 :][:side, :side] = cv2.resize(scanning_laser, (side, side))
    return np.ascontiguousarray(pixels)


def finish(
    rng: Generator,
    pixels: np.ndarray,
    subject: str | None,
    modality: str | None = None,
    covered: np.ndarray | None = None,
    mask: np.ndarray | None = None,
) -> Sample:
    pixels = augment.degrade(rng, augment.relight(rng, pixels, 1.4), blur=2.5 if subject == "fundus" else 1)
    image = views.standardise(pixels, random_frame(rng) if covered is None else covered)
    mask = np.full((SIZE, SIZE), augment.UNKNOWN, np.uint8) if mask is None else mask
    faults = {name: name == modality for name in OTHER_MODALITIES}
    return Sample(image, mask, subject=views.LOCATOR_SUBJECTS.index(subject), faults=faults)


def train_round(frames: list[Frame], start: Path, model: Path, steps: int, seed: int) -> None:
    checkpoint = model.with_name(f"{model.name}.checkpoint{seed}")
    network = segmenter_training.fit(OverviewTask(frames), steps, RATE, seed, start, checkpoint)
    model.mkdir(parents=True, exist_ok=True)
    segmenter_training.export(network, model / NETWORK_FILE)


def train(frames: list[Frame], model: Path, steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    network = segmenter_training.load_network(SHIPPED / "auto" / NETWORK_FILE)
    network.faults = torch.nn.Linear(network.faults.in_features, len(IMAGE_OUTPUTS))
    with tempfile.TemporaryDirectory() as scratch:
        segmenter_training.export(network, Path(scratch, NETWORK_FILE))
        train_round(frames, Path(scratch, NETWORK_FILE), model, steps // 3, seed)
    frames = [with_model_labelled_fovea(frame, model) for frame in frames]
    train_round(frames, model / NETWORK_FILE, model, steps - steps // 3, seed + 1)
    names, sizes = np.unique([frame.source for frame in frames], return_counts=True)
    facts = {"sets": list(zip(names.tolist(), sizes.tolist(), strict=True)), "hold_out": HOLD_OUT, "seed": seed}
    facts |= {"steps": steps, "started_from": model_folder.digest(SHIPPED / "auto")}
    model_folder.write_manifest(model, "fundus-overview", {}, facts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the public sets")
    parser.add_argument("model", type=Path, help="the folder to write; checkpoints are kept beside it")
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train(read_frames(options.data), options.model, options.steps, options.seed)
