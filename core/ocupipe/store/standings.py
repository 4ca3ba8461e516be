"""Derives how each outcome stands now: what a review made of it, whether it speaks for its eye, and its flag.

Whatever changes a capture's outcome, identity or review calls `refresh` in the same transaction. Every step is
an index look-up, so its cost grows neither with the database nor with the visit.
"""

from __future__ import annotations

from sqlalchemy import Connection, insert, select

from ocupipe.config import Config, Flags
from ocupipe.store.database import Database
from ocupipe.store.schema import thresholds

# A verdict holds for the pipeline that was on the screen, and for any other that found the same kind of eye.
_DERIVE = """
INSERT INTO standings
SELECT capture_id, pipeline, status, analysis_id, review_id, patient, eye, subject, time, substr(time, 1, 10),
    CASE
        WHEN status <> 'measured' OR eye IS NULL THEN NULL
        WHEN review_id THEN 1 + review_id
        WHEN NOT twin_rejected THEN coalesce(min(confidence, 1), 0)
    END,
    0,
    (SELECT value FROM measurements WHERE analysis_id = shown.analysis_id AND name = 'vcdr'),
    (SELECT value FROM measurements WHERE analysis_id = shown.analysis_id AND name = 'narrowest_vertical_rim_ratio'),
    NULL, 0
FROM (
    SELECT o.capture_id, o.pipeline, r.id AS review_id, a.id AS analysis_id, a.subject, a.confidence, c.patient, c.eye,
        CASE WHEN r.action = 'rejected' THEN 'ungradable' ELSE coalesce(a.status, o.status) END AS status,
        coalesce(c.captured_at, strftime('%Y-%m-%dT%H:%M:%S', c.arrived_at, 'localtime')) AS time,
        EXISTS (
            SELECT 1 FROM reviews v WHERE v.action = 'rejected'
            AND v.capture_id = (
                SELECT min(t.id) FROM captures t WHERE t.picture = c.picture AND t.patient = c.patient AND t.eye = c.eye
            )
            AND v.id = (SELECT max(id) FROM reviews WHERE capture_id = v.capture_id AND action <> 'mended')
        ) AS twin_rejected
    FROM outcomes o
    JOIN captures c ON c.id = o.capture_id
    LEFT JOIN reviews r ON r.id = (
        SELECT max(v.id) FROM reviews v WHERE v.capture_id = c.id AND v.action <> 'mended' AND (
            v.pipeline = o.pipeline OR (
                SELECT seen.subject = ours.subject FROM analyses seen, analyses ours
                WHERE seen.id = v.analysis_id AND ours.id = o.analysis_id
            )
        )
    )
    LEFT JOIN analyses a ON a.id = CASE
        WHEN r.id IS NULL THEN o.analysis_id WHEN r.action <> 'rejected' THEN r.analysis_id
    END
    WHERE o.capture_id = ? AND o.status <> 'pending'
) AS shown
RETURNING patient, day, pipeline
"""
_REMOVE = "DELETE FROM standings WHERE capture_id = ? RETURNING patient, day, pipeline"
_VISIT = "patient = :patient AND day = :day AND pipeline = :pipeline"
_UNCHOOSE = f"UPDATE standings SET chosen = 0, asymmetry = NULL WHERE {_VISIT} AND chosen = 1 RETURNING capture_id"
_BEST = " UNION ALL ".join(
    f"""SELECT * FROM (
        SELECT capture_id, vcdr, subject,
            (SELECT fingerprint FROM outcomes o WHERE o.capture_id = s.capture_id AND o.pipeline = s.pipeline)
        FROM standings s WHERE {_VISIT} AND subject = '{subject}' AND eye = '{eye}' AND merit IS NOT NULL
        ORDER BY merit DESC LIMIT 1
    )"""
    for subject in ("fundus", "ir")
    for eye in ("OD", "OS")
)
_CHOOSE = "UPDATE standings SET chosen = 1, asymmetry = ? WHERE capture_id = ? AND pipeline = ?"
# 2: flagged and not reviewed; 1: flagged; 0: neither.
_URGENCY = """(
    SELECT coalesce(standings.vcdr >= t.vcdr OR standings.rim <= t.rim OR standings.asymmetry >= t.asymmetry, 0)
    FROM thresholds t
) * (1 + (review_id IS NULL))"""
_FLAG = f"UPDATE standings SET urgency = {_URGENCY} WHERE urgency <> {_URGENCY}"


def refresh(connection: Connection, capture_id: int) -> None:
    run = connection.exec_driver_sql
    visits = {*run(_REMOVE, (capture_id,)).all(), *run(_DERIVE, (capture_id,)).all()}
    touched = {capture_id}
    for visit in (visit._asdict() for visit in visits if visit.patient is not None):
        touched.update(run(_UNCHOOSE, visit).scalars())
        best = run(_BEST, visit).all()
        for chosen, vcdr, subject, fingerprint in best:
            fellows = [row[1] for row in best if row[0] != chosen and row[2:] == (subject, fingerprint)]
            # Rounded, so that 0.7 less 0.5 reaches a threshold of 0.2.
            asymmetry = round(vcdr - fellows[0], 9) if fellows and None not in (vcdr, *fellows) else None
            run(_CHOOSE, (asymmetry, chosen, visit["pipeline"]))
            touched.add(chosen)
    run(f"{_FLAG} AND capture_id = ?", [(each,) for each in touched])


def apply_thresholds(database: Database, flags: Flags) -> None:
    """Make the stored thresholds the config's, and flag every result anew if that changes them."""
    wanted = {"id": 1, **flags.model_dump()}
    with database.reading() as connection:
        if dict(connection.execute(select(thresholds)).mappings().first() or {}) == wanted:
            return
    with database.writing() as connection:
        connection.execute(insert(thresholds).prefix_with("OR REPLACE"), wanted)
        connection.exec_driver_sql(_FLAG)


def open_database(config: Config, *, create: bool = False) -> Database:
    """The config's database, with flags that follow its thresholds."""
    database = Database(config.database, create=create)
    apply_thresholds(database, config.flags)
    return database
