"""Watched folders and DICOM receivers. Each has its own threads, so that a slow one cannot delay another."""
