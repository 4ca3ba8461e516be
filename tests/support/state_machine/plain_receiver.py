"""Another system, which keeps each figure of a report as a separate entry, as a FHIR server does."""

from dataclasses import dataclass, field

from ocupipe import Refused, TryLater, Unreachable

BEHAVIOURS = ("down", "refuses", "times out", "killed before", "killed after", *["stores a part"] * 3)


class Killed(BaseException):
    """The process has ended in the middle of a delivery."""


@dataclass
class Chart:
    """What the receiver holds of one visit."""

    report: object = None
    figures: dict = field(default_factory=dict)
    """The value for each eye and pipeline."""
    newest_version: int = 0
    is_dismissed: bool = False
    """Whether a person has said that they dealt with it by hand."""

    @property
    def is_live(self):
        return bool(self.figures) or (self.report is not None and self.report.standing != "withdrawn")


@dataclass
class Receiver:
    name: str
    when: str
    random: object
    decisions: tuple | None = None
    is_configured: bool = True
    behaviour: str = "up"
    charts: dict = field(default_factory=dict)
    owed: set = field(default_factory=set)
    """The visits that it must get, because they arrived or were signed while it was in the config."""
    errors: list = field(default_factory=list)

    def takes(self, decision):
        return self.decisions is None or decision in self.decisions

    def deliver(self, report):
        behaviour = self.behaviour
        if behaviour == "down":
            raise Unreachable("down")
        if behaviour == "refuses":
            raise Refused("refused")
        if behaviour == "killed before":
            raise Killed
        self._store(report, share=0.5 if behaviour == "stores a part" else 1)
        if behaviour == "stores a part":
            raise Refused("an entry failed", may_have_arrived=True)
        if behaviour == "times out":
            raise TryLater("no answer")
        if behaviour == "killed after":
            raise Killed

    def _store(self, report, share):
        chart = self.charts.setdefault((report.patient, report.day), Chart())
        if report.edition < chart.newest_version:
            self.errors.append(f"version {report.edition} went out after version {chart.newest_version}")
        chart.newest_version = report.edition
        chart.is_dismissed &= share < 1
        if self.random.random() < share:
            chart.report = report
        for reading in (each for each in report.retracted if self.random.random() < share):
            chart.figures.pop((reading.eye, reading.pipeline), None)
        for reading in (each for each in report.readings if self.random.random() < share):
            (figure,) = reading.figures
            chart.figures[reading.eye, reading.pipeline] = figure.value
