CREATE VIEW results AS
SELECT s.capture_id, f.path AS folder, f.camera, c.path, c.sha256, c.signature IS NOT NULL AS present,
    s.pipeline, o.fingerprint, s.status,
    CASE
        WHEN r.action = 'rejected' THEN 'Rejected in review' || coalesce(': ' || r.note, '.')
        WHEN r.id THEN a.reason
        ELSE o.reason
    END AS reason,
    s.patient, c.patient_source, s.eye, c.eye_source, c.captured_at, c.captured_at_source, c.arrived_at,
    s.time, CASE WHEN c.captured_at IS NULL THEN 'arrival' ELSE 'capture' END AS time_source, s.day,
    nullif(substr(
        coalesce('; ' || c.conflict, '')
        || CASE WHEN c.patient_source <> 'review' AND (
            EXISTS (SELECT 1 FROM captures t WHERE t.picture = c.picture AND t.patient < c.patient)
            OR EXISTS (SELECT 1 FROM captures t WHERE t.picture = c.picture AND t.patient > c.patient)
        ) THEN '; the same picture is filed under another patient' ELSE '' END
        || CASE WHEN c.eye_source <> 'review' AND EXISTS (
            SELECT 1 FROM captures t WHERE t.picture = c.picture AND t.patient IS c.patient
            AND t.eye = CASE c.eye WHEN 'OD' THEN 'OS' WHEN 'OS' THEN 'OD' END
        ) THEN '; the same picture is filed under the other eye' ELSE '' END
        || CASE WHEN c.eye_source <> 'review' AND a.apparent_eye <> c.eye
            THEN '; eye is ' || c.eye || ' in the ' || c.eye_source || ', but the picture looks like ' || a.apparent_eye
            ELSE '' END,
    3), '') AS conflict,
    nullif(
        (SELECT min(t.id) FROM captures t WHERE t.picture = c.picture AND t.patient IS c.patient AND t.eye IS c.eye),
        c.id
    ) AS duplicate_of,
    s.chosen, s.urgency, s.urgency > 0 AS flagged,
    (
        SELECT nullif(substr(
            CASE WHEN s.vcdr >= t.vcdr THEN ', large cup' ELSE '' END
            || CASE WHEN s.rim <= t.rim THEN ', thin rim' ELSE '' END
            || CASE WHEN s.asymmetry >= t.asymmetry THEN ', asymmetry' ELSE '' END,
        3), '') FROM thresholds t
    ) AS flags,
    r.action AS review, r.reviewer, r.reviewed_at,
    o.status AS machine_status, o.analysis_id AS machine_analysis_id,
    (SELECT value FROM measurements m WHERE m.analysis_id = o.analysis_id AND m.name = 'vcdr') AS machine_vcdr,
    s.analysis_id, s.subject, a.apparent_eye, a.confidence, f.mm_per_pixel,
    {measurements},
    a.shapes, a.artifacts, a.analysed_at
FROM standings s
JOIN captures c ON c.id = s.capture_id
JOIN outcomes o ON o.capture_id = s.capture_id AND o.pipeline = s.pipeline
JOIN folders f ON f.id = c.folder_id
LEFT JOIN analyses a ON a.id = s.analysis_id
LEFT JOIN reviews r ON r.id = s.review_id;

CREATE VIEW flagged AS
SELECT patient, eye, day, vcdr, flags, confidence, conflict, pipeline, capture_id
FROM results WHERE urgency = 2 AND duplicate_of IS NULL;

CREATE VIEW retakes AS
SELECT patient, eye, day, reason, camera, pipeline, path, capture_id
FROM results r
WHERE status IN ('ungradable', 'rejected') AND duplicate_of IS NULL
AND (review IS 'rejected' OR NOT EXISTS (SELECT 1 FROM standings s WHERE s.capture_id = r.capture_id AND s.status = 'measured'))
AND NOT EXISTS (
    SELECT 1 FROM results good
    WHERE good.patient = r.patient AND good.eye = r.eye AND good.day >= r.day AND good.chosen = 1
    AND (good.camera = r.camera OR (good.pipeline = r.pipeline AND r.pipeline <> 'auto'))
);

CREATE VIEW history AS
SELECT patient, day, time_source, eye, subject, vcdr, narrowest_vertical_rim_ratio, pupil_iris_ratio, flags, review,
    camera, pipeline, fingerprint, capture_id
FROM results WHERE chosen = 1 AND (duplicate_of IS NULL OR NOT EXISTS (
    SELECT 1 FROM standings first WHERE first.capture_id = duplicate_of AND first.pipeline = results.pipeline
    AND first.day <> results.day
));

CREATE VIEW asymmetry AS
SELECT od.patient, od.day, od.vcdr AS od_vcdr, os.vcdr AS os_vcdr,
    CASE WHEN od.fingerprint = os.fingerprint THEN abs(od.vcdr - os.vcdr) END AS difference,
    coalesce(od.flags LIKE '%asymmetry' OR os.flags LIKE '%asymmetry', 0) AS flagged,
    CASE WHEN od.fingerprint <> os.fingerprint THEN 'ocupipe reprocess --pipeline ' || od.pipeline END AS remedy,
    od.pipeline
FROM history od
JOIN history os ON os.patient = od.patient AND os.day = od.day AND os.pipeline = od.pipeline
WHERE od.eye = 'OD' AND os.eye = 'OS' AND od.subject = 'fundus' AND os.subject = 'fundus';

CREATE VIEW visit_pairs AS
SELECT later.patient, later.eye, earlier.day AS earlier_day, later.day, earlier.vcdr AS earlier_vcdr, later.vcdr,
    CASE
        WHEN 'arrival' IN (earlier.time_source, later.time_source) THEN 'no capture time'
        WHEN earlier.camera <> later.camera THEN 'another camera'
        WHEN earlier.fingerprint <> later.fingerprint THEN 'another fingerprint'
    END AS obstacle,
    later.camera, later.pipeline
FROM history later
JOIN history earlier ON earlier.patient = later.patient AND earlier.eye = later.eye AND earlier.day < later.day
WHERE later.subject = 'fundus' AND earlier.subject = 'fundus' AND (
    earlier.pipeline = later.pipeline OR NOT EXISTS (
        SELECT 1 FROM standings s WHERE s.patient = later.patient AND s.day = earlier.day AND s.pipeline = later.pipeline
        AND s.chosen = 1 AND s.eye = later.eye AND s.subject = 'fundus'
    )
);

CREATE VIEW rises AS
SELECT patient, eye, earlier_day, day, earlier_vcdr, vcdr, max(vcdr - earlier_vcdr) AS rise, camera, pipeline
FROM visit_pairs
WHERE obstacle IS NULL AND round(vcdr - earlier_vcdr, 9) > (SELECT rise FROM thresholds)
GROUP BY patient, eye, day, pipeline;

CREATE VIEW incomparable_visits AS
SELECT DISTINCT patient, eye, earlier_day, day, obstacle,
    CASE WHEN obstacle = 'another fingerprint' THEN 'ocupipe reprocess --pipeline ' || pipeline END AS remedy, pipeline
FROM visit_pairs WHERE obstacle IS NOT NULL;

CREATE VIEW incomplete_visits AS
SELECT patient, day, subject, CASE eye WHEN 'OD' THEN 'OS' ELSE 'OD' END AS missing_eye, pipeline
FROM history h
WHERE NOT EXISTS (
    SELECT 1 FROM standings s WHERE s.patient = h.patient AND s.day = h.day AND s.chosen = 1
    AND s.subject = h.subject AND s.eye <> h.eye
);

CREATE VIEW identity_problems AS
SELECT patient, eye, day, coalesce(max(conflict), CASE
        WHEN patient IS NULL AND eye IS NULL THEN 'no patient and no eye'
        WHEN patient IS NULL THEN 'no patient' ELSE 'no eye'
    END) AS problem,
    conflict IS NOT NULL AS is_conflict, folder, path, capture_id
FROM results WHERE status <> 'skipped' AND (patient IS NULL OR eye IS NULL OR conflict IS NOT NULL)
GROUP BY capture_id;

CREATE VIEW camera_days AS
SELECT camera, pipeline, day, count(*) AS images, sum(status = 'measured') AS measured,
    sum(status = 'ungradable') AS ungradable, sum(status = 'rejected') AS rejected, sum(status = 'failed') AS failed
FROM results WHERE status <> 'skipped' AND duplicate_of IS NULL
GROUP BY camera, pipeline, day;

CREATE VIEW cameras AS
SELECT camera, pipeline, sum(images) AS images, sum(measured) AS measured, sum(ungradable) AS ungradable,
    sum(rejected) AS rejected, sum(failed) AS failed, 1.0 * sum(ungradable) / sum(images) AS ungradable_share
FROM camera_days GROUP BY camera, pipeline;
