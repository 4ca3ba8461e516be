"""The demo's clinic: made-up patients, whose images are all made from two samples, and some graders' decisions."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ocupipe import Array, Ellipse, Subject
from ocupipe.clinic import Clinic
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.register import import_patients
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.config import Config
from ocupipe.model.identity import EYES
from ocupipe.model.messages import GraderFinding
from ocupipe.model.people import Actor
from ocupipe.model.shapes import shape_from_json, shape_to_json

_TODAY = date.today()  # read once, as the demo may run past midnight
_NO_PATIENT = "IMG"
_PIPELINE_OF_CAMERA = {"Room 1": "fundus", "Room 2": "ir", "Van": "fundus"}
_LIGHT_AT_S, _FRAMES_PER_SECOND, _VIDEO_SECONDS = 1.0, 15, 4
_FOLDER = """  - path: {path}
    camera: {camera}
    pipeline: {pipeline}
    light_at_s: {light_at_s}
    name_template: '{{patient:digits}}_{{date:%Y%m%d}}_{{time}}_{{eye}}_{{operator}}*'

"""
_SETTINGS = """
clinic_name: Demonstration clinic
grading:
  recall_months: {routine: 12}
  second_read: 0.1
outputs:
  - {use: folder, path: referrals, decisions: [refer, refer urgently]}
"""
_REGISTER = """patient,name,birth_date,date,Eye pressure OD,Eye pressure OS
1001,Ada Example,1958-04-23,{yesterday},27,17
1002,Ben Sample,1964-11-02,{yesterday},15,19
1003,Carla Specimen,1949-07-30,,,
1004,Dev Placeholder,1971-01-15,{yesterday},14,14
1005,Eva Fictional,1988-09-09,,,
1006,Femi Invented,1955-03-12,,,
1007,Greta Imaginary,1946-12-24,,,
1008,Hugo Pretend,1960-06-18,{yesterday},21,22
1009,Ines Absent,1967-02-27,,,
"""


class _DemoImage(NamedTuple):
    modality: str
    patient: str
    eye: str
    inner_scale: float = 1
    """How many times its size in the sample the innermost shape is drawn."""
    days_ago: int = 1
    blurred: bool = False
    in_van: bool = False
    hazy: bool = False

    @property
    def camera(self) -> str:
        if self.in_van:
            return "Van"
        return "Room 1" if self.modality == "fundus" else "Room 2"


class _Reading(NamedTuple):
    patient: str
    grader: str
    decision: str
    is_read_twice: bool = False
    note: str = ""
    findings: tuple[GraderFinding, ...] = ()
    days_ago: int = 1


_IMAGES = (
    *(_DemoImage("fundus", "1001", eye, days_ago=371) for eye in EYES),
    _DemoImage("fundus", "1001", "OD", 2.1),
    _DemoImage("fundus", "1001", "OS", 1.05),
    *(_DemoImage("fundus", "1002", eye, 0.9) for eye in EYES),
    _DemoImage("fundus", "1002", "OS", 1.9),
    _DemoImage("fundus", "1003", "OD", 1.1),
    _DemoImage("fundus", "1003", "OS", blurred=True),
    *(_DemoImage("fundus", "1004", eye, 0.85) for eye in EYES),
    _DemoImage("ir", "1005", "OD", 1.4),
    _DemoImage("ir", "1005", "OS", 0.9),
    *(_DemoImage("fundus", "1006", eye, 0.95, days_ago=400) for eye in EYES),
    *(_DemoImage("fundus", "1007", eye, 2, days_ago=40) for eye in EYES),
    *(_DemoImage("fundus", "1008", eye, 1.5) for eye in EYES),
    _DemoImage("fundus", _NO_PATIENT, "OS"),
)
# The van's camera has a history, and its lens was smeared last month. These are the fewest images that show a drift.
_LAST_MONTH = _TODAY.day + 12
_VAN_DAYS = [_LAST_MONTH + 30 * (1 + place // 3) for place in range(15)] + [_LAST_MONTH] * 10
_VAN_IMAGES = tuple(
    _DemoImage("fundus", str(2001 + place), eye, 0.9 + place % 4 / 10, days, in_van=True, hazy=days == _LAST_MONTH)
    for place, days in enumerate(_VAN_DAYS)
    for eye in EYES
)
_RECORDED_PATIENT = "1005"
_CORRECTED_PATIENT = "1007"
_PRACTICE_DAY = date(2026, 3, 1)  # fixed, because the tutorials name it
_PRACTICE_IMAGES = (
    _DemoImage("fundus", "1001", "OD", 2.1),
    _DemoImage("fundus", "1001", "OS", 1.05),
    *(_DemoImage("fundus", "1002", eye, 0.9) for eye in EYES),
    _DemoImage("fundus", "1003", "OD", 1.1),
    _DemoImage("fundus", "1003", "OS", blurred=True),
    _DemoImage("fundus", "1004", "OD", 1.1),
    _DemoImage("fundus", "1004", "OS", 1.42),
    _DemoImage("fundus", "1005", "OD", 1.45),
    _DemoImage("fundus", "1005", "OS", 1.7),
)
_LEAST_SCALE_WITH_GLAUCOMA = 1.4
_READINGS = (
    _Reading("1001", "Dr Alder", "routine", days_ago=371),
    _Reading("1006", "Dr Alder", "routine", is_read_twice=True, days_ago=400),  # its recall is overdue
    _Reading("1006", "Dr Birch", "routine", days_ago=400),
    _Reading("1007", "Dr Alder", "refer", True, "Suspected glaucoma", (GraderFinding("OD", "other"),), days_ago=40),
    _Reading("1007", "Dr Birch", "refer", days_ago=40),
    _Reading("1004", "Dr Alder", "routine", is_read_twice=True),  # it waits for a second reading
    _Reading("1008", "Dr Alder", "routine", is_read_twice=True),  # it waits for arbitration
    _Reading("1008", "Dr Birch", "refer", note="Raised pressure in both eyes"),
    *(
        _Reading(image.patient, ("Dr Alder", "Dr Birch")[place % 2], "routine", days_ago=image.days_ago)
        for place, image in enumerate(_VAN_IMAGES[::2])
    ),
)


def extend_config(file: Path) -> None:
    """Add a folder for each camera, whose files are named with their dates, and an output."""
    folders = "".join(
        _FOLDER.format(path=_folder_of(camera), camera=camera, pipeline=pipeline, light_at_s=_LIGHT_AT_S)
        for camera, pipeline in _PIPELINE_OF_CAMERA.items()
    )
    written = file.read_text("utf-8").replace("\nfolders:\n", f"\nfolders:\n{folders}", 1)
    file.write_text(written + _SETTINGS, "utf-8")
    for folder in ("referrals", *map(_folder_of, _PIPELINE_OF_CAMERA)):
        (file.parent / folder).mkdir(0o700)


def _folder_of(camera: str) -> str:
    return f"incoming/{camera.lower().replace(' ', '-')}"


def drop_visits(modalities: Mapping[str, Subject], base: Path) -> int:
    """Write the images into the watched folders, and return how many there are."""
    images = (*_IMAGES, *_VAN_IMAGES)
    for number, (image, pixels) in enumerate(_drawn(images, modalities), 1):
        taken = datetime.combine(_day(image.days_ago), time(9)) + timedelta(minutes=4 * number)
        photographer = "Kim" if image.patient < "1004" or image.hazy else "Lee"
        name = f"{image.patient}_{taken:%Y%m%d_%H%M%S}_{image.eye}_{photographer}.jpg"
        Image.fromarray(pixels).save(base / _folder_of(image.camera) / name, quality=95)
    for eye, constriction in zip(EYES, (0.3, 0.27), strict=True):
        name = f"{_RECORDED_PATIENT}_{_day(1):%Y%m%d}_110000_{eye}_Lee.avi"
        _write_light_reflex(modalities["ir"], constriction, base / _folder_of("Room 2") / name)
    return len(images) + len(EYES)


def write_practice_images(modalities: Mapping[str, Subject], folder: Path) -> int:
    """Write the tutorials' images, with made-up names and diagnoses, and return how many images there are."""
    (folder / "images").mkdir(parents=True)
    labels = ["image,subject,eye,glaucoma"]
    for image, pixels in _drawn(_PRACTICE_IMAGES, modalities):
        name = f"images/{image.patient}_{_PRACTICE_DAY:%Y%m%d}_{image.eye}.jpg"
        Image.fromarray(pixels).save(folder / name, quality=95)
        labels.append(f"{name},{image.patient},{image.eye},{image.inner_scale >= _LEAST_SCALE_WITH_GLAUCOMA:d}")
    (folder / "labels.csv").write_text("\n".join(labels) + "\n", "utf-8")
    (folder / "patients.csv").write_text(_REGISTER.format(yesterday=_PRACTICE_DAY), "utf-8")
    return len(_PRACTICE_IMAGES)


def register_and_grade(config: Config) -> None:
    """Import the patients' names, and sign some of their visits."""
    register = config.base / "patients.csv"
    register.write_text(_REGISTER.format(yesterday=_day(1)), "utf-8")
    with Clinic(config) as clinic:
        import_patients(clinic, register, Actor("the demo"))
        _enlarge_an_inner_shape(clinic)
        for reading in _READINGS:
            grading = config.grading.model_copy(update={"second_read": 1 if reading.is_read_twice else 0})
            clinic.follow(config.model_copy(update={"grading": grading}))
            Grader(clinic, reading.grader).sign(
                reading.patient,
                _day(reading.days_ago).isoformat(),
                reading.decision,
                reading.note,
                findings=reading.findings,
            )


def _enlarge_an_inner_shape(clinic: Clinic) -> None:
    """Correct one outline, as a grader would."""
    result = clinic.record_of(_CORRECTED_PATIENT).visits[0].results[0]
    if result.measured and result.analysis:
        nested = next(each for each in clinic.registry.subjects["fundus"].structures if each.inside)
        inner = shape_from_json(result.analysis.shapes[nested.name])
        assert isinstance(inner, Ellipse)
        larger = Ellipse(inner.x, inner.y, 1.05 * inner.major, 1.05 * inner.minor, inner.angle)
        Reviewer(clinic, "Dr Alder").correct(result, {nested.name: shape_to_json(larger)})


def _day(days_ago: int) -> date:
    return _TODAY - timedelta(days=days_ago)


class _Sample(NamedTuple):
    pixels: Array
    inner: Ellipse
    outer: Ellipse


@cache
def _sample_of(modality: Subject, scale: float = 1) -> _Sample:
    """Return a modality's sample image at this scale, with its two nested shapes."""
    sample = modality.sample()
    assert sample is not None
    photo, finding = sample
    nested = next(each for each in modality.structures if each.inside)
    inner, outer = finding.shapes[nested.name], finding.shapes[nested.inside or ""]
    assert isinstance(inner, Ellipse)
    assert isinstance(outer, Ellipse)
    pixels = cv2.resize(photo.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return _Sample(pixels, inner.moved(scale, 0, 0), outer.moved(scale, 0, 0))


def _drawn(images: Sequence[_DemoImage], modalities: Mapping[str, Subject]) -> Iterator[tuple[_DemoImage, Array]]:
    for number, image in enumerate(images):
        sample = _sample_of(modalities[image.modality], 0.5 if image.in_van else 1)
        pixels = _with_inner_shape_scaled(*sample, image.inner_scale)
        if image.blurred:
            pixels = cv2.blur(pixels, (41, 41))
        if image.hazy:
            pixels = cv2.addWeighted(cv2.blur(pixels, (3, 3)), 0.55, cv2.blur(pixels, (61, 61)), 0.45, 0)
        # No two are the same image, which would be a conflict of identity.
        pixels = cv2.convertScaleAbs(pixels, alpha=1 - number % 25 / 200, beta=number // 25)
        yield image, np.ascontiguousarray(pixels[:, ::-1] if image.eye == "OD" else pixels)


def _write_light_reflex(modality: Subject, constriction: float, file: Path) -> None:
    """Write a video in which the inner shape narrows by this share after the light, and then recovers."""
    sample = _sample_of(modality, 0.5)
    frames = []
    for number in range(_FRAMES_PER_SECOND * _VIDEO_SECONDS):
        since_latency = max(number / _FRAMES_PER_SECOND - _LIGHT_AT_S - 0.25, 0) / 0.6
        response = since_latency * np.exp(1 - since_latency)  # it peaks at 1
        frames.append(_with_inner_shape_scaled(*sample, 1.2 * (1 - constriction * response)))
    size = sample.pixels.shape[1], sample.pixels.shape[0]
    with tempfile.TemporaryDirectory() as scratch:  # OpenCV cannot write to every path that a user may choose
        video = str(Path(scratch, "reflex.avi"))
        writer = cv2.VideoWriter(video, cv2.CAP_OPENCV_MJPEG, cv2.VideoWriter.fourcc(*"MJPG"), _FRAMES_PER_SECOND, size)
        for frame in frames:
            writer.write(frame)
        writer.release()
        shutil.copyfile(video, file)


def _with_inner_shape_scaled(pixels: Array, inner: Ellipse, outer: Ellipse, factor: float) -> Array:
    """The inner shape grows or shrinks, and the ring between it and the outer one gives way."""
    down, across = np.indices(pixels.shape[:2], np.float32) - np.array([inner.y, inner.x], np.float32)[:, None, None]
    radius, near, far = np.hypot(across, down) + 1e-6, inner.diameter / 2, outer.diameter / 2
    scale = np.interp(radius, [0, min(near * factor, 0.9 * far), far, 1e6], [0, near, far, 1e6]) / radius
    source = np.dstack([inner.x + across * scale, inner.y + down * scale]).astype(np.float32)
    return cv2.remap(pixels, source[..., 0], source[..., 1], cv2.INTER_CUBIC)
