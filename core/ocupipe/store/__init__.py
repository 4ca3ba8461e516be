"""What is kept: rows in SQLite, and files named by their hash."""
