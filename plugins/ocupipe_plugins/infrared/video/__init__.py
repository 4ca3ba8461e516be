"""Tracks a pupil through a video, and measures its blinks and its responses to light."""
