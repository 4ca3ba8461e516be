CREATE TABLE patient_words (
    word TEXT NOT NULL,
    patient_id INTEGER NOT NULL,
    PRIMARY KEY (word, patient_id),
    FOREIGN KEY(patient_id) REFERENCES patient_index (id) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE INDEX words_by_patient ON patient_words (patient_id);

-- An import makes these two views again, with a column for each further field.
CREATE VIEW patients AS SELECT patient, name, birth_date, issuer FROM patient_index WHERE imported_at IS NOT NULL;

CREATE VIEW patient_days AS
SELECT patient, day FROM patient_index p JOIN patient_fields f ON f.patient_id = p.id WHERE day <> '' GROUP BY patient, day;

-- The patients who may have no visit. Without this table, listing a few of them would read the whole register.
CREATE TABLE unseen_patients (
    patient TEXT NOT NULL,
    PRIMARY KEY (patient),
    FOREIGN KEY(patient) REFERENCES patient_index (patient) ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TRIGGER unseen_on_new_patient AFTER INSERT ON patient_index WHEN NEW.imported_at IS NOT NULL BEGIN
    INSERT INTO unseen_patients VALUES (NEW.patient) ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER unseen_on_import AFTER UPDATE OF imported_at ON patient_index
WHEN NOT EXISTS (SELECT 1 FROM current_visits WHERE patient = NEW.patient AND pictures > 0) BEGIN
    INSERT INTO unseen_patients VALUES (NEW.patient) ON CONFLICT DO NOTHING;
END;

-- A visit's row is removed and inserted again whenever it changes.
CREATE TRIGGER unseen_on_removed_visit AFTER DELETE ON current_visits
WHEN NOT EXISTS (SELECT 1 FROM current_visits WHERE patient = OLD.patient AND pictures > 0) BEGIN
    INSERT INTO unseen_patients SELECT patient FROM patient_index WHERE patient = OLD.patient AND imported_at IS NOT NULL
    ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER seen_on_new_visit AFTER INSERT ON current_visits WHEN NEW.pictures > 0 BEGIN
    DELETE FROM unseen_patients WHERE patient = NEW.patient;
END;

CREATE VIEW patients_without_visit AS
SELECT u.patient, name, birth_date, imported_at FROM unseen_patients u CROSS JOIN patient_index p ON p.patient = u.patient
WHERE imported_at IS NOT NULL AND NOT EXISTS (SELECT 1 FROM current_visits v WHERE v.patient = u.patient AND v.pictures > 0);
