-- A camera that the config does not name is called by its folder as written there, which no other folder shares.
CREATE VIEW camera_names AS
SELECT id AS source_id, camera, CASE WHEN camera = path THEN coalesce(name, path) ELSE camera END AS name FROM sources;

CREATE VIEW folders AS
SELECT id, path, camera, mm_per_pixel, last_scan_at, last_arrival_at, problem FROM sources WHERE path IS NOT NULL;

CREATE VIEW thresholds AS
SELECT json_extract(j.value, '$.key') AS key, json_extract(j.value, '$.label') AS flag,
    json_extract(j.value, '$.quantity') AS quantity, json_extract(j.value, '$.test') AS test,
    json_extract(j.value, '$.threshold') AS threshold
FROM clinic, json_each(settings, '$.catalogue.rules') j;

CREATE VIEW audit AS
SELECT time, date(time, 'localtime') AS day, who, action, what, patient, capture_id, address, account_id, id, visit_day
FROM audit_entries;

-- The view `results` is this one with a column for each declared quantity, so it is made when the settings are stored.
-- A decision shows only beside the results that it was made on.
CREATE VIEW result_rows AS
SELECT r.capture_id, s.path AS folder, s.camera, c.path, c.sha256, c.signature IS NOT NULL AS present,
    r.pipeline, r.fingerprint, r.status, r.reason,
    r.patient, c.patient_source, r.eye, r.eye_source, c.captured_at, c.captured_at_source, c.arrived_at,
    r.time, r.time_source, r.day, r.conflict, r.duplicate_of, r.chosen, r.urgency, r.urgency > 0 AS flagged, r.flags,
    r.review, r.reviewer, r.reviewed_at, r.machine_status, r.machine_analysis_id,
    (SELECT value FROM measurements m WHERE m.analysis_id = r.machine_analysis_id AND m.name = 'vcdr') AS machine_vcdr,
    r.analysis_id, CASE WHEN r.status = 'measured' THEN r.subject END AS subject, a.apparent_eye, a.confidence,
    r.mm_per_pixel, a.shapes, a.artifacts, a.analysed_at,
    nullif(r.position, '') AS position, r.in_visit, r.disagreement, r.accepted_by, r.note, r.revision,
    c.issuer, c.device, c.accession_number, c.study_uid,
    v.state AS visit_state, signed.decision, signed.decision_note, signed.signed_by, signed.signed_at, r.review_notes,
    (SELECT name FROM camera_names WHERE source_id = c.source_id) AS camera_name,
    r.visit_id, signed.findings, r.shadow, c.operator, a.refusal_cause,
    (SELECT quality FROM analyses WHERE id = r.machine_analysis_id) AS quality
FROM current_results r
JOIN captures c ON c.id = r.capture_id
JOIN sources s ON s.id = c.source_id
LEFT JOIN analyses a ON a.id = r.analysis_id
LEFT JOIN current_visits v ON v.patient = r.patient AND v.day = r.day AND r.visit_id IS NOT NULL
LEFT JOIN current_visits signed ON signed.patient = v.patient AND signed.day = v.day AND +signed.state = 'signed';

CREATE VIEW visits AS
SELECT patient, day, state, decision, decision_note, signed_by, signed_at, reopened, flags, remarks, pictures, time, rank,
    revision, signature_id, visit_id, findings
FROM current_visits;

CREATE VIEW queue AS
SELECT patient, day, flags, remarks, reopened, CASE WHEN state = 'reopened' THEN decision END AS earlier_decision,
    pictures, time, rank, state
FROM visits WHERE state <> 'signed';

CREATE VIEW decisions AS
SELECT patient, day, decision, decision_note, signed_by, signed_at, state, reopened, flags, findings
FROM visits WHERE decision IS NOT NULL;

CREATE VIEW gradings AS
SELECT g.id, p.patient, v.day, g.role, g.decision, g.note, g.signed_by, g.signed_at, g.visit_id,
    EXISTS (SELECT 1 FROM signatures u WHERE u.visit_id = g.visit_id AND u.undoes = g.id) AS undone
FROM signatures g JOIN visit_index v ON v.id = g.visit_id JOIN patient_index p ON p.id = v.patient_id
WHERE g.decision IS NOT NULL;

-- A row for each finding of each grading whose decision is in force.
CREATE VIEW findings AS
SELECT DISTINCT v.patient, v.day, f.eye, f.finding, v.visit_id
FROM current_visits v JOIN signatures g ON g.visit_id = v.visit_id JOIN signed_findings f ON f.signature_id = g.id
WHERE instr('; ' || v.findings || '; ', '; ' || f.eye || ': ' || f.finding || '; ');

CREATE VIEW all_followups AS
SELECT f.id, k.patient, f.kind, nullif(f.eye, '') AS eye, k.modality, k.due, k.note, k.reason, k.decision, k.urgent,
    f.day, f.opened_at, k.state, k.resolution, k.wanted_on, k.capture_id, k.pipeline, nullif(k.position, '') AS position
FROM current_follow_ups k JOIN follow_up_index f ON f.id = k.follow_up_id;

CREATE VIEW followups AS
SELECT id, patient, kind, eye, modality, due, note, reason, decision, urgent, day, opened_at, wanted_on
FROM all_followups WHERE state = 'open';

CREATE VIEW unusable_results AS
SELECT r.patient, r.eye, r.day, r.reason, s.camera, r.pipeline, c.path, r.capture_id, r.position, r.in_visit
FROM current_results r JOIN captures c ON c.id = r.capture_id JOIN sources s ON s.id = c.source_id
WHERE r.unusable;

-- An image without a patient has no follow-up, because nobody can be called back for it. It is listed here too.
CREATE VIEW retakes AS
SELECT f.patient, f.eye, f.day, f.reason || coalesce(' Note: ' || f.note, '') AS reason, s.camera, f.pipeline, c.path,
    f.capture_id, f.position, f.modality, f.id AS followup_id
FROM all_followups f LEFT JOIN captures c ON c.id = f.capture_id LEFT JOIN sources s ON s.id = c.source_id
WHERE f.state = 'open' AND f.kind = 'retake'
UNION ALL
SELECT patient, eye, day, reason, camera, pipeline, path, capture_id, nullif(position, ''), NULL, NULL
FROM unusable_results WHERE patient IS NULL;

CREATE VIEW flagged AS
SELECT patient, eye, day, vcdr, flags, confidence, conflict, pipeline, capture_id
FROM results WHERE urgency > 0 AND duplicate_of IS NULL AND decision IS NULL
AND (urgency = 2 OR (visit_id IS NULL AND patient IS NOT NULL));

CREATE VIEW history AS
SELECT patient, day, time_source, eye, subject, vcdr, narrowest_vertical_rim_ratio, pupil_iris_ratio, flags, review,
    camera, pipeline, fingerprint, capture_id, in_visit, disagreement, conflict, note, decision, decision_note,
    (SELECT group_concat(m.name || '=' || m.category, '; ') FROM measurements m
     WHERE m.analysis_id = r.analysis_id AND m.category IS NOT NULL) AS categories
FROM results r WHERE chosen = 1;

CREATE VIEW disagreements AS
SELECT patient, eye, day, disagreement, pipeline, capture_id FROM result_rows WHERE chosen = 1 AND disagreement IS NOT NULL;

-- In these three views, the columns that are named for the ratio are null for any other quantity.
CREATE VIEW asymmetry AS
SELECT patient, day, CASE WHEN quantity = 'vcdr' THEN value END AS od_vcdr,
    CASE WHEN quantity = 'vcdr' THEN other_value END AS os_vcdr,
    CASE WHEN obstacle IS NULL THEN abs(value - other_value) END AS difference, flagged, remedy, pipeline, obstacle,
    quantity, value AS od_value, other_value AS os_value
FROM comparisons WHERE test = 'asymmetry';

CREATE VIEW visit_pairs AS
SELECT patient, eye, other_day AS earlier_day, day, CASE WHEN quantity = 'vcdr' THEN other_value END AS earlier_vcdr,
    CASE WHEN quantity = 'vcdr' THEN value END AS vcdr, obstacle, camera, pipeline,
    quantity, other_value AS earlier_value, value, flagged
FROM comparisons WHERE test = 'rise';

CREATE VIEW rises AS
SELECT patient, eye, earlier_day, day, earlier_vcdr, vcdr, max(abs(value - earlier_value)) AS rise, camera, pipeline,
    quantity, earlier_value, value
FROM visit_pairs WHERE flagged
GROUP BY patient, eye, day, pipeline, quantity;

CREATE VIEW incomparable_visits AS
SELECT DISTINCT patient, eye, other_day AS earlier_day, day, obstacle, remedy, pipeline
FROM comparisons WHERE obstacle IS NOT NULL;

CREATE VIEW incomplete_visits AS
SELECT patient, day, subject, CASE eye WHEN 'OD' THEN 'OS' ELSE 'OD' END AS missing_eye, pipeline
FROM current_results r
WHERE chosen = 1 AND in_visit AND NOT EXISTS (
    SELECT 1 FROM current_results o WHERE o.patient = r.patient AND o.day = r.day AND o.chosen = 1 AND o.in_visit
    AND o.subject = r.subject AND o.eye <> r.eye
);

CREATE VIEW identity_problems AS
SELECT r.patient, r.eye, r.day, coalesce(max(r.conflict), CASE
        WHEN r.patient IS NULL AND r.eye IS NULL THEN 'no patient and no eye'
        WHEN r.patient IS NULL THEN 'no patient'
        WHEN r.eye IS NULL THEN 'no eye'
    END, max(l.reason)) AS problem,
    r.conflict IS NOT NULL AS is_conflict, r.folder, r.path, r.capture_id
FROM result_rows r LEFT JOIN listed_results l ON l.capture_id = r.capture_id AND l.list = 'identities'
WHERE r.status <> 'skipped' AND NOT r.shadow
AND (r.patient IS NULL OR r.eye IS NULL OR r.conflict IS NOT NULL OR l.list IS NOT NULL)
GROUP BY r.capture_id;

CREATE VIEW camera_days AS
SELECT camera, pipeline, day, count(*) AS images, sum(status = 'measured') AS measured,
    sum(status = 'ungradable') AS ungradable, sum(status = 'rejected') AS rejected, sum(status = 'failed') AS failed
FROM result_rows WHERE status <> 'skipped' AND duplicate_of IS NULL AND NOT shadow
GROUP BY camera, pipeline, day;

CREATE VIEW cameras AS
SELECT camera, pipeline, sum(images) AS images, sum(measured) AS measured, sum(ungradable) AS ungradable,
    sum(rejected) AS rejected, sum(failed) AS failed, 1.0 * sum(ungradable) / sum(images) AS ungradable_share
FROM camera_days GROUP BY camera, pipeline;
