"""From a camera's file to upright RGB pixels."""

HEADER_BYTES = 4_000_000
"""Enough for any header. The rest of a longer file is read only if these bytes are the start of an image."""
