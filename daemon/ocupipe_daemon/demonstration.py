"""`ocupipe demo`: the real daemon, a scratch folder and two images; then a small clinic to try the pages on."""

from __future__ import annotations

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

from ocupipe import Subject
from ocupipe.config import Config, load_config
from ocupipe.console import say, say_result
from ocupipe.errors import UsageError
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.records import Records
from ocupipe_daemon.demonstration_visits import add_rooms, drop_visits

_PATIENCE_SECONDS = 180


def demonstrate(out: Path | None) -> int:
    if out and out.exists() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty; name a new folder")
    file = (out or Path(tempfile.mkdtemp(prefix="ocupipe-demo-"))) / "config.yaml"
    ocupipe = [sys.executable, "-m", "ocupipe"]
    subprocess.run([*ocupipe, "init", "--config", file], check=True, stdout=subprocess.DEVNULL)
    fundus, infrared = (folder.path for folder in load_config(file).folders)
    add_rooms(file)
    config = load_config(file)
    catalogue = PipelineCatalogue(config)
    subjects = catalogue.registry.subjects
    say(f"Starting the daemon on {file}")
    with subprocess.Popen([*ocupipe, "watch", "--config", file], stderr=subprocess.PIPE, text=True) as daemon:
        assert daemon.stderr is not None
        try:
            say(daemon.stderr.readline().strip())
            say("Dropping in a fundus photograph (scikit-image's retina, CC0) and a synthetic infrared eye")
            retina, drawn_eye = (_sample(subjects[name]) for name in ("fundus", "ir"))
            retina.save(fundus / "0001_OS.jpg", quality=95)
            drawn_eye.save(infrared / "0002_OD_synthetic.png")
            records = _wait_for(2, config, daemon)
            more = drop_visits(subjects, config.base)
            filled = len(_wait_for(2 + more, config, daemon)) == 2 + more
        finally:
            daemon.terminate()
        log = daemon.stderr.read()
    say("")
    for record in records:
        say_result(record, catalogue.quantity_catalogue, as_json=False)
        say(f"  overlay: {record['artifacts'].get('overlay')}")
    if [record["status"] for record in records] != ["measured"] * 2 or not filled:
        print(f"The images were not all measured. The daemon's log:\n{log}", file=sys.stderr)
        return 1
    say("")
    say(f"These rows are in the view `results` of {config.database}")
    say(f"So are {more} more, of made-up patients whose visits wait to be graded.")
    say("To open this clinic in the browser, run this, and follow the address that it prints:")
    command = [str(Path(sys.executable).with_name("ocupipe")), "serve", "--watch", "--config", str(file.absolute())]
    say(f"  {subprocess.list2cmdline(command) if sys.platform == 'win32' else shlex.join(command)}")
    return 0


def _sample(subject: Subject) -> Image.Image:
    sample = subject.sample()
    assert sample is not None
    return Image.fromarray(sample[0].pixels)


def _wait_for(count: int, config: Config, daemon: subprocess.Popen[str]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(records) < count and daemon.poll() is None and time.monotonic() < deadline:
        time.sleep(0.3)
        with Records(config) as stored:
            records = list(stored.find())
    return sorted(records, key=lambda record: record["file"])
