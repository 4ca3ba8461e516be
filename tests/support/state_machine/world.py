"""One clinic with its plain models, and the comparison of the two."""

from contextlib import contextmanager

from ocupipe.errors import UsageError
from ocupipe.store.derived import derived_faults
from support import record_checks
from support.plain_model import NAMINGS, PIPELINES, SHADOW, Model
from support.state_machine import flag_checks, output_checks, visit_checks
from support.state_machine.plain_grading import Gradings
from support.state_machine.simulated_clinic import SimulatedClinic, sha256_of
from support.state_machine.stored_record import StoredRecord

PATIENTS = ("P1", "P1", "P1", "P2")
DAYS = ("2024-03-01", "2025-03-01", "2025-06-02")
GRADERS = ("Ann", "Bob", "Cy")
VALUES = (0.31, 0.31, 0.38, 0.42, 0.48, 0.58, 0.66, 0.77)


class World:
    def __init__(self, random, folder, empty_databases):
        self.random, self.folder = random, folder
        self.clinic = SimulatedClinic(folder / "clinic", empty_databases)
        self.model, self.gradings = Model(), Gradings()
        self.pipelines, self.left_of_frame, self.share = ["disc"], "OD", "in"
        self.second_read, self.recalls = 0, False
        self.receivers, self.backups, self.fingerprints, self.visit_ids = {}, [], {}, {}
        self.results, self.due_flags, self.causes, self.stored = [], [], [], None
        self.error_rate = random.choice([0.05, 0.15, 0.4])
        """The probability of each thing that can be wrong with a file. Some faults show only in a tidy clinic."""
        self.log, self._counter = [], 0

    def fresh(self):
        self._counter += 1
        return self._counter

    def pick(self, choices):
        return self.random.choice(list(choices))

    def chance(self, probability):
        return self.random.random() < probability

    def note(self, *facts):
        self.log[-1] += " " + " ".join(map(str, facts))

    def pipelines_of(self, source):
        return ["pupil"] if source == "goggles" else self.pipelines

    def settings(self):
        naming = {"name_pattern": NAMINGS[self.model.namings[-1]], "date_format": "%Y%m%d"}
        fundus = {"camera": "Retina", "pipeline": [name for name in self.pipelines if name != SHADOW]}
        fundus["shadow"] = [name for name in self.pipelines if name == SHADOW]
        goggles = {"camera": "Goggles", "pipeline": "pupil", "left_of_frame": self.left_of_frame}
        return {
            "folders": [{"path": self.share, **fundus, **naming}, {"path": "goggles", **goggles, **naming}],
            "receivers": [{"callers": {"RETINA": fundus}}],
            "pipelines": {
                name: {"method": "simulated", "stands_for": name, "number": self.model.version(name).number}
                for name in sorted({*self.pipelines, "disc", "second", "pupil"})
            },
            "flags": {"vcdr": self.model.threshold},
            "grading": {"second_read": self.second_read, "recall_months": {"routine": 12} if self.recalls else {}},
            "outputs": [
                {
                    "use": "chart",
                    "name": each.name,
                    "address": each.name,
                    "when": each.when,
                    "decisions": each.decisions,
                }
                for each in self.receivers.values()
                if each.is_configured
            ],
        }

    def restart(self):
        """The daemon reads the config again, and gives the files in its folders to each pipeline that is new."""
        self.clinic.start(self.settings())
        for name in PIPELINES.keys() & self.clinic.clinic.config.pipelines.keys():
            self.fingerprints[self.model.version(name)] = self.clinic.pool.catalogue.get(name).fingerprint
        for capture in (each for each in self.model.captures if each.present and each.source != "dicom"):
            self.analyse_new(capture)

    def analyse_new(self, capture):
        for name in self.pipelines_of(capture.source):
            if name not in capture.versions:
                self.model.analyse(capture, name)

    def shown(self, result):
        """Return the product's own value for a result, as a page would have shown it."""
        found = self.clinic.clinic.results_of(result.row.capture_id)
        return next(each for each in found if (each.pipeline, each.key.position) == result.key[1:])

    def members(self, visit):
        return [each for each in self.results if each.visit == visit]

    def owe_mistyped_outputs_nothing_of(self, visits):
        """What was new in these visits has been taken back before such an output could get it."""
        started = {entry.name for entry in self.clinic.clinic.config.outputs}
        for receiver in (each for each in self.receivers.values() if each.is_configured and each.name not in started):
            receiver.owed -= visits

    @contextmanager
    def refused(self, error=UsageError):
        """The action must raise this error, and change nothing."""
        with self.unchanged():
            try:
                yield
            except error:
                return
            raise AssertionError(f"it did not raise {error.__name__}")

    @contextmanager
    def unchanged(self):
        before = self.clinic.data_version()
        yield
        assert self.clinic.data_version() == before, "the database was changed"

    def check(self):
        if any(not each.is_configured for each in self.receivers.values()):
            self.clinic.ingest.report_health(0, {})  # as the daemon does every few seconds
        model, gradings = self.model, self.gradings
        stored, results = StoredRecord(self.clinic, self.visit_ids), model.results()
        self._check_results(results, stored)
        due_flags = flag_checks.due_comparisons(model, results)
        flag_checks.check_selection(model, results)
        flag_checks.check_flags(model, results, due_flags)
        flag_checks.check_flags_survive(model, results, self.results, self.due_flags)
        placed = {(each.key, each.visit) for each in results}
        self.owe_mistyped_outputs_nothing_of(
            {each.visit for each in self.results if (each.key, each.visit) not in placed}
        )
        self.stored, self.results, self.due_flags = stored, results, due_flags
        self.causes = gradings.open_causes(results)
        visit_checks.check_visits(model, gradings, results, stored)
        visit_checks.check_follow_ups(gradings, self.causes, stored)
        visit_checks.check_worklists(results, stored)
        for receiver in self.receivers.values():
            output_checks.check_receiver(receiver, model, gradings, results, stored)
        self.check_rebuild()

    def _check_results(self, results, stored):
        expected = {(each.capture.path, sha256_of(each.capture.image), *each.key[1:]): each for each in results}
        assert stored.results.keys() == expected.keys(), stored.results.keys() ^ expected.keys()
        for key, result in expected.items():
            result.row = stored.results[key]
            record_checks.check_identity(result)
            record_checks.check_number(result, self.fingerprints)
        record_checks.check_names(results)
        placed = {result: record_checks.check_placement(result, results) for result in results}
        for result, joined in placed.items():
            if joined is not None:
                result.capture.placements[result.patient] = joined

    def check_rebuild(self):
        """Rule 7."""
        wrong = derived_faults(self.clinic.clinic.database, repair=False)
        assert not wrong, ("a rebuild gives something else", wrong)
