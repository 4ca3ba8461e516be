-- The statistics of each day are stored, so that a dashboard need not read every result. A change marks its day as stale.
-- The views count the stale days afresh, so they are always right. The daemon stores those days again when it is idle.
CREATE TABLE stale_days (
    day TEXT NOT NULL,
    changes INTEGER DEFAULT '0' NOT NULL,
    PRIMARY KEY (day)
) WITHOUT ROWID;

CREATE TABLE stored_counts (
    day TEXT NOT NULL,
    dimension TEXT NOT NULL,
    name TEXT NOT NULL,
    images INTEGER NOT NULL,
    ungradable INTEGER NOT NULL,
    checked INTEGER NOT NULL,
    corrected INTEGER NOT NULL,
    vcdr_corrections INTEGER NOT NULL,
    vcdr_correction_sum FLOAT NOT NULL,
    vcdr_count INTEGER NOT NULL,
    vcdr_sum FLOAT NOT NULL,
    quality_count INTEGER NOT NULL,
    quality_sum FLOAT NOT NULL,
    visits INTEGER NOT NULL,
    signed_visits INTEGER NOT NULL,
    referrals INTEGER NOT NULL,
    hours_sum FLOAT NOT NULL,
    PRIMARY KEY (day, dimension, name)
) WITHOUT ROWID;

CREATE TABLE stored_pairs (
    day TEXT NOT NULL,
    dimension TEXT NOT NULL,
    name TEXT NOT NULL,
    decision TEXT NOT NULL,
    other_decision TEXT NOT NULL,
    pairs INTEGER NOT NULL,
    PRIMARY KEY (day, dimension, name, decision, other_decision)
) WITHOUT ROWID;

CREATE TABLE stored_samples (
    day TEXT NOT NULL,
    camera TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    measure TEXT NOT NULL,
    size INTEGER NOT NULL,
    total FLOAT NOT NULL,
    squares FLOAT NOT NULL,
    PRIMARY KEY (day, camera, fingerprint, measure)
) WITHOUT ROWID;

-- INSERT OR REPLACE fires no trigger for the row that it replaces, which may be of another day.
CREATE TRIGGER stale_on_new_result BEFORE INSERT ON current_results BEGIN
    INSERT INTO stale_days (day) SELECT NEW.day UNION ALL SELECT day FROM current_results WHERE capture_id = NEW.capture_id
    ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

CREATE TRIGGER stale_on_changed_result AFTER UPDATE ON current_results BEGIN
    INSERT INTO stale_days (day) VALUES (OLD.day), (NEW.day) ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

CREATE TRIGGER stale_on_removed_result AFTER DELETE ON current_results BEGIN
    INSERT INTO stale_days (day) VALUES (OLD.day) ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

-- A visit's row is replaced whenever it changes, and every signature changes it.
CREATE TRIGGER stale_on_new_visit AFTER INSERT ON current_visits BEGIN
    INSERT INTO stale_days (day) VALUES (NEW.day) ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

CREATE TRIGGER stale_on_removed_visit AFTER DELETE ON current_visits BEGIN
    INSERT INTO stale_days (day) VALUES (OLD.day) ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

CREATE TRIGGER stale_on_changed_capture AFTER UPDATE OF operator, source_id ON captures
WHEN OLD.operator IS NOT NEW.operator OR OLD.source_id <> NEW.source_id BEGIN
    INSERT INTO stale_days (day) SELECT day FROM current_results WHERE capture_id = NEW.id
    ON CONFLICT (day) DO UPDATE SET changes = changes + 1;
END;

-- The results that count: no copy, shadow result or skipped file.
CREATE VIEW stale_results AS
SELECT d.day, r.capture_id, r.patient, r.visit_id, r.status, r.subject, r.review, r.reviewer, r.analysis_id, r.machine_status,
    r.machine_analysis_id, s.camera, coalesce(c.operator, '') AS photographer, a.fingerprint, a.quality, a.refusal_cause,
    (SELECT value FROM measurements m WHERE m.analysis_id = a.id AND m.name = 'vcdr') AS machine_vcdr
FROM stale_days d
CROSS JOIN current_results r INDEXED BY current_by_time ON r.time >= d.day AND r.time < d.day || '~'
CROSS JOIN captures c ON c.id = r.capture_id
CROSS JOIN sources s ON s.id = c.source_id
LEFT JOIN analyses a ON a.id = r.machine_analysis_id
WHERE r.status <> 'skipped' AND r.duplicate_of IS NULL AND NOT r.shadow;

-- A refusal by a supplementary pipeline, or by a pipeline for another modality, counts only if nothing measured the image.
CREATE VIEW stale_images AS
SELECT r.day, r.camera, r.photographer,
    coalesce(max(CASE WHEN review = 'corrected' THEN reviewer END), max(reviewer), max(v.signed_by)) AS grader,
    max(status = 'ungradable') AND (NOT max(status = 'measured') OR max(
        status = 'ungradable' AND refusal_cause IS NOT 'modality' AND coalesce(subject, '') NOT IN (
            SELECT j.key FROM clinic, json_each(settings, '$.catalogue.subjects') j WHERE json_extract(j.value, '$.supplementary')
        )
    )) AS ungradable,
    max(machine_status = 'measured' AND (review IS NOT NULL OR v.state IS NOT NULL)) AS checked,
    max(machine_status = 'measured' AND review IS 'corrected') AS corrected,
    max(CASE WHEN review = 'corrected' THEN abs(
        (SELECT value FROM measurements m WHERE m.analysis_id = r.analysis_id AND m.name = 'vcdr') - machine_vcdr
    ) END) AS vcdr_correction,
    avg(machine_vcdr) AS vcdr, min(quality) AS quality
FROM stale_results r
LEFT JOIN current_visits v ON v.patient = r.patient AND v.day = r.day AND r.visit_id IS NOT NULL AND +v.state = 'signed'
GROUP BY r.day, r.capture_id;

CREATE VIEW valid_signatures AS
SELECT id, visit_id, signed_by, signed_at, decision, role, refers FROM signatures g
WHERE decision IS NOT NULL AND NOT EXISTS (SELECT 1 FROM signatures u WHERE u.visit_id = g.visit_id AND u.undoes = g.id);

-- Each visit under the whole clinic, under each of its cameras and photographers, and under each grader who has read it.
-- `signature_id` is the decision that counts. It is null until the last reading, so no figure reveals a first reading.
CREATE VIEW stale_visits AS
SELECT g.day, g.dimension, g.name, v.visit_id, v.patient, v.state,
    CASE WHEN v.state IN ('signed', 'reopened') THEN v.signature_id END AS signature_id
FROM (
    SELECT DISTINCT day, patient, column1 AS dimension,
        CASE column1 WHEN 'camera' THEN camera WHEN 'photographer' THEN photographer ELSE '' END AS name
    FROM stale_results CROSS JOIN (VALUES ('month'), ('camera'), ('photographer')) WHERE visit_id IS NOT NULL
) g CROSS JOIN current_visits v ON v.patient = g.patient AND v.day = g.day
UNION ALL
SELECT d.day, 'grader', g.signed_by, v.visit_id, v.patient, v.state, max(CASE WHEN v.state <> 'arbitration' THEN g.id END)
FROM stale_days d CROSS JOIN current_visits v ON v.day = d.day CROSS JOIN valid_signatures g ON g.visit_id = v.visit_id
WHERE +v.state <> 'second reading' AND v.pictures > 0
GROUP BY d.day, v.patient, g.signed_by;

CREATE VIEW fresh_counts AS
SELECT day, dimension, name, sum(images) AS images, sum(ungradable) AS ungradable, sum(checked) AS checked,
    sum(corrected) AS corrected, count(vcdr_correction) AS vcdr_corrections, total(vcdr_correction) AS vcdr_correction_sum,
    count(vcdr) AS vcdr_count, total(vcdr) AS vcdr_sum, count(quality) AS quality_count, total(quality) AS quality_sum,
    sum(visits) AS visits, count(refers) AS signed_visits, count(nullif(refers, 0)) AS referrals, total(hours) AS hours_sum
FROM (
    SELECT day, column1 AS dimension,
        CASE column1 WHEN 'camera' THEN camera WHEN 'photographer' THEN photographer WHEN 'grader' THEN grader ELSE '' END AS name,
        1 AS images, ungradable, checked, corrected, vcdr_correction, vcdr, quality, 0 AS visits, NULL AS refers, NULL AS hours
    FROM stale_images CROSS JOIN (VALUES ('month'), ('camera'), ('photographer'), ('grader'))
    WHERE column1 <> 'grader' OR grader IS NOT NULL
    UNION ALL
    SELECT v.day, dimension, name, 0, 0, 0, 0, NULL, NULL, NULL, 1, g.refers,
        CASE WHEN g.id IS NOT NULL THEN 24 * max(0, julianday((
            SELECT min(signed_at) FROM valid_signatures f
            WHERE f.visit_id = v.visit_id AND (dimension <> 'grader' OR f.signed_by = name)
        )) - julianday((
            SELECT min(c.arrived_at) FROM current_results r CROSS JOIN captures c ON c.id = r.capture_id
            WHERE r.patient = v.patient AND r.day = v.day AND r.visit_id IS NOT NULL
        ))) END
    FROM stale_visits v LEFT JOIN signatures g ON g.id = v.signature_id
)
GROUP BY day, dimension, name;

-- Each second reading beside the first reading that it followed. Under a grader, `decision` is that grader's own.
CREATE VIEW fresh_pairs AS
SELECT v.day, dimension, name,
    CASE WHEN dimension = 'grader' AND second.signed_by = name THEN second.decision ELSE first.decision END AS decision,
    CASE WHEN dimension = 'grader' AND second.signed_by = name THEN first.decision ELSE second.decision END AS other_decision,
    count(*) AS pairs
FROM stale_visits v
CROSS JOIN valid_signatures second ON second.visit_id = v.visit_id AND second.role = 'second'
CROSS JOIN signatures first ON first.id = (
    SELECT max(id) FROM valid_signatures f WHERE f.visit_id = v.visit_id AND f.role = 'first' AND f.id < second.id
)
WHERE v.state <> 'second reading' AND (dimension <> 'grader' OR name IN (first.signed_by, second.signed_by))
GROUP BY 1, 2, 3, 4, 5;

-- What the pipelines found before any review, for the drift warning.
CREATE VIEW fresh_samples AS
SELECT day, camera, fingerprint, measure, count(*) AS size, total(value) AS total, total(value * value) AS squares
FROM (
    SELECT day, camera, fingerprint, column1 AS measure, CASE column1
        WHEN 'ungradable' THEN machine_status = 'ungradable'
        WHEN 'quality' THEN quality
        ELSE (SELECT value FROM measurements m WHERE m.analysis_id = machine_analysis_id AND m.name = column1)
    END AS value
    FROM stale_results CROSS JOIN (VALUES ('ungradable'), ('quality'), ('vcdr'), ('pupil_iris_ratio'))
)
WHERE value IS NOT NULL AND fingerprint IS NOT NULL
GROUP BY day, camera, fingerprint, measure;

CREATE VIEW daily_counts AS
SELECT * FROM stored_counts WHERE day NOT IN (SELECT day FROM stale_days) UNION ALL SELECT * FROM fresh_counts;

CREATE VIEW daily_pairs AS
SELECT * FROM stored_pairs WHERE day NOT IN (SELECT day FROM stale_days) UNION ALL SELECT * FROM fresh_pairs;

CREATE VIEW daily_samples AS
SELECT * FROM stored_samples WHERE day NOT IN (SELECT day FROM stale_days) UNION ALL SELECT * FROM fresh_samples;

CREATE VIEW monthly_statistics AS
WITH cells AS (
    SELECT dimension, substr(day, 1, 7) AS month, name, decision, other_decision, sum(pairs) AS pairs
    FROM daily_pairs GROUP BY 1, 2, 3, 4, 5
), agreement AS (
    SELECT dimension, month, name, sum(pairs) AS pairs, total(pairs * (decision = other_decision)) AS agreed, total(pairs * (
        SELECT total(pairs) FROM cells o
        WHERE (o.dimension, o.month, o.name, o.other_decision) = (c.dimension, c.month, c.name, c.decision)
    )) / sum(pairs) AS by_chance
    FROM cells c GROUP BY 1, 2, 3
), counts AS (
    SELECT dimension, substr(day, 1, 7) AS month, name, sum(images) AS images,
        total(ungradable) / sum(images) AS ungradable_share, sum(visits) AS visits, sum(signed_visits) AS signed_visits,
        total(referrals) / sum(signed_visits) AS referral_share, total(hours_sum) / sum(signed_visits) AS hours_to_signature,
        total(corrected) / sum(checked) AS corrected_share, total(vcdr_correction_sum) / sum(vcdr_corrections) AS vcdr_correction,
        total(vcdr_sum) / sum(vcdr_count) AS mean_vcdr, total(quality_sum) / sum(quality_count) AS mean_quality
    FROM daily_counts GROUP BY 1, 2, 3
)
SELECT dimension, month, nullif(name, '') AS name, images, ungradable_share, visits, signed_visits, referral_share,
    hours_to_signature, coalesce(pairs, 0) AS second_readings, (agreed - by_chance) / (pairs - by_chance) AS kappa,
    corrected_share, vcdr_correction, mean_vcdr, mean_quality
FROM counts LEFT JOIN agreement USING (dimension, month, name);

CREATE VIEW statistics_by_month AS
SELECT month, images, ungradable_share, visits, signed_visits, referral_share, hours_to_signature,
    second_readings, kappa, corrected_share, vcdr_correction, mean_vcdr, mean_quality
FROM monthly_statistics WHERE dimension = 'month';

CREATE VIEW statistics_by_camera AS
SELECT month, name AS camera, images, ungradable_share, visits, signed_visits, referral_share, hours_to_signature,
    second_readings, kappa, corrected_share, vcdr_correction, mean_vcdr, mean_quality
FROM monthly_statistics WHERE dimension = 'camera';

CREATE VIEW statistics_by_photographer AS
SELECT month, name AS photographer, images, ungradable_share, visits, signed_visits, referral_share, hours_to_signature,
    second_readings, kappa, corrected_share, vcdr_correction, mean_vcdr, mean_quality
FROM monthly_statistics WHERE dimension = 'photographer';

CREATE VIEW statistics_by_grader AS
SELECT month, name AS grader, images, ungradable_share, visits, signed_visits, referral_share, hours_to_signature,
    second_readings, kappa, corrected_share, vcdr_correction, mean_vcdr, mean_quality
FROM monthly_statistics WHERE dimension = 'grader';
