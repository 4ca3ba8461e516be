"""From a camera's file to upright RGB pixels."""

HEADER_BYTES = 4_000_000
"""Enough for any header. A longer file is read on only if these begin an image."""
