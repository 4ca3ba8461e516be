"""A restore keeps what came after the backup or lists it, and neither it nor an erasure misleads a receiver."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydicom import uid

from ocupipe import TryLater, UsageError
from ocupipe.clinic import Clinic, outbox
from ocupipe.clinic.accounts import Accounts
from ocupipe.clinic.backup import back_up
from ocupipe.clinic.erasing import find_traces, forget
from ocupipe.clinic.ingest import Instance
from ocupipe.clinic.restoring import restore
from ocupipe.clinic.verifying import verify
from ocupipe.config import load_config
from ocupipe.model.people import Actor
from ocupipe.store.schema import metadata
from support.clinic import ocupipe
from support.images import HALF, cup_file
from support.network import Office, Recorder, dataset_of, photograph

FIXTURES = Path(__file__).parents[2] / "fixtures"
MEASURED = {"use": "folder", "path": "out", "when": "measured"}
RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"
RESULTS = "SELECT patient, eye, vcdr, review FROM results ORDER BY patient, eye"
DECISIONS = "SELECT patient, decision FROM current_visits ORDER BY patient"
ADMIN = Actor("the test")


class Site(Office):
    """An office with a DICOM caller and one backup."""

    def __init__(self, root):
        self.backup, self.out = root.with_name(f"{root.name} backup"), Recorder()
        super().__init__(root, outputs=[MEASURED], receivers=[{"callers": {"CAMERA": None}, "pipeline": "quick"}])

    def receive(self, content):
        dataset = dataset_of(content)
        dataset.file_meta.ImplementationVersionName = "PYNETDICOM_300"
        dataset.save_as(file := self.root / "sent.dcm")
        instance = Instance.of(
            dataset.SOPInstanceUID, uid.ExplicitVRLittleEndian, file.read_bytes(), self.clinic.config.limits
        )
        self.ingest.receive(self.ingest.callers["CAMERA"], instance)
        self.work()

    def back_up(self, backup=None):
        assert back_up(self.clinic.config, backup or self.backup) == []

    def restore(self, damage=None, backup=None):
        self.stop()
        if damage:
            damage(self.root / "ocupipe.db")
        restored = restore(backup or self.backup, self.root / "config.yaml")
        self.start()
        self.work()
        assert (restored.faults, list(verify(self.clinic, repair=False))) == ([], [])
        return restored

    def sent(self):
        """What goes out now."""
        before = len(self.out.arrived)
        self.send(self.out)
        return [(each.patient, each.standing) for each in self.out.arrived[before:]]

    def facts(self):
        tables = metadata.tables.keys() - {"audit_entries", "clinic", "daemon", "outbox"}
        tables -= {"stale_days", "stored_counts", "stored_pairs", "stored_samples"}  # they only save time
        return {table: sorted(self.rows(f"SELECT * FROM {table}"), key=repr) for table in tables}


def by_hand(*statements):
    def run(file):
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(";".join(statements))

    return run


def zero_pages_of(*names):
    def run(file):
        with closing(sqlite3.connect(file)) as connection:
            pages = dict(connection.execute("SELECT name, rootpage FROM sqlite_master"))
        with file.open("r+b") as stream:
            for name in names:
                stream.seek((pages[name] - 1) * 4096)
                stream.write(bytes(4096))

    return run


def overwrite(file):
    file.write_bytes(b"not a database" * 1000)


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path / "clinic")
    yield made
    made.stop()


@pytest.fixture
def worked(site):
    """A backup of two patients, after which one was corrected and signed, one was erased, and one was received."""
    site.drop_all({RIGHT: cup_file(1, 0.75), LEFT: cup_file(2, 0.4), "SECRET_20260301_OD.png": cup_file(3, 0.4)})
    site.sign("SECRET", accepts_missing=True)
    site.sent()
    site.back_up()
    site.review("correct", RIGHT, HALF)
    site.sign(decision="refer", note="thin rim")
    forget(site.clinic, "SECRET")
    site.receive(photograph(4, patient="77"))
    site.sent()
    return site


def test_a_restore_over_a_readable_clinic_keeps_everything_and_continues_the_audit_trail(worked):
    accounts = Accounts(worked.clinic, ADMIN)
    accounts.add("Joined", "admin", "the present password")
    with pytest.raises(UsageError, match="another program has"):
        restore(worked.backup, worked.root / "config.yaml")
    facts, trail = worked.facts(), worked.rows("SELECT id, what FROM audit_entries")
    restored = worked.restore()
    assert (restored.lost, worked.facts(), worked.sent(), worked.outstanding()) == ([], facts, [], [])
    assert worked.rows("SELECT id, what FROM audit_entries") == [*trail, (len(trail) + 1, "restored a backup")]
    assert "erased a patient" in dict(trail).values()
    worked.stop()
    assert b"SECRET" not in (worked.root / "ocupipe.db").read_bytes()


def test_a_damaged_index_a_lost_store_and_a_lost_plugin_cost_nothing_that_the_backup_holds(site):
    site.drop(RIGHT, cup_file(1, 0.75))
    site.back_up()
    site.sign(decision="refer", accepts_missing=True)
    site.configure(clinic_name="Changed later")
    facts = site.facts()
    shutil.rmtree(site.root / "store")
    (site.root / "plugins/probe.py").unlink()
    restored = site.restore(zero_pages_of("claims_by_capture", "current_visits"))
    assert (restored.lost, site.facts(), site.clinic.config.clinic_name) == ([], facts, "Changed later")


@pytest.mark.parametrize("foreign_keys", ["ON", "OFF"])
@pytest.mark.parametrize("table", ["captures", "patient_index", "claims", "measurements", "signatures", "deliveries"])
def test_rows_that_were_deleted_by_hand_are_put_back(site, table, foreign_keys):
    site.drop_all({RIGHT: cup_file(1, 0.75), LEFT: cup_file(2, 0.4)})
    site.review("correct", RIGHT, HALF)
    site.sign(decision="refer")
    site.sent()
    site.back_up()
    shown = [RESULTS, DECISIONS, "SELECT patient, kind FROM followups", "SELECT identifier FROM deliveries"]
    before = list(map(site.rows, shown))
    restored = site.restore(by_hand(f"PRAGMA foreign_keys = {foreign_keys}", f"DELETE FROM {table}"))
    assert (restored.lost, site.sent(), site.outstanding(), list(map(site.rows, shown))) == ([], [], [], before)


@pytest.mark.parametrize(
    ("damage", "listed"),
    [(zero_pages_of("signatures"), "damaged table(s) signatures"), (by_hand("DELETE FROM signatures"), "1 row(s) of")],
)
def test_a_later_grading_that_is_gone_is_listed_and_nothing_older_goes_out(site, damage, listed):
    site.drop(RIGHT, cup_file(1, 0.75))
    site.back_up()
    site.review("correct", RIGHT, HALF)
    site.sign(decision="refer", accepts_missing=True)
    assert site.sent() == [("0819", "final")]
    (lost,) = site.restore(damage).lost
    assert (listed in lost, site.rows(RESULTS)) == (True, [("0819", "OD", 0.5, "corrected")])
    assert (site.sent(), site.outstanding("state")) == ([], [("failed",)])


@pytest.mark.parametrize("table", ["captures", "analyses", "measurements", "outcomes", "claims", "sources", "clinic"])
def test_a_received_image_survives_the_loss_of_any_table(worked, table):
    restored = worked.restore(zero_pages_of(table))
    assert (f"table(s) {table}" in restored.lost[-1], worked.sent()) == (True, [])
    assert [row[:3] for row in worked.rows(RESULTS)][1:] == [("0819", "OS", 0.4), ("77", "OD", 0.4)]


@pytest.mark.parametrize("damage", [overwrite, os.unlink])
def test_a_lost_database_is_said_to_be_lost_and_its_received_images_are_taken_in_again(worked, damage):
    worked.stop()
    damage(worked.root / "ocupipe.db")
    finished = ocupipe("restore", worked.backup, cwd=worked.root)
    assert (finished.returncode, "Erase patients and remove accounts again" in finished.stdout) == (1, True)
    worked.start()
    worked.work()
    assert worked.rows("SELECT camera, vcdr FROM results WHERE patient = '77'") == [("CAMERA", 0.4)]
    worked.review("correct", LEFT, HALF)
    assert (worked.sent(), set(worked.outstanding("state"))) == ([], {("failed",)})
    outbox.retry(worked.clinic)
    assert len(worked.sent()) == 2


def test_a_received_image_is_listed_if_its_store_shares_no_file_with_the_backup(site):
    site.drop(RIGHT, cup_file(1, 0.4))
    site.back_up()
    forget(site.clinic, "0819")
    site.receive(photograph(3, patient="77"))
    (listed,) = [each for each in site.restore(Path.unlink).lost if "a received image" in each]
    assert Path(listed.rpartition("its copy is ")[2]).is_file()


def test_an_output_that_is_newer_than_the_backup_gets_no_unsigned_report_over_a_signed_one(site):
    site.back_up()
    outputs = [MEASURED | {"name": "later", "path": "other"}]
    site.configure(outputs=outputs)
    site.drop(RIGHT, cup_file(1, 0.4))
    site.sign(decision="refer")
    assert site.sent() == [("0819", "final")]
    site.restore(Path.unlink)
    site.configure(outputs=outputs)
    site.read_all_again()
    assert (site.sent(), site.outstanding("state")) == ([], [("failed",)])


def test_a_new_database_in_place_of_the_lost_one_gives_up_its_received_images_and_its_erasures(site):
    site.drop_all({RIGHT: cup_file(1, 0.4), "SECRET_OD.png": cup_file(2, 0.4)})
    site.back_up()
    site.stop()
    (site.root / "ocupipe.db").unlink()
    site.start()
    site.read_all_again()
    site.receive(photograph(3, patient="77"))
    site.sign("77", accepts_missing=True)
    forget(site.clinic, "SECRET")
    lost = site.restore().lost
    assert [row[0] for row in site.rows(RESULTS)] == ["0819", "77"]
    assert ("for patient 77 on 2026-03-01" in lost[0], "not the one that was backed up" in lost[1]) == (True, True)


def test_another_clinic_is_set_aside_whole_and_none_of_its_patients_is_taken_over(site, tmp_path):
    site.drop(RIGHT, cup_file(1, 0.4))
    site.back_up()
    other = Site(tmp_path / "other")
    other.receive(photograph(2, patient="77"))
    restored = other.restore(backup=site.backup)
    assert (other.rows(RESULTS), len(restored.lost)) == ([("0819", "OD", 0.4, None)], 2)
    other.stop()
    with Clinic(
        load_config(other.root / "config.yaml").model_copy(update={"database": restored.aside / "ocupipe.db"})
    ) as former:
        assert list(verify(former, repair=False)) == []


def test_a_patient_whose_image_was_given_to_another_stays_erased(site):
    site.drop("305_20260301_OD.png", cup_file(1, 0.75))
    site.sign("305", "refer", accepts_missing=True)
    site.back_up()
    site.review("correct_identity", "OD.png", "306")
    forget(site.clinic, "305")
    assert site.restore().lost == []
    named = "SELECT patient FROM patient_index UNION SELECT patient FROM audit_entries WHERE patient NOT NULL"
    assert (site.rows(named), site.rows(RESULTS)) == ([("306",)], [("306", "OD", 0.75, None)])


def test_a_patient_who_returned_after_an_erasure_keeps_only_the_later_visit(site):
    site.drop(RIGHT, cup_file(1, 0.4))
    site.sign(accepts_missing=True)
    site.back_up()
    forget(site.clinic, "0819")
    site.drop(LEFT, cup_file(2, 0.5))
    assert (site.restore().lost, site.rows(RESULTS)) == ([], [("0819", "OS", 0.5, None)])
    assert site.rows(DECISIONS) == [("0819", None)]


def test_a_standby_follows_a_newer_backup_with_its_erasures_and_passwords(site, tmp_path):
    accounts, standby = Accounts(site.clinic, ADMIN), tmp_path / "standby/config.yaml"
    accounts.add("Ann", "admin", "the former password")
    site.drop_all({RIGHT: cup_file(1, 0.4), "SECRET_OD.png": cup_file(2, 0.4)})
    site.back_up()
    assert restore(site.backup, standby).lost == []
    accounts.set_password("Ann", "the present password")
    forget(site.clinic, "SECRET")
    site.review("reject", RIGHT)
    site.back_up(tmp_path / "later")
    assert restore(tmp_path / "later", standby).lost == []
    with Clinic.open(standby) as clinic:
        for sql in (RESULTS, "SELECT password_hash FROM accounts"):
            assert list(clinic.query(sql)) == list(site.clinic.query(sql))
        assert [each.name for each in standby.parent.glob("store/*/*")] != []
        assert list(verify(clinic, repair=False)) == []


def test_after_an_earlier_restore_no_grading_is_attached_to_another_image(site, tmp_path):
    site.back_up()
    site.drop_all({RIGHT: cup_file(1, 0.75), LEFT: cup_file(2, 0.4)})
    site.review("correct", RIGHT, HALF)
    site.sign(decision="refer")
    site.back_up(tmp_path / "later")
    site.restore(overwrite)
    site.receive(photograph(3, patient="77"))
    site.sign("77", accepts_missing=True)
    (lost,) = site.restore(backup=tmp_path / "later").lost
    assert ('"routine" by Dr A' in lost, site.rows(DECISIONS)) == (True, [("0819", "refer"), ("77", None)])


@pytest.mark.parametrize("revision", ["0001", "0004"])
@pytest.mark.parametrize("present", ["upgraded", "lost"])
def test_a_backup_of_a_released_version_restores(tmp_path, revision, present):
    root, backup = tmp_path / "clinic", tmp_path / "backup"
    for folder in (root, backup):
        shutil.unpack_archive(FIXTURES / f"clinic-{revision}.zip", folder)
    shown = [
        RESULTS,
        DECISIONS,
        "SELECT patient, kind, eye FROM followups ORDER BY 1, 2, 3",
        "SELECT state FROM deliveries",
    ]
    with Clinic.open(root / "config.yaml") as clinic:
        if present == "upgraded":
            forget(clinic, next(clinic.query("SELECT max(patient) AS last FROM patient_index"))["last"])
        before = [list(clinic.query(sql)) for sql in shown[: 4 if present == "upgraded" else 3]]
    if present == "lost":
        (root / "ocupipe.db").unlink()
        shutil.rmtree(root / "store")
    restored = restore(backup, root / "config.yaml")
    with Clinic.open(root / "config.yaml") as clinic:
        assert (restored.lost, restored.faults, list(verify(clinic, repair=False))) == ([], [], [])
        assert [list(clinic.query(sql)) for sql in shown[: len(before)]] == before


def test_forget_empties_the_outbox_and_counts_the_reports_that_stay(site):
    site.drop("P7654321_20260301_OD.png", cup_file(1, 0.4))
    site.sent()
    site.drop_all({"P7654321_20260302_OD.png": cup_file(2, 0.4), RIGHT: cup_file(3, 0.4)})
    assert find_traces(site.clinic, "P7654321").reports_at_receivers == 1
    finished = ocupipe("forget", "--patient", "P7654321", "--yes", cwd=site.root)
    assert ("1 delivered report(s) stay" in finished.stdout, site.sent()) == (True, [("0819", "preliminary")])


def test_forget_waits_for_a_withdrawal_and_for_the_misfiled_report_to_be_dealt_with(site):
    site.drop(RIGHT, cup_file(1, 0.4))
    site.sent()
    site.review("correct_identity", RIGHT, "77")
    forget(site.clinic, "77")
    with pytest.raises(UsageError, match="a withdrawal, has not reached folder"):
        forget(site.clinic, "0819")
    assert site.sent() == [("0819", "withdrawn")]
    with pytest.raises(UsageError, match="delivery 1 to folder may be under the wrong patient"):
        forget(site.clinic, "0819")
    outbox.dismiss(site.clinic, [1], ADMIN)
    forget(site.clinic, "0819")
    assert site.rows("SELECT id FROM outbox UNION SELECT id FROM deliveries UNION SELECT id FROM patient_index") == []


def test_forget_waits_for_a_correction(site):
    site.drop(RIGHT, cup_file(1, 0.75))
    site.sent()
    site.review("correct", RIGHT, HALF)
    site.out.failures = [TryLater("down")]
    site.sent()
    with pytest.raises(UsageError, match="a correction, has not reached folder"):
        forget(site.clinic, "0819")
    assert len(site.rows(RESULTS)) == 1


def test_a_patient_who_is_only_in_the_register_is_erased_and_stays_erased(site):
    by_hand("INSERT INTO patient_index (patient, name, imported_at) VALUES ('1', 'Ann', '2026'), ('2', 'Bob', '2026')")(
        site.root / "ocupipe.db"
    )
    site.back_up()
    assert (find_traces(site.clinic, "1").on_record, forget(site.clinic, "1")) == (True, 0)
    assert site.restore(by_hand("DELETE FROM patient_index")).lost == []
    assert site.rows("SELECT patient, name FROM patient_index") == [("2", "Bob")]
