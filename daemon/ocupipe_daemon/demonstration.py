"""`ocupipe demo`: the real daemon, a scratch folder and two images; then a small clinic to try the pages on."""

from __future__ import annotations

import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from ocupipe import Subject
from ocupipe.clinic import Clinic
from ocupipe.clinic.outbox import outstanding
from ocupipe.config import Config, load_config
from ocupipe.console import say, say_result
from ocupipe.errors import UsageError
from ocupipe.model.filters import Filters
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe_daemon.demonstration_visits import drop_visits, extend_config, register_and_grade, write_practice_images

_PATIENCE_SECONDS = 180


def write_images(folder: Path) -> None:
    _require_empty(folder)
    count = write_practice_images(PipelineCatalogue(Config()).registry.subjects, folder)
    say(f"Wrote {count} synthetic images to {folder / 'images'}")
    say(f"Made-up patients are in {folder / 'patients.csv'}, and made-up diagnoses in {folder / 'labels.csv'}")


def _require_empty(folder: Path | None) -> None:
    if folder and folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name a new folder")


def demonstrate(out: Path | None) -> int:
    _require_empty(out)
    file = (out or Path(tempfile.mkdtemp(prefix="ocupipe-demo-"))) / "config.yaml"
    ocupipe = [sys.executable, "-m", "ocupipe"]
    subprocess.run([*ocupipe, "init", "--config", file], check=True, stdout=subprocess.DEVNULL)
    fundus, infrared = (folder.path for folder in load_config(file).folders)
    extend_config(file)
    config = load_config(file)
    catalogue = PipelineCatalogue(config)
    modalities = catalogue.registry.subjects
    say(f"Starting the daemon on {file}")
    watch: list[str | Path] = [*ocupipe, "watch", "--config", file]
    with (
        subprocess.Popen(watch, stderr=subprocess.PIPE, encoding="utf-8", errors="replace") as daemon,
        ThreadPoolExecutor(1) as reader,
    ):
        assert daemon.stderr is not None
        try:
            say(daemon.stderr.readline().strip())
            log = reader.submit(daemon.stderr.read)  # the daemon would stop as soon as the pipe was full
            say("Dropping in a fundus photograph (scikit-image's retina, CC0) and a synthetic infrared eye")
            retina, drawn_eye = (_sample(modalities[name]) for name in ("fundus", "ir"))
            retina.save(fundus / "0001_OS.jpg", quality=95)
            drawn_eye.save(infrared / "0002_OD_synthetic.png")
            lines = _wait_for(2, config, daemon)
            for line in lines:
                say_result(line, catalogue.quantity_catalogue, as_json=False)
                say(f"  overlay: {line['artifacts'].get('overlay')}")
            say("Adding a year of made-up visits, to try the pages on")
            more = drop_visits(modalities, config.base)
            filled = len(_wait_for(2 + more, config, daemon)) == 2 + more
            if filled:
                register_and_grade(config)
                _wait_for_reports(config, daemon)
        finally:
            daemon.terminate()
    if [line["status"] for line in lines] != ["measured"] * 2 or not filled:
        print(f"The images were not all measured. The daemon's log:\n{log.result()}", file=sys.stderr)
        return 1
    say("")
    say(f"All {2 + more} results are in the view `results` of {config.database}")
    say("Some visits wait to be graded or read a second time. Others are signed and have follow-ups.")
    say(f"The dashboard warns that one camera has drifted. The referrals' reports are in {config.base / 'referrals'}")
    say("To open this clinic in the browser, run this, and follow the address that it prints:")
    command = [str(Path(sys.executable).with_name("ocupipe")), "serve", "--watch", "--config", str(file.absolute())]
    say(f"  {subprocess.list2cmdline(command) if sys.platform == 'win32' else shlex.join(command)}")
    return 0


def _sample(modality: Subject) -> Image.Image:
    sample = modality.sample()
    assert sample is not None
    return Image.fromarray(sample[0].pixels)


def _wait_for(count: int, config: Config, daemon: subprocess.Popen[str]) -> list[dict[str, Any]]:
    lines: list[dict[str, Any]] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(lines) < count and daemon.poll() is None and time.monotonic() < deadline:
        time.sleep(0.5)
        with Clinic(config) as clinic:
            earlier, lines = lines, list(clinic.lines(Filters()))
        if len(lines) > len(earlier):
            deadline = time.monotonic() + _PATIENCE_SECONDS
    return sorted(lines, key=lambda line: line["file"])


def _wait_for_reports(config: Config, daemon: subprocess.Popen[str]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with Clinic(config) as clinic:
        while outstanding(clinic, state="waiting") and daemon.poll() is None and time.monotonic() < deadline:
            time.sleep(0.3)
