CREATE TABLE new_clinic (
    id INTEGER NOT NULL,
    config_file TEXT,
    settings TEXT NOT NULL,
    salt TEXT NOT NULL,
    rederive_after INTEGER,
    unscrubbed INTEGER NOT NULL,
    rescans INTEGER NOT NULL,
    config_problem TEXT,
    problem_after_capture INTEGER,
    problem_after_signature INTEGER,
    restored_on TEXT,
    PRIMARY KEY (id)
);

INSERT INTO new_clinic (id, config_file, settings, salt, rederive_after, unscrubbed, rescans)
SELECT id, config_file, '{"catalogue": ' || glossary || ', "camera_aliases": ' || cameras || '}',
    salt, rederive_after, unscrubbed, rescans
FROM clinic;

DROP TABLE clinic;

ALTER TABLE new_clinic RENAME TO clinic;

ALTER TABLE captures ADD COLUMN left_of_frame TEXT;

ALTER TABLE captures ADD COLUMN instant TEXT;

ALTER TABLE captures ADD COLUMN operator TEXT;

ALTER TABLE analyses ADD COLUMN corrected TEXT;

ALTER TABLE analyses ADD COLUMN refusal_cause TEXT;

ALTER TABLE analyses ADD COLUMN quality FLOAT;

ALTER TABLE fingerprints ADD COLUMN modality TEXT;

ALTER TABLE measurements ADD COLUMN category TEXT;

ALTER TABLE outcomes ADD COLUMN shadow INTEGER DEFAULT '0' NOT NULL;

ALTER TABLE outputs ADD COLUMN decisions JSON;

ALTER TABLE audit_entries ADD COLUMN visit_day TEXT;

UPDATE captures SET left_of_frame = (SELECT left_of_frame FROM sources WHERE id = source_id)
WHERE source_id IN (SELECT id FROM sources WHERE left_of_frame IS NOT NULL);

UPDATE analyses SET corrected = 'outlines' WHERE fingerprint IS NULL;

UPDATE fingerprints SET modality = found.subject FROM (
    SELECT fingerprint, min(subject) AS subject FROM analyses WHERE status = 'measured'
    GROUP BY fingerprint HAVING count(DISTINCT subject) = 1
) found WHERE found.fingerprint = fingerprints.fingerprint AND NOT measures_several(recipe);

UPDATE claims SET value = reworded(value) WHERE field = 'doubt';

CREATE TABLE earlier_fingerprints (
    capture_id INTEGER NOT NULL,
    pipeline TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    PRIMARY KEY (capture_id, pipeline, fingerprint),
    FOREIGN KEY(capture_id) REFERENCES captures (id) ON DELETE CASCADE
) WITHOUT ROWID;

-- The pipeline of a replaced analysis was not stored, so it counts for each of the capture's pipelines.
INSERT INTO earlier_fingerprints
SELECT DISTINCT o.capture_id, o.pipeline, a.fingerprint
FROM outcomes o JOIN captures c ON c.id = o.capture_id JOIN analyses a ON a.sha256 = c.sha256
WHERE a.fingerprint IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM outcomes n WHERE n.capture_id = c.id AND n.fingerprint = a.fingerprint);

CREATE TABLE patient_index (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    patient TEXT NOT NULL,
    issuer TEXT,
    name TEXT,
    birth_date TEXT,
    imported_at TEXT,
    UNIQUE (patient)
);

CREATE TABLE patient_fields (
    patient_id INTEGER NOT NULL,
    day TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (patient_id, day, name),
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE registered_claims (
    patient_id INTEGER NOT NULL,
    field TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (patient_id, field, value),
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE visit_index (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    patient_id INTEGER NOT NULL,
    day TEXT NOT NULL,
    UNIQUE (patient_id, day),
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE
);

CREATE TABLE placements (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    capture_id INTEGER NOT NULL,
    patient_id INTEGER NOT NULL,
    captured_on TEXT NOT NULL,
    visit_id INTEGER,
    UNIQUE (capture_id, patient_id, captured_on),
    FOREIGN KEY(capture_id) REFERENCES captures (id) ON DELETE CASCADE,
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE,
    FOREIGN KEY(visit_id) REFERENCES visit_index (id) ON DELETE CASCADE
);

CREATE INDEX placements_by_patient ON placements (patient_id);

CREATE INDEX placements_by_visit ON placements (visit_id);

INSERT INTO patient_index (patient)
SELECT patient FROM current_results WHERE patient IS NOT NULL AND status <> 'skipped'
UNION SELECT patient FROM signatures UNION SELECT patient FROM outbox;

INSERT INTO visit_index (patient_id, day)
SELECT p.id, v.day FROM (
    SELECT patient, day FROM current_visits UNION SELECT patient, day FROM signatures UNION SELECT patient, day FROM outbox
) v JOIN patient_index p USING (patient) ORDER BY v.day, p.id;

-- Every capture stays in the visit in which it was shown.
INSERT INTO placements (capture_id, patient_id, captured_on, visit_id)
SELECT r.capture_id, p.id, CASE WHEN r.time_source = 'capture' THEN r.day ELSE '' END, max(v.id)
FROM current_results r JOIN patient_index p USING (patient)
LEFT JOIN visit_index v ON v.patient_id = p.id AND v.day = r.day AND r.in_visit
WHERE r.status <> 'skipped' AND r.duplicate_of IS NULL
GROUP BY r.capture_id ORDER BY r.capture_id;

-- What a decision implies depends on the config and on the derived results, so it is filled in after they are derived.
CREATE TEMPORARY TABLE unclassified_signatures AS
SELECT id, patient, day, decision, asks_retake FROM signatures WHERE decision IS NOT NULL;

CREATE TABLE new_signatures (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    visit_id INTEGER NOT NULL,
    signed_by TEXT NOT NULL,
    account_id INTEGER,
    signed_at TEXT NOT NULL,
    note TEXT,
    undoes INTEGER,
    decision TEXT,
    role TEXT DEFAULT 'first' NOT NULL,
    needs_second_reading INTEGER DEFAULT '0' NOT NULL,
    refers INTEGER DEFAULT '0' NOT NULL,
    urgent INTEGER DEFAULT '0' NOT NULL,
    retakes JSON DEFAULT '[]' NOT NULL,
    recall_on TEXT,
    results INTEGER DEFAULT '0' NOT NULL,
    FOREIGN KEY(visit_id) REFERENCES visit_index (id) ON DELETE CASCADE
);

INSERT INTO new_signatures (id, visit_id, signed_by, account_id, signed_at, note, undoes, decision, results)
SELECT g.id, v.id, signed_by, account_id, signed_at, note, undoes, decision, results
FROM signatures g JOIN patient_index p USING (patient) JOIN visit_index v ON v.patient_id = p.id AND v.day = g.day;

-- Deleted rows keep their numbers.
UPDATE sqlite_sequence SET seq = coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'signatures'), seq) WHERE name = 'new_signatures';

DROP TABLE signatures;

ALTER TABLE new_signatures RENAME TO signatures;

CREATE INDEX signatures_by_visit ON signatures (visit_id);

CREATE TABLE new_signed_results (
    signature_id INTEGER NOT NULL,
    capture_id INTEGER NOT NULL,
    pipeline TEXT NOT NULL,
    position TEXT NOT NULL,
    eye TEXT,
    status TEXT NOT NULL,
    analysis_id INTEGER,
    fingerprint TEXT,
    subject TEXT,
    mm_per_pixel FLOAT,
    chosen INTEGER NOT NULL,
    flags JSON NOT NULL,
    "conflict" TEXT,
    review TEXT,
    reviewer TEXT,
    measurements JSON NOT NULL,
    PRIMARY KEY (signature_id, capture_id, pipeline, position),
    FOREIGN KEY(signature_id) REFERENCES signatures (id) ON DELETE CASCADE,
    FOREIGN KEY(capture_id) REFERENCES captures (id) ON DELETE CASCADE
) WITHOUT ROWID;

INSERT INTO new_signed_results
SELECT signature_id, capture_id, pipeline, position, eye, status, analysis_id, fingerprint, subject, mm_per_pixel, chosen,
    flag_list(flags), reworded("conflict"), review, reviewer, measurements
FROM signed_results;

DROP TABLE signed_results;

ALTER TABLE new_signed_results RENAME TO signed_results;

CREATE INDEX signed_by_capture ON signed_results (capture_id);

CREATE TABLE signed_findings (
    signature_id INTEGER NOT NULL,
    eye TEXT NOT NULL,
    finding TEXT NOT NULL,
    PRIMARY KEY (signature_id, eye, finding),
    FOREIGN KEY(signature_id) REFERENCES signatures (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE follow_up_index (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    patient_id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    day TEXT NOT NULL,
    eye TEXT NOT NULL,
    examination TEXT NOT NULL,
    opened_at TEXT NOT NULL,
    UNIQUE (patient_id, kind, day, eye, examination),
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE
);

CREATE TABLE follow_up_closures (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    follow_up_id INTEGER NOT NULL,
    closed_by TEXT NOT NULL,
    account_id INTEGER,
    closed_at TEXT NOT NULL,
    reason TEXT NOT NULL,
    causes JSON NOT NULL,
    undone_by TEXT,
    undone_at TEXT,
    FOREIGN KEY(follow_up_id) REFERENCES follow_up_index (id) ON DELETE CASCADE
);

CREATE INDEX closures_by_follow_up ON follow_up_closures (follow_up_id);

-- A visit that was held for a conflict is looked at again, because fewer images are in conflict now.
CREATE TABLE new_outbox (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    output_id INTEGER NOT NULL,
    visit_id INTEGER NOT NULL,
    changes INTEGER NOT NULL,
    changed_at FLOAT NOT NULL,
    held TEXT,
    blocked INTEGER DEFAULT '0' NOT NULL,
    UNIQUE (visit_id, output_id),
    FOREIGN KEY(output_id) REFERENCES outputs (id),
    FOREIGN KEY(visit_id) REFERENCES visit_index (id) ON DELETE CASCADE
);

INSERT INTO new_outbox (id, output_id, visit_id, changes, changed_at, held)
SELECT x.id, output_id, v.id, changes + coalesce(held LIKE 'a picture''s %', 0), changed_at, held
FROM outbox x JOIN patient_index p USING (patient) JOIN visit_index v ON v.patient_id = p.id AND v.day = x.day;

-- Deleted rows keep their numbers.
UPDATE sqlite_sequence SET seq = coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'outbox'), seq) WHERE name = 'new_outbox';

DROP TABLE outbox;

ALTER TABLE new_outbox RENAME TO outbox;

CREATE INDEX outbox_changed ON outbox (output_id, changed_at) WHERE changes > 0;

CREATE INDEX outbox_held ON outbox (output_id) WHERE held IS NOT NULL;

UPDATE deliveries SET contents = renamed_contents(contents) WHERE contents IS NOT NULL;

DROP TABLE current_results;

DROP TABLE current_visits;

DELETE FROM listed_results;

DELETE FROM comparisons;

CREATE TABLE current_results (
    capture_id INTEGER NOT NULL,
    pipeline TEXT NOT NULL,
    position TEXT NOT NULL,
    shadow INTEGER NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    analysis_id INTEGER,
    fingerprint TEXT,
    subject TEXT,
    machine_status TEXT NOT NULL,
    machine_analysis_id INTEGER,
    patient TEXT,
    eye TEXT,
    eye_source TEXT,
    time TEXT NOT NULL,
    time_source TEXT NOT NULL,
    day TEXT NOT NULL,
    mm_per_pixel FLOAT,
    own_conflict TEXT,
    duplicate_of INTEGER,
    review TEXT,
    review_act INTEGER,
    reviewer TEXT,
    reviewed_at TEXT,
    accepted_by TEXT,
    note TEXT,
    review_notes TEXT,
    choice TEXT,
    revision TEXT NOT NULL,
    "conflict" TEXT,
    visit_id INTEGER,
    in_visit INTEGER DEFAULT '0' NOT NULL,
    chosen INTEGER DEFAULT '0' NOT NULL,
    disagreement TEXT,
    flags TEXT,
    urgency INTEGER DEFAULT '0' NOT NULL,
    unusable INTEGER DEFAULT '0' NOT NULL,
    PRIMARY KEY (capture_id, pipeline, position),
    FOREIGN KEY(capture_id) REFERENCES captures (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE INDEX current_by_patient ON current_results (patient, day);

CREATE INDEX current_by_time ON current_results (time);

CREATE INDEX current_by_urgency ON current_results (urgency);

CREATE TABLE flags (
    capture_id INTEGER NOT NULL,
    pipeline TEXT NOT NULL,
    position TEXT NOT NULL,
    place INTEGER NOT NULL,
    rule TEXT NOT NULL,
    label TEXT NOT NULL,
    eye TEXT,
    quantity TEXT NOT NULL,
    value FLOAT,
    analysis_id INTEGER,
    urgent INTEGER NOT NULL,
    excess FLOAT NOT NULL,
    other_capture_id INTEGER,
    other_pipeline TEXT,
    other_position TEXT,
    other_day TEXT,
    other_eye TEXT,
    other_value FLOAT,
    other_analysis_id INTEGER,
    obstacle TEXT,
    PRIMARY KEY (capture_id, pipeline, position, place),
    FOREIGN KEY(capture_id) REFERENCES captures (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE current_visits (
    patient TEXT NOT NULL,
    day TEXT NOT NULL,
    visit_id INTEGER NOT NULL,
    state TEXT NOT NULL,
    rank INTEGER NOT NULL,
    time TEXT NOT NULL,
    flags TEXT,
    remarks TEXT,
    reopened TEXT,
    pictures INTEGER NOT NULL,
    signature_id INTEGER,
    decision TEXT,
    decision_note TEXT,
    findings TEXT,
    signed_by TEXT,
    signed_at TEXT,
    readers TEXT NOT NULL,
    capture_id INTEGER,
    pipeline TEXT,
    position TEXT,
    revision TEXT NOT NULL,
    PRIMARY KEY (patient, day)
) WITHOUT ROWID;

CREATE INDEX visits_by_day ON current_visits (day);

CREATE INDEX visits_by_decision ON current_visits (decision, state, signature_id) WHERE decision IS NOT NULL;

CREATE INDEX visits_by_id ON current_visits (visit_id);

CREATE INDEX visits_by_readers ON current_visits (readers, time, patient) WHERE readers <> '[]';

CREATE INDEX visits_by_state ON current_visits (state, signature_id);

CREATE INDEX visits_in_queue ON current_visits (rank, time, patient) WHERE state <> 'signed';

CREATE TABLE current_follow_ups (
    follow_up_id INTEGER NOT NULL,
    patient TEXT NOT NULL,
    kind TEXT NOT NULL,
    day TEXT NOT NULL,
    state TEXT NOT NULL,
    wanted_on TEXT NOT NULL,
    causes TEXT NOT NULL,
    resolution TEXT,
    reason TEXT,
    note TEXT,
    decision TEXT,
    urgent INTEGER NOT NULL,
    due TEXT,
    modality TEXT,
    capture_id INTEGER,
    pipeline TEXT,
    position TEXT,
    PRIMARY KEY (follow_up_id)
);

CREATE INDEX follow_ups_by_kind ON current_follow_ups (state, kind, wanted_on, follow_up_id);

CREATE INDEX urgent_follow_ups ON current_follow_ups (state, kind, wanted_on, follow_up_id) WHERE urgent;

CREATE INDEX follow_ups_by_patient ON current_follow_ups (patient);

CREATE INDEX follow_ups_in_order ON current_follow_ups (state, wanted_on, follow_up_id);
