"""More pipelines for the clinic of support.pages, and an outline that several tests draw."""

import json
import shutil

from support.clinic import PLUGINS

SMALLER_CUP = json.dumps({"cup": {"type": "ellipse", "x": 20, "y": 20, "major": 16, "minor": 12, "angle": 90}})
METHODS = """
import numpy as np
from ocupipe import Finding, Measurement, Method, Ungradable, hookimpl

class Painter(Method):
    name = "painter"

    def analyse(self, photo):
        return Finding("vessels", [Measurement("vessel_density", 0.1)], mask=np.eye(40, dtype=np.uint8))

class Refuser(Method):
    name = "refuser"

    def analyse(self, photo):
        raise Ungradable("Refused.", cause="unmeasurable", quality=0.83, measurements={"bulge": 0.9})

@hookimpl
def ocupipe_plugins():
    return [Painter, Refuser]
"""


def add_pipeline(ward, definition, role="pipeline"):
    """Later images also go through the pipeline `second`. Its method is one of METHODS, or of more_plugins."""
    shutil.copy(PLUGINS.parent / "more_plugins/examinations.py", ward.root / "plugins")
    (ward.root / "plugins/methods.py").write_text(METHODS)
    folder = {"pipeline": ["quick", "second"]} if role == "pipeline" else {role: ["second"]}
    ward.configure(folder, pipelines={"quick": {"method": "probe"}, "second": definition})


def second_address(ward, path):
    return ward.address(path).replace("/quick", "/second")
