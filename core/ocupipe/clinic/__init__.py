"""The use cases: everything that a command, a page or the daemon can do to a clinic's record.

Open a `Clinic`, and pass it to the module for the job:

    ingest       take files in and record their analyses
    reviewing    accept, reject or correct a result, or correct its identity
    grading      sign a visit
    follow_ups   close a retake, a referral or a recall
    outbox       list, retry or dismiss deliveries
    reporting    write a patient's report or an export
    register     import patients' details, and search them
    statistics   count the programme's work, and find a camera's drift
    erasing, reprocessing, verifying, backup, restoring, health

Each use case is one transaction, and returns values of `ocupipe.model`. None of them contains SQL.
"""

from ocupipe.clinic.session import Clinic
from ocupipe.store import DatabaseUnavailable
from ocupipe.store.database import database_failure, now

__all__ = ["Clinic", "DatabaseUnavailable", "database_failure", "now"]
