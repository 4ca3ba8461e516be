"""The only plugins of the simulated clinic: three modalities with one quantity each, and stand-ins for the rest."""

import json

from ocupipe import (
    OUTPUT_KIND,
    Claim,
    FlagRule,
    IdentityReader,
    Measurement,
    Measurer,
    Method,
    Output,
    Quantity,
    Structure,
    Subject,
    hookimpl,
)
from ocupipe_plugins.identity import FileName


class CupRatio(Measurer):
    name = "cup-ratio"
    subject = "fundus"
    quantities = (Quantity("vcdr", "Ratio", precision=4, noise=0.14),)

    def measure(self, photo, finding):
        return [Measurement("vcdr", round(finding.shapes["cup"].major / finding.shapes["disc"].major, 4))]


class Fundus(Subject):
    name = "fundus"
    label = "Optic disc"
    structures = (Structure("disc"), Structure("cup"))
    own_measurers = (CupRatio(),)
    quantities = (
        Quantity("swelling", "Swelling"),
        Quantity("redness", "Redness", precision=4),
        Quantity("narrowest_vertical_rim_ratio", "Rim"),
    )
    flag_rules = (
        FlagRule("vcdr", "large cup", "vcdr", "above", 0.7),
        FlagRule("swelling", "swollen, disc", "swelling", "above", 0.5, urgent=True),
        FlagRule("asymmetry", "asymmetry", "vcdr", "asymmetry", 0.2),
        FlagRule("rise", "rise", "vcdr", "rise", 0.14),
    )


class Infrared(Subject):
    name = "ir"
    label = "Pupil"
    quantities = (Quantity("pupil_iris_ratio", "Pupil", precision=4),)
    flag_rules = (FlagRule("pupil", "wide pupil", "pupil_iris_ratio", "above", 0.7),)


class Vessels(Subject):
    name = "vessels"
    label = "Vessels"
    supplementary = True
    quantities = (Quantity("calibre", "Calibre", precision=4),)


class Simulated(Method):
    """It only gives each pipeline its fingerprint. The simulated clinic answers the jobs."""

    name = "simulated"
    stands_for: str
    number: int = 0

    def analyse(self, photo):
        raise NotImplementedError


class TextHeader(IdentityReader):
    name = "text-header"

    def from_content(self, content):
        header = json.loads(content.split(b"<>")[1])["header"]
        return [Claim("captured_at" if name == "date" else name, value, "header") for name, value in header]


class Chart(Output):
    name = "chart"
    address: str

    def deliver(self, message):
        raise NotImplementedError


@hookimpl
def ocupipe_kinds():
    return [OUTPUT_KIND]


@hookimpl
def ocupipe_plugins():
    return [Fundus, Infrared, Vessels, Simulated, FileName, TextHeader, Chart]
