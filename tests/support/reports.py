"""Builds the reports that an output plugin receives, without a database."""

from dataclasses import replace
from uuid import NAMESPACE_OID, uuid5

from ocupipe import Figure, Filing, Reading, Report, Signature

PDF = b"%PDF-1.4\n%%EOF\n"
SIGNATURE = Signature("Dr A", "2026-03-01T12:00:00Z", "refer", "Größe")


def reading(eye, vcdr, *more_figures, **changes):
    figures = (Figure("vcdr", "Vertical cup-to-disc ratio", "", vcdr), *more_figures)
    return replace(Reading(eye, "fundus", "fundus", figures, "f1", taken_at="2026-03-01T10:15:00"), **changes)


def many_figures(count):
    return [Figure(f"rim_{number}", f"Rim {number}", "", number / 100) for number in range(count)]


def report(patient="0819", **changes):
    """The first version of an unsigned report on two eyes."""
    first = Report(
        identifier=str(uuid5(NAMESPACE_OID, f"{patient} 1")),
        visit_identifier=str(uuid5(NAMESPACE_OID, patient)),
        edition=1,
        standing="preliminary",
        made_at="2026-03-01T11:00:00Z",
        patient=patient,
        day="2026-03-01",
        filing=Filing(),
        signature=None,
        readings=(reading("OD", 0.4), reading("OS", 0.75, flags="large cup")),
        retracted=(),
        replaces=None,
        pdf=lambda: PDF,
        header=lambda: None,
    )
    return replace(first, **changes)


def next_version(earlier, **changes):
    """Retracts each figure that the new version no longer has."""
    later = replace(
        earlier,
        identifier=str(uuid5(NAMESPACE_OID, f"{earlier.patient} {earlier.edition + 1}")),
        edition=earlier.edition + 1,
        replaces=earlier.identifier,
        other_studies=tuple(replace(study, replaces=earlier.identifier) for study in earlier.other_studies),
        **changes,
    )
    kept = {(each.eye, figure.name) for each in later.readings for figure in each.figures}
    retracted = tuple(
        Reading(each.eye, each.subject, each.pipeline, (replace(figure, value=None, category=None),))
        for each in (*earlier.readings, *earlier.retracted)
        for figure in each.figures
        if (each.eye, figure.name) not in kept
    )
    return replace(later, retracted=retracted)


def signed(earlier, **changes):
    return next_version(earlier, **{"standing": "final", "signature": SIGNATURE} | changes)


def withdrawn(earlier, **changes):
    return next_version(earlier, standing="withdrawn", signature=None, readings=(), **changes)
