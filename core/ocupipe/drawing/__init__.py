"""The images that go with a result: overlays for people, and PNG planes for programs."""
