"""`ocupipe.measure` for one image and `ocupipe.measure_many` for a cohort. Neither uses a database."""

from __future__ import annotations

import base64
import html
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ocupipe.config import Config, load_config
from ocupipe.engine.batch import Entry, Listing, job_of, measure_files, result_lines
from ocupipe.engine.outcome import Outcome
from ocupipe.engine.pool import open_pool
from ocupipe.engine.scales import Scales, scales_by_file, valid_scale
from ocupipe.engine.tables import import_pandas, to_dataframe
from ocupipe.engine.wide_table import WideTable
from ocupipe.errors import Skipped, Ungradable, Unreadable, UsageError
from ocupipe.files import signature
from ocupipe.model.findings import Finding, Refusal, Status
from ocupipe.model.image import Array, Photo
from ocupipe.model.recording import Trace
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue
from ocupipe.plugin.registry import plugin_files

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Result:
    """The result of `measure`. For an image of two eyes, the measurements are only in `findings`.

    Attributes
    ----------
    status : {"measured", "ungradable", "rejected", "skipped"}
    reason : str or None
        Why the image was not measured.
    measurements : mapping of str to float, str or None
        Numbers, and the labels of categories. Names that end in ``_px`` are in pixels, and ``_mm`` in millimetres.
    shapes : mapping of str to dict or None
        As in ``ocupipe run --json``, in the image's pixels.
    mask : (rows, columns) ndarray of uint8, or None
    trace : Trace or None
        For a video: its `times_s` and `columns`.
    subject : str or None
        The modality.
    confidence, quality : float or None
        How reliable the measurement is and how good the image is, each from 0 to 1.
    position : {"left", "right"} or None
        The eye's place in an image of two.
    apparent_eye : {"OD", "OS"} or None
        The side that the pixels suggest.
    patient, eye, captured_at, conflict : str or None
        The identity from the file's header, name or sidecar, and any disagreement between them.
    flagged : bool
    flags : str or None
        The flags that this image raises by itself, separated by commas.
    file, pipeline, fingerprint : str or None
    """

    status: Status
    reason: str | None = None
    measurements: Mapping[str, float | str | None] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    mask: Array | None = field(default=None, repr=False)
    trace: Trace | None = field(default=None, repr=False)
    subject: str | None = None
    confidence: float | None = None
    quality: float | None = None
    position: str | None = None
    apparent_eye: str | None = None
    patient: str | None = None
    eye: str | None = None
    captured_at: str | None = None
    conflict: str | None = None
    flagged: bool = False
    flags: str | None = None
    file: str | None = None
    pipeline: str | None = None
    fingerprint: str | None = None
    _eyes: Sequence[Result] = field(default=(), repr=False)
    _draw: Callable[[], bytes] | None = field(default=None, repr=False)

    @property
    def findings(self) -> Sequence[Result]:
        """A Result for each eye. Empty if the whole image was refused."""
        return self._eyes or ([self] if self.status == "measured" else [])

    def overlay(self) -> bytes | None:
        """Return a JPEG of the image with the shapes drawn on it, or None if nothing was measured."""
        return self._draw() if self._draw else None

    def records(self) -> list[dict[str, Any]]:
        """Return a dictionary of plain values for each eye, or one that gives the reason for the refusal."""
        eyes = self._eyes or [self]
        plain = [name for name in vars(self) if name not in ("mask", "trace") and name[0] != "_"]
        return [{name: getattr(eye, name) for name in plain} for eye in eyes]

    def to_dataframe(self) -> pandas.DataFrame:
        """Return a DataFrame with a row for each eye."""
        return to_dataframe([self])

    def _repr_jpeg_(self) -> bytes | None:
        return self.overlay()

    def _repr_html_(self) -> str:
        parts = []
        for eye in self._eyes or [self]:
            if jpeg := eye.overlay():
                source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
                parts.append(f'<img alt="The measured shapes" src="{source}">')
            else:
                parts.append(f"<p>{eye.status}: {html.escape(eye.reason or '')}</p>")
        return "".join(parts)


def measure(
    path_or_array: Any,
    pipeline: str = "auto",
    config: str | Path | Config | None = None,
    *,
    mm_per_pixel: float | None = None,
) -> Result:
    """Measure one image or video in this process.

    Parameters
    ----------
    path_or_array : str, Path, ndarray or PIL.Image.Image
        A file, or pixels: (rows, columns) grey, or (rows, columns, 3 or 4) in RGB order; integer or float.
    pipeline : str, optional
        The name of a pipeline.
    config : str, Path or Config, optional
        The config that defines `pipeline` and its plugins. By default ./config.yaml, if there is one.
    mm_per_pixel : float, optional
        The image's scale. Each length is then also given in millimetres.

    Returns
    -------
    Result
        For an image that cannot be measured, its `status` and `reason` say why.

    Raises
    ------
    UsageError
        If the file does not exist, the array is no image, or the pipeline cannot run. A plugin's own exception is
        raised as it is.

    Examples
    --------
    >>> from skimage import data
    >>> measure(data.retina()).status
    'measured'
    """
    from ocupipe.engine.analysis import Examination, eye_outcome
    from ocupipe.imaging.arrays import pixels_of
    from ocupipe.imaging.pixels import check_size

    _refuse_cohort(path_or_array, pipeline)
    settings = _settings(config)
    chosen = _ready(settings, pipeline)
    is_file = isinstance(path_or_array, str | os.PathLike)
    entry = Entry(Path(path_or_array if is_file else os.devnull))
    if is_file and not entry.file.is_file():
        raise UsageError(f"there is no file {entry.file}")
    if mm_per_pixel is not None:
        entry.mm_per_pixel = valid_scale(mm_per_pixel, "mm_per_pixel")
    found: Sequence[Finding | Refusal | None]
    try:
        if is_file:
            pixels, found = Examination(job_of(entry, chosen, settings), chosen, settings.limits).run()
        else:
            pixels = pixels_of(path_or_array)
            check_size(pixels.shape[1], pixels.shape[0], settings.limits)
            found = chosen.findings(Photo(pixels))
        outcome = Outcome(
            [
                eye_outcome(each, pixels, chosen.registry, chosen.quantity_catalogue, draw=False)
                for each in found
                if each
            ]
        )
    except (Unreadable, Skipped, Ungradable) as error:
        found, outcome = [None], Outcome.refusal(error)
    eyes = []
    for finding, line in zip(found, result_lines(entry, outcome, chosen, settings), strict=True):
        values: dict[str, Any] = {name: value for name, value in line.items() if name not in ("sha256", "artifacts")}
        if not is_file:
            values["file"] = None
        if isinstance(finding, Finding):
            shown = pixels if finding.frame is None else finding.frame
            values.update(mask=finding.mask, trace=finding.trace, _draw=partial(_overlay, shown, finding, chosen))
        eyes.append(Result(**values))
    return eyes[0] if len(eyes) == 1 else _of_both_eyes(outcome, eyes)


def _refuse_cohort(image: object, pipeline: object) -> None:
    advice = "use ocupipe.measure_many(paths_or_folder, pipelines)"
    if isinstance(image, str | os.PathLike) and os.path.isdir(image):
        raise UsageError(f"{image} is a folder, but measure takes one image; {advice}")
    if isinstance(image, Iterator) or (
        isinstance(image, list | tuple | set) and any(isinstance(each, str | os.PathLike) for each in image)
    ):
        raise UsageError(f"measure takes one image; for several files, {advice}")
    if not isinstance(pipeline, str):
        raise UsageError(f"measure takes the name of one pipeline, not {pipeline!r}; for several, {advice}")


def _of_both_eyes(outcome: Outcome, eyes: Sequence[Result]) -> Result:
    shared = {name: getattr(eyes[0], name) for name in ("patient", "captured_at", "file", "pipeline", "fingerprint")}
    return Result(outcome.status, outcome.reason, flagged=any(eye.flagged for eye in eyes), _eyes=eyes, **shared)


def measure_many(
    paths_or_folder: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    pipelines: str | Iterable[str] = "auto",
    workers: int | None = None,
    *,
    scheduler: str | None = None,
    mm_per_pixel: Scales = None,
    config: str | Path | Config | None = None,
) -> pandas.DataFrame:
    """Measure many files with one or more pipelines, in worker processes, and show the progress.

    Parameters
    ----------
    paths_or_folder : str, Path or iterable of them
        Files, and folders to search with their subfolders.
    pipelines : str or iterable of str, optional
        The names of the pipelines. Each runs on every image.
    workers : int, optional
        The number of worker processes. By default the config's `workers`, or else one for each core.
    scheduler : str, optional
        The address of a Dask scheduler to run on, in place of local workers.
    mm_per_pixel : float, mapping or Path, optional
        One scale for all images; a mapping from file names or paths to scales; or a CSV file with the columns `file`
        and `mm_per_pixel`. Each length of an image with a scale is also given in millimetres.
    config : str, Path or Config, optional
        The config that defines the pipelines and their plugins. By default ./config.yaml, if there is one.

    Returns
    -------
    pandas.DataFrame
        A row for each image and eye, with `file`, `status`, `reason`, `quality` and every measurement. Where two
        pipelines give the same name, the columns are named ``PIPELINE.NAME``. A missing number is NaN.

    Examples
    --------
    >>> table = measure_many("cohort", ["fundus", "fundus-vessels"])  # doctest: +SKIP
    """
    pandas_module = import_pandas()
    paths = [paths_or_folder] if isinstance(paths_or_folder, str | os.PathLike) else list(paths_or_folder)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("measure_many takes the paths of files or folders; for an array, use ocupipe.measure")
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be 1 or more, not {workers}; leave it out to use every core")
    settings = _settings(config)
    catalogue = PipelineCatalogue(settings)
    chosen = [catalogue.ready(name) for name in dict.fromkeys([pipelines] if isinstance(pipelines, str) else pipelines)]
    if not chosen:
        raise UsageError("measure_many needs at least one pipeline")
    files = Listing([Path(path) for path in paths])
    scales = scales_by_file(mm_per_pixel, files)
    workers = cohort_workers(settings, workers, scheduler)
    with _main_module_hidden(), open_pool(settings, chosen, workers, scheduler) as pool:
        lines = measure_files(files, chosen, pool, settings, scales=scales)
        with WideTable(lines, catalogue.quantity_catalogue) as table:
            frame: pandas.DataFrame = pandas_module.DataFrame(list(table), columns=list(table.columns))
    # Without the copy each column is stored separately, and pandas warns when the caller adds another.
    return frame.astype({name: float for name, kind in table.columns.items() if kind is float}).copy()


def cohort_workers(config: Config, workers: int | None, scheduler: str | None) -> int | None:
    """A cohort uses every core that this process may use, unless the user chose otherwise."""
    from joblib import cpu_count  # type: ignore[import-untyped, unused-ignore]

    if workers or scheduler:
        return workers
    return config.workers or int(cpu_count())


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A spawned worker imports the caller's script, which would run it again. Our workers need nothing from it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _settings(config: str | Path | Config | None) -> Config:
    return config if isinstance(config, Config) else load_config(Path(config) if config else None)


def _overlay(pixels: Array, finding: Finding, pipeline: Pipeline) -> bytes:
    from ocupipe.drawing.overlay import overlay

    return overlay(pixels, finding, pipeline.registry.subjects[finding.subject], pipeline.quantity_catalogue)


_last_ready: dict[str, tuple[object, Pipeline]] = {}


def _ready(config: Config, name: str) -> Pipeline:
    """The pipeline is built again only when the config, a plugin file or a model has changed, so a loop is fast."""

    def state(pipeline: Pipeline) -> object:
        plugins = [signature(file.stat()) for file in plugin_files(config.plugin_dirs)]
        return config, plugins, list(map(model_folder.digest, {*pipeline.model_folders, pipeline.own_model}))

    if name not in _last_ready or _last_ready[name][0] != state(_last_ready[name][1]):
        pipeline = PipelineCatalogue(config).ready(name)
        _last_ready[name] = state(pipeline), pipeline
    return _last_ready[name][1]
