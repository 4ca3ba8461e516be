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

CREATE VIEW patients_without_visit AS
SELECT patient, name, birth_date, imported_at FROM patient_index p
WHERE imported_at IS NOT NULL AND NOT EXISTS (SELECT 1 FROM current_visits v WHERE v.patient = p.patient AND v.pictures > 0);
