"""No library reports to anyone. ONNX Runtime shows that it would by the device ID that it writes below the home."""

import os
import subprocess
import sys

import pytest

from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import encoded

IN_PROCESS = """
import ocupipe
print(ocupipe.measure("eye.png").status)
"""


@pytest.mark.parametrize("program", [["-m", "ocupipe", "run", "eye.png"], ["-c", IN_PROCESS]], ids=["worker", "script"])
def test_measuring_leaves_a_fresh_home_folder_empty(tmp_path, program):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "eye.png").write_bytes(encoded(synthetic_eye(), "PNG"))
    # ONNX Runtime keeps quiet by itself where it sees a CI service's variables.
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    homes = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(home))
    finished = subprocess.run(
        [sys.executable, *program], cwd=tmp_path, env=bare | homes, capture_output=True, text=True, check=True
    )
    assert ("measured" in finished.stdout, list(home.rglob("*"))) == (True, [])


def test_the_client_that_training_downloads_with_reports_nothing():
    pytest.importorskip("huggingface_hub")
    program = "import ocupipe, huggingface_hub.constants as c; print(c.HF_HUB_DISABLE_TELEMETRY)"
    variables = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).strip() == "True"
