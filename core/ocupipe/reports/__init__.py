"""What is made from the record for people and other programs: the PDF, exports and statistics."""
